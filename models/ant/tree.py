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


@dataclass(frozen=True)
class Arrival:
    """A batch at one leaf."""

    features: Tensor
    """What the leaf's solver gets, [B, ...]."""
    log_reach: Tensor
    """log π, the probability of coming here, [B]."""
    output: Tensor
    """What the solver gives, [B, outputs]."""


def stacked(arrivals: Iterable[Arrival]) -> tuple[Tensor, Tensor]:
    """Stack log π as [leaves, B], and the solvers' outputs as [leaves, B, outputs]."""
    log_reach = []
    outputs = []
    for arrival in arrivals:
        log_reach.append(arrival.log_reach)
        outputs.append(arrival.output)
    return torch.stack(log_reach), torch.stack(outputs)


class Fork(nn.Module):
    """The end of an inner node: a router, and the two nodes between which it shares each row.

    Args:
        router: Maps the node's features, [B, ...], to the logit of going left, [B, 1].
        left: The node that a row reaches with the probability sigmoid(logit).
        right: The node that it reaches otherwise.
    """

    def __init__(self, router: nn.Module, left: "Node", right: "Node") -> None:
        super().__init__()
        self.router = router
        self.left = left
        self.right = right

    @property
    def branches(self) -> dict[str, "Node"]:
        """The two nodes by their turn, "L" and then "R"."""
        return {"L": self.left, "R": self.right}


class Node(nn.Module):
    """A node of an `ANT`, with the transformers on the edge into it.

    A path names a node by the turns that lead to it, such as "LR". The empty path is this node.

    Args:
        end: A `Fork`. Any other module makes the node a leaf, and is its solver: it maps the features, [B, ...],
            to class scores or values, [B, outputs].
        edge: The transformers, each of which maps features to features. They run in order, before `end`.
    """

    def __init__(self, end: nn.Module, edge: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.edge = nn.Sequential(*edge)
        self.end = end

    def arrivals(self, h: Tensor, log_reach: Tensor) -> Iterator[Arrival]:
        """Send every row down every path. Each turn adds the logarithm of its probability to log π.

        Args:
            h: The features that enter this node's edge, [B, ...].
            log_reach: log π of this node, [B].

        Yields:
            For each leaf from left to right, its `features`, its `log_reach` and its solver's `output`.
        """
        h = self.edge(h)
        if isinstance(self.end, Fork):
            logit = self.end.router(h).squeeze(-1).float()
            yield from self.end.left.arrivals(h, log_reach + F.logsigmoid(logit))
            yield from self.end.right.arrivals(h, log_reach + F.logsigmoid(-logit))
        else:
            yield Arrival(h, log_reach, self.end(h).float())

    def follow(self, h: Tensor, rows: Tensor, path: Path = "") -> Iterator[tuple[Path, Tensor, Tensor]]:
        """Send each row down its likelier turns. A module sees only the rows that are sent its way.

        Args:
            h: The features that enter this node's edge, [B, ...].
            rows: A number for each row, by which it is reported, [B].
            path: This node's own, with which every reported path starts.

        Yields:
            For each leaf that n > 0 rows reach: its path, their numbers, [n], and its output, [n, outputs].
        """
        h = self.edge(h)
        if not isinstance(self.end, Fork):
            yield path, rows, self.end(h).float()
            return
        goes_left = self.end.router(h).squeeze(-1) > 0
        for turn, child in self.end.branches.items():
            chosen = goes_left if turn == "L" else ~goes_left
            if chosen.any():
                yield from child.follow(h[chosen], rows[chosen], path + turn)

    def leaf_paths(self) -> list[Path]:
        """List the paths from this node to its leaves, from left to right."""
        if not isinstance(self.end, Fork):
            return [""]
        return [turn + path for turn, child in self.end.branches.items() for path in child.leaf_paths()]

    def along(self, path: Path) -> list["Node"]:
        """List the nodes on a path, from this one to the one where it ends.

        Args:
            path: The turns to take.

        Raises:
            KeyError: If the path goes past a leaf.
        """
        nodes = [self]
        for turn in path:
            fork = nodes[-1].end
            if not isinstance(fork, Fork):
                raise KeyError(f"The path {path!r} goes past a leaf.")
            nodes.append(fork.left if turn == "L" else fork.right)
        return nodes

    def continue_with(self, rest: "Node") -> None:
        """Put another node in the place of this one's end.

        Args:
            rest: Its transformers lengthen this node's edge, and its end becomes this node's. They are not copied.
        """
        self.edge.extend(rest.edge)
        self.end = rest.end

    def structure(self) -> dict[str, Any]:
        """Describe the subtree as JSON: the `width` of each transformer and router, or None if it has none."""
        described: dict[str, Any] = {"edge": [getattr(module, "width", None) for module in self.edge]}
        if isinstance(self.end, Fork):
            described["router"] = getattr(self.end.router, "width", None)
            described["left"] = self.end.left.structure()
            described["right"] = self.end.right.structure()
        return described


class ANT(NeuralTree):
    """An Adaptive Neural Tree (Tanno et al., 2019), made of any modules.

    Transformers on the edges reshape the features, a router at each fork gives the probability of going left, and a
    solver at each leaf l gives p_l(y | x). With π_l the product of the turns' probabilities on the way to that leaf,
    the prediction is p(y | x) = Σ_l π_l(x) p_l(y | x).

    Args:
        root: The root `Node`, which holds the whole tree.
        task: "classification", for solvers that give class scores; or "regression", for solvers that give values.
        stem: A module that comes before the root's edge, such as an embedding.
        gaussian: For regression, train a mixture of unit-variance Gaussians, which asks each leaf to be right alone.
            Otherwise the loss is the squared error of the mixture's mean.
    """

    is_capturable = True

    def __init__(
        self,
        root: Node,
        task: Task = "classification",
        *,
        stem: nn.Module | None = None,
        gaussian: bool = False,
    ) -> None:
        super().__init__()
        self.stem = nn.Identity() if stem is None else stem
        self.root = root
        self.task = task
        self.mixture = Mixture(task, gaussian)

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self.root.leaf_paths())

    def structure(self) -> dict[str, Any]:
        """Describe the tree as JSON, as `Node.structure` does."""
        return self.root.structure()

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return the other way to answer: "single_path"."""
        return {"single_path": self.single_path}

    def forward(self, x: Tensor) -> Tensor:
        """Answer by multi-path inference, the mixture of all leaves.

        Args:
            x: The inputs, [B, ...].

        Returns:
            The logarithm of the class probabilities, or the predicted values, [B, outputs].
        """
        log_reach, outputs = stacked(self.arrivals(x))
        return self.mix(log_reach, outputs)

    def mix(self, log_reach: Tensor, outputs: Tensor) -> Tensor:
        """Form the mixture Σ_l π_l(x) p_l(y | x).

        Args:
            log_reach: log π, [leaves, B].
            outputs: The solvers' class scores or values, [leaves, B, outputs].

        Returns:
            The logarithm of the class probabilities, or the mean values, [B, outputs].
        """
        if self.task == "regression":
            return (log_reach.exp()[..., None] * outputs).sum(0)
        return (log_reach[..., None] + F.log_softmax(outputs, -1)).logsumexp(0)

    def single_path(self, x: Tensor) -> Tensor:
        """Answer by single-path inference: each row takes the likelier turn at every fork, and its leaf answers alone.

        Args:
            x: The inputs, [B, ...].

        Returns:
            Scores whose softmax is the class probabilities, or the predicted values, [B, outputs].
        """
        _, rows, outputs = zip(*self.follow(x), strict=True)
        return torch.cat(outputs)[torch.cat(rows).argsort()]

    def loss(self, batch: Batch) -> Tensor:
        """Compute the mean of -log p(y | x) or, for regression without `gaussian`, of the squared error.

        Args:
            batch: The inputs, [B, ...], and their classes, [B], or values, [B, outputs].
        """
        x, y = batch
        log_reach, outputs = stacked(self.arrivals(x))
        return self.mixture.loss(self.mixture.terms(log_reach, outputs, y), y)

    def validation_loss(self, batch: Batch) -> Tensor:
        """Compute `loss`, so that growth and refinement are judged alike.

        Args:
            batch: As for `loss`.
        """
        return self.loss(batch)

    def arrivals(self, x: Tensor) -> Iterator[Arrival]:
        """Send every row down every path.

        Args:
            x: The inputs, [B, ...].

        Returns:
            For each leaf from left to right, its `features`, its `log_reach` and its solver's `output`.
        """
        return self.root.arrivals(self.stem(x), torch.zeros(x.shape[0], device=x.device))

    def follow(self, x: Tensor) -> Iterator[tuple[Path, Tensor, Tensor]]:
        """Send each row down its likelier turns.

        Args:
            x: The inputs, [B, ...].

        Returns:
            For each leaf that n > 0 rows reach: its path, their indices in `x`, [n], and its output, [n, outputs].
        """
        return self.root.follow(self.stem(x), torch.arange(len(x), device=x.device))

    def n_transformers(self, path: Path) -> int:
        """Count the transformers on a path.

        Args:
            path: The turns from the root, such as "LR".
        """
        return sum(len(node.edge) for node in self.root.along(path))

    def path_parameters(self, path: Path) -> int:
        """Count the parameters that a row uses on its single path.

        Args:
            path: The turns from the root to the row's leaf, such as "LR".
        """
        used = [self.stem]
        for node in self.root.along(path):
            used.append(node.edge)
            used.append(node.end.router if isinstance(node.end, Fork) else node.end)
        return sum(map(count_parameters, used))

    def remove_leaf(self, path: Path) -> None:
        """Remove a leaf and the router above it. Its sibling takes the place of their fork.

        Args:
            path: The turns from the root to the leaf, of which there must be at least one.
        """
        other_turn = "R" if path[-1] == "L" else "L"
        *_, parent, sibling = self.root.along(path[:-1] + other_turn)
        parent.continue_with(sibling)
