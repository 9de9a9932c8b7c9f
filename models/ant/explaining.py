"""An ANT's tree, with the rows that each part of it gets."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.ant.config import ANTConfig
from treetune.models.ant.differences import Difference, telling_differences
from treetune.models.ant.tree import ANT, Fork, Node, Path
from treetune.models.base.explainer import Explainer, cell_text, column_value, encoded_chunks
from treetune.models.explanation import Card, Explanation, Vertex, counted
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.training.neural_tree import count_parameters

_TURNS = {"L": "left", "R": "right"}


class ANTExplainer(Explainer[ANT]):
    """The explainer that shows which rows go where. Routers and solvers are networks, so it gives no rules."""

    drawn_inference = "single_path"

    @staticmethod
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        """Count the rows whose single path passes each node, average their targets, and compare each fork's sides."""
        tree = model.tree
        assert isinstance(tree, ANT)
        row_paths = np.concatenate([_single_paths(tree, x) for x in encoded_chunks(model, rows.x)])
        leaves = tree.root.leaf_paths()
        forks = {leaf[:depth] for leaf in leaves for depth in range(len(leaf))}
        nodes: dict[Path, dict[str, Any]] = {}
        for path in sorted({*leaves, *forks}):
            here = np.char.startswith(row_paths, path)
            y = rows.y[here]
            totals = np.bincount(y, minlength=problem.n_outputs) if y.ndim == 1 else y.sum(0)
            nodes[path] = {"rows": len(y), "mean": (totals / max(len(y), 1)).tolist()}
            if path in forks and problem.features:
                goes_left = np.char.startswith(row_paths[here], path + "L")
                nodes[path]["differences"] = telling_differences(rows.x[here], goes_left, problem)
        return {"nodes": nodes}

    def whole(self) -> Explanation:
        if cast(ANTConfig, self.model.config).linear:
            notes = ["This tree is only its root's solver: each column adds its own part to the answer."]
        elif self.tree.n_leaves == 1:
            notes = ["Growth found no split that helped, so this tree is a plain network."]
        else:
            notes = [
                "Routers and leaves are small networks, and transformers on the way reshape what they see. "
                "The tree shows which rows go where; it is not a set of rules."
            ]
        if self.figures:
            what = "classes" if self.target.labels else "mean target"
            notes.append(f"Of {self.measured_rows}, each edge has the share that takes it, and each box their {what}.")
        if any(node.get("differences") for node in self._measured_nodes.values()):
            notes.append("A router lists the columns in which its two sides differ most. They need not be its reasons.")
        title = f"An ANT of {counted(self.tree.n_leaves, 'leaf', 'leaves')}"
        return Explanation(title, tuple(notes), root=self._vertex(self.tree.root, "", taken=None))

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        node = self.tree.root
        path = ""
        steps = []
        h = node.edge(self.tree.stem(self.lens(row[None])))
        while isinstance(node.end, Fork):
            logit = node.end.router(h).float()
            turn = "L" if logit > 0 else "R"
            steps.append(self._turn_card(path, turn, float(logit.sigmoid()), row))
            path += turn
            node = node.end.branches[turn]
            h = node.edge(h)
        output = self.model.scaling.decode(node.end(h).float())[0].tolist()
        steps.append(self.answer_card(f"{_leaf_name(path)} answers", output))
        notes = ("The path takes the likelier turn at each router. The tree's boxes describe the validation rows.",)
        root = self._vertex(self.tree.root, "", taken=path)
        return Explanation("", notes if path else (), root, tuple(steps), figures={"path": path})

    @property
    def _measured_nodes(self) -> dict[Path, dict[str, Any]]:
        nodes: dict[Path, dict[str, Any]] = self.figures.get("nodes", {})
        return nodes

    def _turn_card(self, path: Path, turn: str, left_probability: float, row: Tensor) -> Card:
        probability = max(left_probability, 1 - left_probability)
        lines = (f"With probability {probability:.0%}", *self._difference_lines(path, row))
        figures = {"path": path, "turn": _TURNS[turn], "probability": probability}
        return Card(f"{_router_name(path)} goes {_TURNS[turn]}", lines, figures=figures)

    def _vertex(self, node: Node, path: Path, taken: Path | None) -> Vertex:
        """Draw the node at `path` and all below it. `taken` leads to the leaf of the row that is explained."""
        edges = []
        if isinstance(node.end, Fork):
            for turn, child in node.end.branches.items():
                edges.append((_TURNS[turn], self._vertex(child, path + turn, taken)))
        measured = self._measured_nodes.get(path)
        traffic = measured["rows"] / self.figures["rows"] if measured else None
        on_path = taken is not None and taken.startswith(path)
        return Vertex(self._node_card(node, path), tuple(edges), traffic, on_path)

    def _node_card(self, node: Node, path: Path) -> Card:
        """Say how large a node is and, if that was measured, what rows reach it."""
        title = _router_name(path) if isinstance(node.end, Fork) else _leaf_name(path)
        n_transformers = len(node.edge)
        n_parameters = self._own_parameters(node)
        size = counted(n_parameters, "parameter")
        if n_transformers:
            size = f"{counted(n_transformers, 'transformer')}, {size}"
        figures: dict[str, Any] = {"path": path, "transformers": n_transformers, "params": n_parameters}
        measured = self._measured_nodes.get(path)
        if not measured:
            return Card(title, (size,), figures=figures)

        figures["rows"] = measured["rows"]
        details = (*self._difference_lines(path), size)
        if not measured["rows"]:
            return Card(title, ("No rows", *details), figures={**figures, "mean": {}})
        mean = measured["mean"]
        figures["mean"] = dict(zip(self.target.output_names, mean, strict=True))
        arrivals = ", ".join(self.answer(mean))
        if not self.target.labels:
            arrivals = f"mean {arrivals}"
        return Card(title, (arrivals, *details), figures=figures, mix=self.mix(mean))

    def _own_parameters(self, node: Node) -> int:
        """Count those of a node's transformers and its router or solver. The root's include the stem's."""
        modules = [node.edge, node.end.router if isinstance(node.end, Fork) else node.end]
        if node is self.tree.root:
            modules.append(self.tree.stem)
        return sum(map(count_parameters, modules))

    def _difference_lines(self, path: Path, row: Tensor | None = None) -> list[str]:
        differences = self._measured_nodes.get(path, {}).get("differences", [])
        return [self._difference_line(difference, row) for difference in differences]

    def _difference_line(self, difference: Difference, row: Tensor | None) -> str:
        """Say how a router's sides differ in one column, and what `row` has in it."""
        column = self.columns[difference["column"]]
        left, right = difference["sides"]
        if column.levels:
            line = f"{column.name} = {column.levels[difference['level']]}: {left:.0%} left, {right:.0%} right"
        else:
            line = f"{column.name}: median {column_value(column, left)} left, {column_value(column, right)} right"
        if row is not None:
            line += f"; here it is {cell_text(column, float(row[difference['column']]))}"
        return line


def _single_paths(tree: ANT, x: Tensor) -> Array:
    """Find the path to each row's leaf, as an array of strings."""
    paths = np.empty(len(x), dtype=object)
    for path, arrived, _ in tree.follow(x):
        paths[arrived.cpu().numpy()] = path
    return paths.astype(str)


def _router_name(path: Path) -> str:
    return f"Router {path}" if path else "Root router"


def _leaf_name(path: Path) -> str:
    return f"Leaf {path}" if path else "The only leaf"
