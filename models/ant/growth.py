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
from treetune.models.ant.parts import Parts
from treetune.models.ant.tree import ANT, Fork, Node, Path
from treetune.models.base.learner import FitContext
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import evaluate
from treetune.models.training.neural_tree import count_parameters
from treetune.models.training.rows import TrainingData
from treetune.models.vision.layers import shape_after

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
        n_variants = len(self._config.widths) * self._config.candidate_seeds
        self._candidate_seconds = deadline.seconds_left / (_CANDIDATES_IN_THE_TIME * n_variants)
        self._open = deque([OpenLeaf(0, "", 0)])
        self._n_nodes = 1

    def run(self, frozen_pass_seconds: float = 0.0) -> None:
        """`frozen_pass_seconds` is what a step takes before any candidate can train."""
        self.tree.cpu()  # candidates carry it to other processes, which may have another GPU or none
        last_step_seconds = 3 * frozen_pass_seconds
        # A step cut far short would turn down its candidates for lack of time, not of merit.
        while self._open and self._deadline.seconds_left > last_step_seconds / 2:
            started = time.time()
            n_leaves = len(self._open) if self._config.frontier == "level" else 1
            leaves, tree_id = [self._open.popleft() for _ in range(n_leaves)], uuid.uuid4().hex
            candidates = [candidate for leaf in leaves for candidate in self._candidates(leaf, tree_id)]
            results = list(zip(candidates, self._context.map(train_candidate, candidates), strict=True))
            changed = False
            for leaf in leaves:
                if own := [result for result in results if result[0].path == leaf.path]:
                    changed |= self._decide(leaf, own, stale=changed)
            if candidates:
                last_step_seconds = time.time() - started
        self._data.forget()
        self.tree.to(self._data.device.where)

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
        config, parts = self._config, self._parts
        solver = self.tree.root.along(path)[-1].end
        with torch.no_grad():
            arrivals = list(self.tree.eval().arrivals(self._data.train.fetch(torch.arange(1))[0].cpu()))
        shape = tuple(arrivals[self.tree.root.leaf_paths().index(path)].features.shape[1:])
        variants = config.widths * config.candidate_seeds
        for width in variants if config.router != "none" else []:
            children = (inherited(solver, _SPLIT_NOISE) if config.inherit else parts.solver(shape) for _ in "LR")
            yield "split", width, Node(Fork(parts.router(shape, width), *map(Node, children)))
        for width in variants if parts.can_deepen(shape) else []:
            transformer = parts.transformer(shape, width, self.tree.n_transformers(path))
            keeps_solver = config.inherit and config.transformer == "residual"
            end = copy.deepcopy(solver) if keeps_solver else parts.solver(shape_after(transformer, shape))
            yield "deepen", width, Node(end, [transformer])

    def _fits(self, path: Path, growth: Node) -> bool:
        replaced = self.tree.root.along(path)[-1].end
        size = count_parameters(self.tree) - count_parameters(replaced) + count_parameters(growth)
        return self._context.max_params is None or size <= self._context.max_params

    def _decide(self, leaf: OpenLeaf, results: list[tuple[Candidate, TrainedCandidate]], stale: bool) -> bool:
        """Whether the tree changed. `stale` says that it already has since the candidates were trained."""
        candidate, winner = min(results, key=lambda result: result[1].val_loss)  # a tie goes to the split
        val_loss = winner.val_loss
        step: dict[str, Any] = {"leaf": leaf.number, "path": leaf.path, "val_loss_before": self.val_loss}
        if stale and math.isfinite(val_loss):
            grown = copy.deepcopy(self.tree)
            grown.root.along(leaf.path)[-1].continue_with(winner.growth)
            val_loss = step["val_loss_rescored"] = evaluate(self._data.device.twin(grown), self._data.validation)
        accepted = val_loss < self.val_loss * (1 - self._config.min_gain) and self._fits(leaf.path, winner.growth)
        step["decision"] = candidate.kind if accepted else "keep"
        self.steps.append({**step, "candidates": [_describe(*result) for result in results]})
        if accepted:
            self.tree.root.along(leaf.path)[-1].continue_with(winner.growth)
            self.val_loss = val_loss
            self._reopen(leaf, candidate.kind)
        return accepted

    def _reopen(self, leaf: OpenLeaf, kind: Kind) -> None:
        if kind == "deepen":
            self._open.append(OpenLeaf(leaf.number, leaf.path, leaf.level + 1))
            return
        for turn in "LR":
            self._open.append(OpenLeaf(self._n_nodes, leaf.path + turn, leaf.level + 1))
            self._n_nodes += 1


def _describe(candidate: Candidate, trained: TrainedCandidate) -> dict[str, Any]:
    return {
        "kind": candidate.kind,
        "width": candidate.width,
        "seed": candidate.seed,
        "val_loss": trained.val_loss if math.isfinite(trained.val_loss) else None,
        "worker": trained.worker,
        "started": trained.started,
        "ended": trained.ended,
    }
