"""Growth: at each leaf in turn, split, deepen or keep."""

import copy
import math
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from treetune.models.ant.learning.candidates import Candidate, Kind, TrainedCandidate, train_alike
from treetune.models.ant.learning.confusion import leaf_confusion, two_groups
from treetune.models.ant.parts import Parts
from treetune.models.ant.tree import ANT, Fork, Node, Path
from treetune.models.base.learner import FitContext
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import evaluate
from treetune.models.training.neural_tree import count_parameters
from treetune.models.training.rows import TrainingData
from treetune.models.vision.layers import Shape, shape_after

_SPLIT_NOISE = 0.3
_CONFUSED_ROWS = 1_000
_CANDIDATES_IN_THE_TIME = 8


@dataclass(frozen=True)
class OpenLeaf:
    """A leaf that waits for its turn to grow."""

    number: int
    """Nodes are numbered as they are made."""
    path: Path
    level: int
    """The splits and deepenings that led to it."""


class Growth:
    """The paper's growth phase, over a first-in-first-out queue of leaves.

    Args:
        tree: A trained root, which is grown in place.
        val_loss: Its validation loss.
        parts: Builds the new modules, and has the config.
        data: What candidates train on and are judged by.
        context: Maps candidates to workers, and limits the tree's size.
        deadline: When growth must be over.

    Attributes:
        val_loss: That of the tree as it has grown so far.
        steps: The record for growth.json.
    """

    def __init__(
        self,
        tree: ANT,
        val_loss: float,
        parts: Parts,
        data: TrainingData,
        context: FitContext,
        deadline: Deadline,
    ) -> None:
        self.tree = tree
        self.val_loss = val_loss
        self.steps: list[dict[str, Any]] = []
        self._parts = parts
        self._config = parts.config
        self._data = data
        self._context = context
        self._deadline = deadline
        self._variant_widths = self._config.widths * self._config.candidate_seeds  # each width, once for each seed
        self._candidate_seconds = deadline.seconds_left / (_CANDIDATES_IN_THE_TIME * len(self._variant_widths))
        self._open = deque([OpenLeaf(number=0, path="", level=0)])
        self._n_nodes = 1

    def run(self, frozen_pass_seconds: float = 0.0) -> None:
        """Grow until no leaf is open, or the time is up.

        Args:
            frozen_pass_seconds: What a step takes before any candidate can train.
        """
        self.tree.cpu()  # candidates carry it to other processes, which may have another GPU or none
        last_step_seconds = 3 * frozen_pass_seconds
        # A step cut far short would turn down its candidates for lack of time, not of merit.
        while self._open and self._deadline.seconds_left > last_step_seconds / 2:
            started = time.time()
            n_leaves = len(self._open) if self._config.frontier == "level" else 1
            leaves = [self._open.popleft() for _ in range(n_leaves)]
            n_trained = self._step(leaves)
            if n_trained:
                last_step_seconds = time.time() - started
        if self._open:
            self._deadline.note_work_cut_short()
        self._data.forget()
        self.tree.to(self._data.device.where)

    def _step(self, leaves: list[OpenLeaf]) -> int:
        """Train the candidates of all `leaves` at once, decide on each leaf in turn, and count the candidates."""
        tree_id = uuid.uuid4().hex
        candidates = [candidate for leaf in leaves for candidate in self._candidates(leaf, tree_id)]
        groups = self._grouped(candidates)
        trained_groups = self._context.map(train_alike, groups)
        results = list(zip(chain.from_iterable(groups), chain.from_iterable(trained_groups), strict=True))
        changed = False
        for leaf in leaves:
            own = [(candidate, trained) for candidate, trained in results if candidate.path == leaf.path]
            if own:
                changed |= self._decide(leaf, own, stale=changed)
        return len(candidates)

    def _grouped(self, candidates: list[Candidate]) -> list[list[Candidate]]:
        """Put those of one shape together for a GPU. On CPUs they stay apart, so that each idle core can take one."""
        if not self._data.device.is_gpu:
            return [[candidate] for candidate in candidates]
        alike = defaultdict(list)
        for candidate in candidates:
            alike[candidate.path, candidate.kind, candidate.width].append(candidate)
        return list(alike.values())

    def _candidates(self, leaf: OpenLeaf, tree_id: str) -> list[Candidate]:
        """List the ways to grow a leaf that keep the tree within its limits."""
        if leaf.level >= self._config.max_levels:
            return []
        left_classes = self._left_classes(leaf.path)
        return [
            Candidate(
                tree=self.tree,
                tree_id=tree_id,
                path=leaf.path,
                kind=kind,
                width=width,
                growth=growth,
                config=self._config,
                seed=int(torch.randint(2**31, ())),
                seconds=self._candidate_seconds,
                deadline=self._deadline,
                left_classes=left_classes if kind == "split" else None,
            )
            for kind, width, growth in self._growths(leaf.path, by_classes=left_classes is not None)
            if self._fits(leaf.path, growth)
        ]

    def _left_classes(self, path: Path) -> Tensor | None:
        if not self._config.split_by_classes or self._config.router == "none" or self.tree.task != "classification":
            return None
        return two_groups(
            leaf_confusion(self._data.device.twin(self.tree), path, self._data.train.sample(_CONFUSED_ROWS))
        )

    def _growths(self, path: Path, by_classes: bool) -> Iterator[tuple[Kind, int, Node]]:
        """Build, for each width and seed, what could take the place of a leaf's solver: first all splits."""
        shape = self._feature_shape(path)
        can_deepen = self._parts.can_deepen(shape)
        if self._config.router != "none":
            for width in self._variant_widths:
                yield "split", width, self._split(path, shape, width, deepens=by_classes and can_deepen)
        # Beside a split that deepens too, a plain deepening would win by learning sooner, and the tree never split.
        if can_deepen and not by_classes:
            for width in self._variant_widths:
                yield "deepen", width, self._deepening(path, shape, width)

    def _split(self, path: Path, shape: Shape, width: int, deepens: bool) -> Node:
        """Build a new router, and two solvers behind it. If it `deepens`, each has a new transformer before it."""
        router = self._parts.router(shape, width)
        if deepens:
            return Node(Fork(router, self._deepening(path, shape, width), self._deepening(path, shape, width)))
        if self._config.inherit:
            solver = _node_at(self.tree, path).end
            left = _noisy_copy(solver)
            right = _noisy_copy(solver)
        else:
            left = self._parts.solver(shape)
            right = self._parts.solver(shape)
        return Node(Fork(router, Node(left), Node(right)))

    def _deepening(self, path: Path, shape: Shape, width: int) -> Node:
        """Build a new transformer, and a solver behind it."""
        n_before = self.tree.n_transformers(path)
        transformer = self._parts.transformer(shape, self._config.widened(width, n_before), n_before)
        if self._config.inherit and self._config.transformer == "residual":
            solver = copy.deepcopy(_node_at(self.tree, path).end)
        else:
            solver = self._parts.solver(shape_after(transformer, shape))
        return Node(solver, [transformer])

    @torch.no_grad()
    def _feature_shape(self, path: Path) -> Shape:
        """Find the shape of a leaf's features, by sending one row there."""
        x = self._data.train.fetch(torch.arange(1))[0].cpu()
        arrivals = list(self.tree.eval().arrivals(x))
        place = self.tree.root.leaf_paths().index(path)
        return tuple(arrivals[place].features.shape[1:])

    def _fits(self, path: Path, growth: Node) -> bool:
        """Say whether the tree stays within the limit on parameters if a leaf grows so."""
        replaced = _node_at(self.tree, path).end
        size = count_parameters(self.tree) - count_parameters(replaced) + count_parameters(growth)
        return self._context.max_params is None or size <= self._context.max_params

    def _decide(self, leaf: OpenLeaf, results: list[tuple[Candidate, TrainedCandidate]], stale: bool) -> bool:
        """Grow a leaf by its best candidate if that gains enough, and say whether it did.

        `stale` says that the tree has changed since the candidates were trained.
        """
        candidate, winner = min(results, key=lambda result: result[1].val_loss)  # a tie goes to the split
        val_loss = winner.val_loss
        step: dict[str, Any] = {"leaf": leaf.number, "path": leaf.path, "val_loss_before": self.val_loss}
        if stale and math.isfinite(val_loss):
            val_loss = self._val_loss_with(leaf.path, winner.growth)
            step["val_loss_rescored"] = val_loss
        gains = val_loss < self.val_loss * (1 - self._config.min_gain)
        accepted = gains and self._fits(leaf.path, winner.growth)
        step["decision"] = candidate.kind if accepted else "keep"
        step["candidates"] = [_describe(*result) for result in results]
        self.steps.append(step)
        if accepted:
            _node_at(self.tree, leaf.path).continue_with(winner.growth)
            self.val_loss = val_loss
            self._reopen(leaf, candidate.kind)
        return accepted

    def _val_loss_with(self, path: Path, growth: Node) -> float:
        """Score a copy of the tree in which a leaf has grown so."""
        grown = copy.deepcopy(self.tree)
        _node_at(grown, path).continue_with(growth)
        return evaluate(self._data.device.twin(grown), self._data.validation)

    def _reopen(self, leaf: OpenLeaf, kind: Kind) -> None:
        """Queue a deepened leaf again, or the two children of a split one."""
        if kind == "deepen":
            self._open.append(OpenLeaf(leaf.number, leaf.path, leaf.level + 1))
            return
        for turn in "LR":
            self._open.append(OpenLeaf(self._n_nodes, leaf.path + turn, leaf.level + 1))
            self._n_nodes += 1


def _node_at(tree: ANT, path: Path) -> Node:
    return tree.root.along(path)[-1]


@torch.no_grad()
def _noisy_copy(solver: nn.Module) -> nn.Module:
    """Copy a solver for one side of a split. Two exact copies would give their router no gradient."""
    child = copy.deepcopy(solver)
    for parameter in child.parameters():
        parameter.add_(_SPLIT_NOISE * parameter.abs().mean() * torch.randn_like(parameter))
    return child


def _describe(candidate: Candidate, trained: TrainedCandidate) -> dict[str, Any]:
    """Write a candidate's entry in growth.json."""
    return {
        "kind": candidate.kind,
        "width": candidate.width,
        "seed": candidate.seed,
        "val_loss": trained.val_loss if math.isfinite(trained.val_loss) else None,
        "worker": trained.worker,
        "started": trained.started,
        "ended": trained.ended,
    }
