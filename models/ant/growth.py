"""Growth: at each leaf in turn, split, deepen or keep."""

import copy
import math
import time
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from treetune.models.ant.candidates import Candidate, Kind, TrainedCandidate, inherited, train_candidate
from treetune.models.ant.parts import Parts, shape_after
from treetune.models.ant.tree import ANT, Fork, Node, Path
from treetune.models.deadline import Deadline
from treetune.models.learner import FitContext
from treetune.models.neural_tree import count_parameters
from treetune.models.rows import TrainingData

_SPLIT_NOISE = 0.3
_CANDIDATES_IN_THE_TIME = 8


@dataclass(frozen=True)
class OpenLeaf:
    number: int
    path: Path
    level: int


class Growth:
    """Grows `tree`, whose validation loss is `val_loss`, in place. `steps` is the record for growth.json."""

    def __init__(
        self,
        tree: ANT,
        val_loss: float,
        parts: Parts,
        data: TrainingData,
        context: FitContext,
        deadline: Deadline,
    ) -> None:
        self.tree, self.val_loss = tree, val_loss
        self.steps: list[dict[str, Any]] = []
        self._parts, self._config = parts, parts.config
        self._data, self._context, self._deadline = data, context, deadline
        self._candidate_seconds = deadline.seconds_left / _CANDIDATES_IN_THE_TIME
        self._open = deque([OpenLeaf(0, "", 0)])
        self._n_nodes = 1

    def run(self) -> None:
        last_step_seconds = 0.0
        # A step cut far short would turn down its candidates for lack of time, not of merit.
        while self._open and self._deadline.seconds_left > last_step_seconds / 2:
            started = time.time()
            leaf = self._open.popleft()
            candidates = self._candidates(leaf, tree_id=uuid.uuid4().hex)
            if candidates:
                trained = self._context.map(train_candidate, candidates)
                self._decide(leaf, list(zip(candidates, trained, strict=True)))
                last_step_seconds = time.time() - started

    def _candidates(self, leaf: OpenLeaf, tree_id: str) -> list[Candidate]:
        if leaf.level >= self._config.max_levels:
            return []
        return [
            Candidate(
                self.tree,
                tree_id,
                leaf.path,
                kind,
                width,
                growth,
                self._config,
                seed=int(torch.randint(2**31, ())),
                seconds=self._candidate_seconds,
                deadline=self._deadline,
            )
            for kind, width, growth in self._growths(leaf.path)
            if self._fits(leaf.path, growth)
        ]

    def _growths(self, path: Path) -> Iterator[tuple[Kind, int, Node]]:
        config, parts, width = self._config, self._parts, self._config.width
        solver = self.tree.root.along(path)[-1].end
        with torch.no_grad():
            arrivals = list(self.tree.eval().arrivals(self._data.train.fetch(torch.arange(1))[0]))
        shape = tuple(arrivals[self.tree.root.leaf_paths().index(path)].features.shape[1:])
        if config.router != "none":
            left, right = (
                Node(inherited(solver, _SPLIT_NOISE) if config.inherit else parts.solver(shape)) for _ in "LR"
            )
            yield "split", width, Node(Fork(parts.router(shape, width), left, right))
        if config.transformer != "none":
            transformer = parts.transformer(shape, width, self.tree.n_transformers(path))
            keeps_solver = config.inherit and config.transformer == "residual"
            end = copy.deepcopy(solver) if keeps_solver else parts.solver(shape_after(transformer, shape))
            yield "deepen", width, Node(end, [transformer])

    def _fits(self, path: Path, growth: Node) -> bool:
        replaced = self.tree.root.along(path)[-1].end
        size = count_parameters(self.tree) - count_parameters(replaced) + count_parameters(growth)
        return self._context.max_params is None or size <= self._context.max_params

    def _decide(self, leaf: OpenLeaf, results: list[tuple[Candidate, TrainedCandidate]]) -> None:
        candidate, winner = min(results, key=lambda result: result[1].val_loss)  # a tie goes to the split
        accepted = winner.val_loss < self.val_loss * (1 - self._config.min_gain)
        self.steps.append(
            {
                "leaf": leaf.number,
                "path": leaf.path,
                "decision": candidate.kind if accepted else "keep",
                "val_loss_before": self.val_loss,
                "candidates": [_describe(*result) for result in results],
            }
        )
        if not accepted:
            return
        self.tree.root.along(leaf.path)[-1].continue_with(winner.growth)
        self.val_loss = winner.val_loss
        if candidate.kind == "deepen":
            self._open.append(OpenLeaf(leaf.number, leaf.path, leaf.level + 1))
            return
        for turn in "LR":
            self._open.append(OpenLeaf(self._n_nodes, leaf.path + turn, leaf.level + 1))
            self._n_nodes += 1


def _describe(candidate: Candidate, trained: TrainedCandidate) -> dict[str, Any]:
    return {
        "kind": candidate.kind,
        "width": candidate.width,
        "val_loss": trained.val_loss if math.isfinite(trained.val_loss) else None,
        "worker": trained.worker,
        "started": trained.started,
        "ended": trained.ended,
    }
