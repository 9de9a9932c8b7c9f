"""A DNDT's cuts in the user's units, and the tree that they make."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer, cell_text, column_value, encoded_chunks
from treetune.models.dndt.bins import Bin, bins_between, either
from treetune.models.dndt.trees import BinnedTrees, JointForest
from treetune.models.dndt.usage import column_usage
from treetune.models.explanation import Card, Explanation, Share, Table, Vertex, counted, short_number
from treetune.models.model import Model
from treetune.models.tabular.encoders import RankEncoder
from treetune.models.training.rows import Rows

_MOST_LEAVES_TO_DRAW_ALL = 24
_BUSIEST_LEAVES = 12
_RANKING_ROWS = 64
_LISTED_CUTS = 5
_LISTED_TREES = 5
Leaf = tuple[int, ...]
"""A bin for each of a tree's inputs."""


class DNDTExplainer(Explainer[BinnedTrees]):
    drawn_inference = "hard"

    @staticmethod
    @torch.no_grad()
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        trees = model.tree
        assert isinstance(trees, BinnedTrees)
        x = torch.cat([*encoded_chunks(model, rows.x)])
        scores = trees.tree_scores(x[:_RANKING_ROWS], hard=True)
        strongest = int(_centred(scores, trees).var(1, correction=0).sum(-1).argmax())
        cuts = trees.binning.padded_cuts()[strongest]
        leaves = Counter(map(tuple, (x[:, trees.columns[strongest], None] > cuts).sum(-1).tolist()))
        usage = column_usage(trees, Rows.of(x[: 4 * _RANKING_ROWS]), len(problem.features))
        return {
            "tree": strongest,
            "leaves": [[*leaf, n] for leaf, n in leaves.most_common()],
            "variance_shares": [round(column.importance, 6) for column in usage],
            "has_missing": [feature.has_missing for feature in problem.features],
        }

    def whole(self) -> Explanation:
        n_trees, shown = len(self.tree.weight), self.figures.get("tree", 0)
        notes = ["Each column is cut into bins, and every combination of bins is a leaf. A bin includes its upper end."]
        title = f"A DNDT of {counted(self.tree.n_leaves, 'leaf', 'leaves')}"
        if n_trees > 1:
            title = f"A DNDT forest of {n_trees} trees"
            notes.append(f"{self._how_trees_combine} Only tree {shown}, whose answer varies most, is drawn.")
        if self.figures:
            notes.append(f"Each edge has its share of {self.measured_rows}.")
        if self.tree.weight.shape[1] > _MOST_LEAVES_TO_DRAW_ALL:
            notes.append("Of so many leaves only the busiest are drawn, and no branch that none of those rows took.")
        columns = self._column_summaries()
        return Explanation(
            title,
            tuple(notes),
            self._root(shown, None),
            tables=(self._cut_table(columns),),
            figures={"columns": columns},
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        x = self.lens(row[None])
        leaves = torch.stack([bins[..., 0].argmax(1) for bins in self.tree.bins(x, hard=True)], 1).tolist()
        if len(leaves) > 1:
            return self._one_of_a_forest(x, leaves)
        leaf, memberships, steps = tuple(leaves[0]), self.tree.bins(x), []
        for place in self._inputs(0):
            column = int(self.tree.columns[0, place])
            own, share = self._bins(0, place)[leaf[place]], float(memberships[place][0, leaf[place], 0])
            lines = (f"Its value is {cell_text(own.column, float(row[column]))}", f"It is {share:.0%} in this bin")
            title = f"{own.column.name}: {self._text(own, column)}"
            steps.append(Card(title, lines, figures={**own.as_json(), "membership": share}))
        steps.append(self.answer_card("The leaf answers", self._leaf_output(0, leaf)))
        note = "The path takes the row's own bin of each column; the served answer also draws on the neighbouring ones."
        return Explanation("", (note,), self._root(0, leaf), tuple(steps))

    def _one_of_a_forest(self, x: Tensor, leaves: list[list[int]]) -> Explanation:
        scores = _centred(self.tree.tree_scores(x, hard=True), self.tree)[:, 0]
        pulls = scores[:, int(self.tree(x).argmax())] if self.target.labels else scores.abs().sum(1)
        steps = []
        for tree in pulls.argsort(descending=True, stable=True)[:_LISTED_TREES].tolist():
            own = {place: self._bins(tree, place)[leaves[tree][place]] for place in self._inputs(tree)}
            lines = [f"{b.column.name}: {self._text(b, int(self.tree.columns[tree, p]))}" for p, b in own.items()]
            leaf = self._leaf_card(tree, tuple(leaves[tree]))
            figures = {"tree": tree, "bins": [b.as_json() for b in own.values()], **leaf.figures}
            steps.append(Card(f"Tree {tree}: {leaf.title}", tuple(lines), figures=figures, mix=leaf.mix))
        which = "favour the answer most" if self.target.labels else "are furthest from the mean"
        note = f"{self._how_trees_combine} Listed are the {len(steps)} of {len(leaves)} whose leaves {which}."
        return Explanation("", (note,), steps=tuple(steps))

    @property
    def _how_trees_combine(self) -> str:
        if isinstance(self.tree, JointForest):
            return "The trees' scores are added up, so no tree answers alone."
        return "The trees vote." if self.target.labels else "The trees' answers are averaged."

    @cached_property
    def _cuts(self) -> list[list[list[float]]]:
        """By tree and input, rising, as ranks."""
        padded = self.tree.binning.padded_cuts().detach().sort(-1).values.tolist()
        return [[cuts[:n] for cuts, n in zip(tree, self.tree.binning.n_cuts, strict=True)] for tree in padded]

    def _bins(self, tree: int, place: int) -> list[Bin]:
        encoder = self.model.scaling.encoder
        assert isinstance(encoder, RankEncoder)
        return bins_between(self._cuts[tree][place], encoder, self.columns, int(self.tree.columns[tree, place]))

    def _text(self, one: Bin, column: int) -> str:
        return one.text(say_missing=not self.figures or self.figures["has_missing"][column])

    def _inputs(self, tree: int) -> list[int]:
        """Those whose cuts divide anything, the most important first."""
        shares, columns = self.figures.get("variance_shares"), self.tree.columns[tree].tolist()
        places = [p for p in range(len(columns)) if sum(not one.is_empty for one in self._bins(tree, p)) > 1]
        return sorted(places, key=lambda place: -shares[columns[place]] if shares else 0)

    def _leaf_scores(self, tree: int, leaf: Leaf) -> Tensor:
        sizes = [n + 1 for n in self.tree.binning.n_cuts]
        return self.tree.weight[tree, int(np.ravel_multi_index(leaf, sizes))].detach()

    def _leaf_output(self, tree: int, leaf: Leaf) -> list[float]:
        return self.model.scaling.decode(self._leaf_scores(tree, leaf)).tolist()

    def _leaf_card(self, tree: int, leaf: Leaf) -> Card:
        names = self.target.output_names
        if not isinstance(self.tree, JointForest):
            output = self._leaf_output(tree, leaf)
            figures = {"answer": dict(zip(names, output, strict=True))}
            return Card(", ".join(self.answer(output)), figures=figures, mix=self.mix(output))
        scores = _centred(self._leaf_scores(tree, leaf), self.tree) / math.sqrt(len(self.tree.weight))
        adds = dict(zip(names, (scores * self.model.scaling.std).tolist(), strict=True))
        shown = [max(adds, key=adds.__getitem__)] if self.target.labels else names
        title = ", ".join(f"{'+' if adds[name] >= 0 else ''}{short_number(adds[name], 2)} to {name}" for name in shown)
        return Card(title, figures={"adds": adds})

    def _root(self, tree: int, taken: Leaf | None) -> Vertex:
        """All leaves if they are few. Otherwise the busiest and `taken`, with a box for the others that rows reach."""
        inputs = self._inputs(tree)
        bins = [self._bins(tree, place) for place in range(self.tree.columns.shape[1])]
        usable = [[n for n, one in enumerate(own) if not one.is_empty] for own in bins]
        rows = {tuple(leaf): n for *leaf, n in self.figures.get("leaves", [])}
        is_small = math.prod(len(usable[place]) for place in inputs) <= _MOST_LEAVES_TO_DRAW_ALL
        drawn = [*[*rows][:_BUSIEST_LEAVES], *([taken] if taken else [])] or [tuple(own[0] for own in usable)]

        def is_below(leaf: Leaf, chosen: dict[int, int]) -> bool:
            return all(leaf[place] == n for place, n in chosen.items())

        def traffic(*branches: dict[int, int]) -> float | None:
            arrivals = sum(n for leaf, n in rows.items() if any(is_below(leaf, chosen) for chosen in branches))
            return arrivals / self.figures["rows"] if rows else None

        def vertex(chosen: dict[int, int]) -> Vertex:
            on_path, rest = taken is not None and is_below(taken, chosen), inputs[len(chosen) :]
            if not rest:
                leaf = tuple(chosen.get(place, own[0]) for place, own in enumerate(usable))
                return Vertex(self._leaf_card(tree, leaf), (), traffic(chosen), on_path)
            place, column = rest[0], int(self.tree.columns[tree, rest[0]])
            branches = {n: {**chosen, place: n} for n in usable[place]}
            shown = [n for n in branches if is_small or any(is_below(leaf, branches[n]) for leaf in drawn)]
            edges = [(self._text(bins[place][n], column), vertex(branches[n])) for n in shown]
            hidden = [branch for n, branch in branches.items() if n not in shown]
            if hidden and traffic(*hidden) != 0:
                n_leaves = len(hidden) * math.prod(len(usable[other]) for other in rest[1:])
                card = Card("", (counted(n_leaves, "rarer leaf", "rarer leaves"),), figures={"hidden_leaves": n_leaves})
                edges.append(("otherwise", Vertex(card, (), traffic(*hidden))))
            card = Card(self.columns[column].name, figures={"bins": [bins[place][n].as_json() for n in shown]})
            return Vertex(card, tuple(edges), traffic(chosen), on_path)

        return vertex({})

    def _column_summaries(self) -> list[dict[str, Any]]:
        """Each column that some tree cuts, the most important first."""
        summaries: dict[int, dict[str, Any]] = {}
        shares = self.figures.get("variance_shares") or [None] * len(self.columns)
        for tree, columns in enumerate(self.tree.columns.tolist()):
            for place, number in enumerate(columns):
                column = self.columns[number]
                first = {"column": column.name, "importance": shares[number], "trees": 0, "cuts": [], "groups": []}
                summary = summaries.setdefault(number, first)
                summary["trees"] += 1
                bins = self._bins(tree, place)
                cuts = [
                    math.floor(b.at_most) + 0.5 if b.whole else b.at_most
                    for b in bins
                    if b.has_numbers and b.at_most < math.inf
                ]
                summary["cuts"] += [cut + column.origin for cut in cuts]
                summary["groups"].append([b.levels for b in bins if b.levels])
        for summary in summaries.values():
            summary["cuts"].sort()
            summary["groups"] = Counter(map(tuple, summary["groups"])).most_common(1)[0][0]
        return sorted(summaries.values(), key=lambda summary: -(summary["importance"] or 0))

    def _cut_table(self, summaries: Sequence[dict[str, Any]]) -> Table:
        by_name, is_forest = {column.name: column for column in self.columns}, len(self.tree.weight) > 1
        rows = []
        for summary in summaries:
            column, cuts, importance = by_name[summary["column"]], summary["cuts"], summary["importance"]
            if len(cuts) > _LISTED_CUTS:
                cuts = np.quantile(cuts, (np.arange(_LISTED_CUTS) + 0.5) / _LISTED_CUTS, method="nearest").tolist()
            groups = [either(group) for group in summary["groups"]]
            parts = (
                groups
                if len(groups) > 1
                else [column_value(column, cut - column.origin, 7 if cut % 1 == 0.5 else 4) for cut in cuts]
            )
            share = None if importance is None else Share(importance)
            trees = [summary["trees"]] if is_forest else []
            rows.append((column.name, share, *trees, " | ".join(dict.fromkeys(parts)) or "none within the data"))
        note = "Importance is a column's share of the variance in the leaves' scores."
        if is_forest:
            note += f" Listed are up to {_LISTED_CUTS} typical cuts of a number, and a category's commonest grouping."
        return Table("Cuts", ("Column", "Importance", *(["Trees"] if is_forest else []), "Cuts"), tuple(rows), note)


def _centred(scores: Tensor, trees: BinnedTrees) -> Tensor:
    """What all classes share changes no probability."""
    return scores - scores.mean(-1, keepdim=True) if trees.task == "classification" else scores
