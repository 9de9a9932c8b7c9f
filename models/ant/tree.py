"""The tree: transformers on its edges, routers at its forks, solvers at its leaves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Task
from treetune.models.ant.mixture import Mixture
from treetune.models.training.neural_tree import NeuralTree, count_parameters
from treetune.models.training.rows import Batch

Path = str
"""The turns from the root, such as "LR"."""


class Fork(nn.Module):
    """`router` gives [B, 1], the logit of going left."""

    def __init__(self, router: nn.Module, left: "Node", right: "Node") -> None:
        super().__init__()
        self.router, self.left, self.right = router, left, right


@dataclass(frozen=True)
class Arrival:
    """A batch at one leaf."""

    features: Tensor
    log_reach: Tensor
    output: Tensor


class Node(nn.Module):
    """The transformers on the edge into a node, and how it ends: in a `Fork`, or in any solver."""

    def __init__(self, end: nn.Module, edge: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.edge, self.end = nn.Sequential(*edge), end

    def arrivals(self, h: Tensor, log_reach: Tensor) -> Iterator[Arrival]:
        """At each leaf, from left to right."""
        h = self.edge(h)
        if isinstance(self.end, Fork):
            logit = self.end.router(h).squeeze(-1).float()
            yield from self.end.left.arrivals(h, log_reach + F.logsigmoid(logit))
            yield from self.end.right.arrivals(h, log_reach + F.logsigmoid(-logit))
        else:
            yield Arrival(h, log_reach, self.end(h).float())

    def follow(self, h: Tensor, rows: Tensor, path: Path = "") -> Iterator[tuple[Path, Tensor, Tensor]]:
        """Each reached leaf, its rows and its output. A module sees only the rows that are sent its way."""
        h = self.edge(h)
        if not isinstance(self.end, Fork):
            yield path, rows, self.end(h).float()
            return
        goes_left = self.end.router(h).squeeze(-1) > 0
        for turn, child, chosen in (("L", self.end.left, goes_left), ("R", self.end.right, ~goes_left)):
            if chosen.any():
                yield from child.follow(h[chosen], rows[chosen], path + turn)

    def leaf_paths(self) -> list[Path]:
        if not isinstance(self.end, Fork):
            return [""]
        sides = (("L", self.end.left), ("R", self.end.right))
        return [turn + path for turn, child in sides for path in child.leaf_paths()]

    def along(self, path: Path) -> list["Node"]:
        nodes = [self]
        for turn in path:
            fork = nodes[-1].end
            if not isinstance(fork, Fork):
                raise KeyError(f"The path {path!r} goes past a leaf.")
            nodes.append(fork.left if turn == "L" else fork.right)
        return nodes

    def continue_with(self, rest: "Node") -> None:
        """Lengthen this node's edge by `rest`'s, and end as that does."""
        self.edge.extend(rest.edge)
        self.end = rest.end

    def structure(self) -> dict[str, Any]:
        described: dict[str, Any] = {"edge": [getattr(module, "width", None) for module in self.edge]}
        if isinstance(self.end, Fork):
            described["router"] = getattr(self.end.router, "width", None)
            described |= {"left": self.end.left.structure(), "right": self.end.right.structure()}
        return described


def stacked(arrivals: Iterable[Arrival]) -> tuple[Tensor, Tensor]:
    """log π as [leaves, B] and the solvers' outputs as [leaves, B, outputs]."""
    log_reach, outputs = zip(*((arrival.log_reach, arrival.output) for arrival in arrivals), strict=True)
    return torch.stack(log_reach), torch.stack(outputs)


class ANT(NeuralTree):
    """`stem` comes before the root's edge. Solvers give class scores, or values for regression."""

    def __init__(
        self,
        root: Node,
        task: Task = "classification",
        *,
        stem: nn.Module | None = None,
        gaussian: bool = False,
    ) -> None:
        super().__init__()
        self.stem, self.root = nn.Identity() if stem is None else stem, root
        self.task, self.mixture = task, Mixture(task, gaussian)

    @property
    def n_leaves(self) -> int:
        return len(self.root.leaf_paths())

    def structure(self) -> dict[str, Any]:
        return self.root.structure()

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"single_path": self.single_path}

    def arrivals(self, x: Tensor) -> Iterator[Arrival]:
        return self.root.arrivals(self.stem(x), torch.zeros(x.shape[0], device=x.device))

    def follow(self, x: Tensor) -> Iterator[tuple[Path, Tensor, Tensor]]:
        return self.root.follow(self.stem(x), torch.arange(len(x), device=x.device))

    def forward(self, x: Tensor) -> Tensor:
        """Multi-path inference."""
        return self.mix(*stacked(self.arrivals(x)))

    def mix(self, log_reach: Tensor, outputs: Tensor) -> Tensor:
        """Σ_l π_l(x) p_l(y | x), as its logarithm for classes."""
        if self.task == "regression":
            return (log_reach.exp()[..., None] * outputs).sum(0)
        return (log_reach[..., None] + F.log_softmax(outputs, -1)).logsumexp(0)

    def single_path(self, x: Tensor) -> Tensor:
        """Each row takes the likelier turn at every fork, and its leaf answers alone."""
        _, rows, outputs = zip(*self.follow(x), strict=True)
        return torch.cat(outputs)[torch.cat(rows).argsort()]

    def loss(self, batch: Batch) -> Tensor:
        x, y = batch
        return self.mixture.loss(self.mixture.terms(*stacked(self.arrivals(x)), y), y)

    def validation_loss(self, batch: Batch) -> Tensor:
        return self.loss(batch)

    def n_transformers(self, path: Path) -> int:
        return sum(len(node.edge) for node in self.root.along(path))

    def path_parameters(self, path: Path) -> int:
        """The parameters that a row uses on its single path to this leaf."""
        used = [self.stem]
        for node in self.root.along(path):
            used += [node.edge, node.end.router if isinstance(node.end, Fork) else node.end]
        return sum(map(count_parameters, used))

    def remove_leaf(self, path: Path) -> None:
        """Its sibling takes the place of their fork."""
        *_, parent, sibling = self.root.along(path[:-1] + ("R" if path[-1] == "L" else "L"))
        parent.continue_with(sibling)
