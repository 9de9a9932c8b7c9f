"""An ANT's tree, with the rows that each part of it gets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.ant.tree import ANT, Fork, Node, Path
from treetune.models.base.explainer import Explainer, cell_text, column_value, encoded_chunks
from treetune.models.explanation import Card, Explanation, Vertex, counted
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.training.neural_tree import count_parameters

_TURNS = {"L": "left", "R": "right"}
_COMPARED_COLUMNS = 32
_TELLING_COLUMNS = 2
_LEAST_ROWS_A_SIDE = 10
_LEAST_CORRELATION = 0.3


class ANTExplainer(Explainer[ANT]):
    drawn_inference = "single_path"

    @staticmethod
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        tree, reached = model.tree, []
        assert isinstance(tree, ANT)
        for x in encoded_chunks(model, rows.x):
            paths = np.empty(len(x), dtype=object)
            for path, arrived, _ in tree.follow(x):
                paths[arrived.cpu().numpy()] = path
            reached.append(paths.astype(str))
        ends, leaves = np.concatenate(reached), tree.root.leaf_paths()
        forks = {leaf[:depth] for leaf in leaves for depth in range(len(leaf))}
        nodes: dict[Path, dict[str, Any]] = {}
        for path in sorted({*leaves, *forks}):
            here = np.char.startswith(ends, path)
            y = rows.y[here]
            totals = np.bincount(y, minlength=problem.n_outputs) if y.ndim == 1 else y.sum(0)
            nodes[path] = {"rows": len(y), "mean": (totals / max(len(y), 1)).tolist()}
            if path in forks and problem.features:
                goes_left = np.char.startswith(ends[here], path + "L")
                nodes[path]["differences"] = _differences(rows.x[here], goes_left, problem)
        return {"nodes": nodes}

    def whole(self) -> Explanation:
        leaves = counted(self.tree.n_leaves, "leaf", "leaves")
        notes = [
            "Routers and leaves are small networks, and transformers on the way reshape what they see. "
            "The tree shows which rows go where; it is not a set of rules."
        ]
        if self.tree.n_leaves == 1:
            notes = ["Growth found no split that helped, so this tree is a plain network."]
        if self.figures:
            what = "classes" if self.target.labels else "mean target"
            notes.append(f"Of {self.measured_rows}, each edge has the share that takes it, and each box their {what}.")
        if any(node.get("differences") for node in self.figures.get("nodes", {}).values()):
            notes.append("A router lists the columns in which its two sides differ most. They need not be its reasons.")
        return Explanation(f"An ANT of {leaves}", tuple(notes), root=self._vertex(self.tree.root, "", None))

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        node, path, steps = self.tree.root, "", []
        h = node.edge(self.tree.stem(self.lens(row[None])))
        while isinstance(node.end, Fork):
            logit = node.end.router(h).float()
            turn, left = "L" if logit > 0 else "R", float(logit.sigmoid())
            sure = max(left, 1 - left)
            lines = (f"With probability {sure:.0%}", *self._difference_lines(path, row))
            figures = {"path": path, "turn": _TURNS[turn], "probability": sure}
            steps.append(Card(f"{_name(path, is_leaf=False)} goes {_TURNS[turn]}", lines, figures=figures))
            node, path = node.end.left if turn == "L" else node.end.right, path + turn
            h = node.edge(h)
        output = self.model.scaling.decode(node.end(h).float())[0].tolist()
        steps.append(self.answer_card(f"{_name(path, is_leaf=True)} answers", output))
        notes = ("The path takes the likelier turn at each router. The tree's boxes describe the validation rows.",)
        root = self._vertex(self.tree.root, "", path)
        return Explanation("", notes if path else (), root, tuple(steps), figures={"path": path})

    def _vertex(self, node: Node, path: Path, taken: Path | None) -> Vertex:
        fork = node.end if isinstance(node.end, Fork) else None
        params = count_parameters(node.edge) + count_parameters(fork.router if fork else node.end)
        params += 0 if path else count_parameters(self.tree.stem)
        size = [counted(len(node.edge), "transformer")] if len(node.edge) else []
        lines = [", ".join([*size, counted(params, "parameter")])]
        figures: dict[str, Any] = {"path": path, "transformers": len(node.edge), "params": params}
        traffic = None
        mean: list[float] = []
        if seen := self.figures.get("nodes", {}).get(path):
            traffic, mean = seen["rows"] / self.figures["rows"], seen["mean"] if seen["rows"] else []
            arrivals = ("" if self.target.labels else "mean ") + ", ".join(self.answer(mean)) if mean else "No rows"
            lines = [arrivals, *self._difference_lines(path), *lines]
            figures |= {"rows": seen["rows"], "mean": dict(zip(self.target.output_names, mean, strict=False))}
        card = Card(
            _name(path, is_leaf=fork is None), tuple(lines), figures=figures, mix=self.mix(mean) if mean else ()
        )
        children = (("L", fork.left), ("R", fork.right)) if fork else ()
        edges = tuple((_TURNS[turn], self._vertex(child, path + turn, taken)) for turn, child in children)
        return Vertex(card, edges, traffic, on_path=taken is not None and taken.startswith(path))

    def _difference_lines(self, path: Path, row: Tensor | None = None) -> list[str]:
        lines = []
        for difference in self.figures.get("nodes", {}).get(path, {}).get("differences", []):
            column, sides = self.columns[difference["column"]], difference["sides"]
            if column.levels:
                subject, (left, right) = f"{column.name} = {column.levels[difference['level']]}", map(_percent, sides)
            else:
                subject, (left, right) = column.name, (column_value(column, side) for side in sides)
            here = "" if row is None else f"; here it is {cell_text(column, float(row[difference['column']]))}"
            lines.append(f"{subject}: {'' if column.levels else 'median '}{left} left, {right} right{here}")
        return lines


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _name(path: Path, is_leaf: bool) -> str:
    if not path:
        return "The only leaf" if is_leaf else "Root router"
    return f"{'Leaf' if is_leaf else 'Router'} {path}"


def _differences(x: Array, goes_left: Array, problem: Problem) -> Sequence[dict[str, Any]]:
    """The columns that best tell a router's sides apart. They describe its choices, and need not cause them."""
    if min(goes_left.sum(), (~goes_left).sum()) < _LEAST_ROWS_A_SIDE:
        return []
    found = []
    ranked = sorted(enumerate(problem.features), key=lambda pair: -pair[1].relevance)
    for place, feature in ranked[:_COMPARED_COLUMNS]:
        present = x[:, place] >= 0 if feature.n_categories else ~np.isnan(x[:, place])
        values, left = x[present, place].astype(np.float64), goes_left[present]
        if min(left.sum(), (~left).sum()) < _LEAST_ROWS_A_SIDE:
            continue
        difference: dict[str, Any] = {"column": place}
        if feature.n_categories:
            shares = [
                np.bincount(values[s].astype(int), minlength=feature.n_categories) / s.sum() for s in (left, ~left)
            ]
            difference["level"] = int(np.abs(shares[0] - shares[1]).argmax())
            values = (values == difference["level"]).astype(np.float64)
        middle = np.mean if feature.n_categories else np.median
        difference["sides"] = [float(middle(values[side])) for side in (left, ~left)]
        if difference["sides"][0] != difference["sides"][1]:
            found.append((abs(np.corrcoef(values, left)[0, 1]), difference))
    found.sort(key=lambda pair: -pair[0])
    return [difference for strength, difference in found[:_TELLING_COLUMNS] if strength >= _LEAST_CORRELATION]
