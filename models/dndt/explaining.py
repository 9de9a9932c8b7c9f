"""How a DNDT or a forest of them decides: as a whole, and for one row."""

import math
from collections import Counter
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer, cell_text, encoded_chunks
from treetune.models.dndt.showing.bins import BinnedColumn, bins_between, dividing
from treetune.models.dndt.showing.cut_table import cut_table, cuts_by_column
from treetune.models.dndt.showing.drawing import MOST_LEAVES_TO_DRAW_ALL, Leaf, TreeDrawing
from treetune.models.dndt.trees import BinnedTrees, JointForest, centred
from treetune.models.dndt.usage import column_usage
from treetune.models.explanation import Card, Explanation, Vertex, counted, short_number
from treetune.models.model import Model
from treetune.models.tabular.encoders import RankEncoder
from treetune.models.training.rows import Rows

_RANKING_ROWS = 64
_USAGE_ROWS = 256
_LISTED_TREES = 5


class DNDTExplainer(Explainer[BinnedTrees]):
    """The explainer of the hard trees, with their cuts in the user's units. Of a forest, one tree is drawn."""

    drawn_inference = "hard"

    @staticmethod
    @torch.no_grad()
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        """Find the tree whose answer varies most, the rows in its leaves, and each column's importance."""
        trees = model.tree
        assert isinstance(trees, BinnedTrees)
        x = torch.cat([*encoded_chunks(model, rows.x)])
        scores = centred(trees.tree_scores(x[:_RANKING_ROWS], hard=True), trees.task)
        strongest = int(scores.var(1, correction=0).sum(-1).argmax())
        cuts = trees.binning.padded_cuts()[strongest]
        bins = (x[:, trees.columns[strongest], None] > cuts).sum(-1)  # a value's bin is the number of cuts below it
        leaf_rows = Counter(map(tuple, bins.tolist()))
        usage = column_usage(trees, Rows.of(x[:_USAGE_ROWS]), len(problem.features))
        return {
            "tree": strongest,
            "leaves": [[*leaf, n_rows] for leaf, n_rows in leaf_rows.most_common()],
            "variance_shares": [round(column.importance, 6) for column in usage],
            "has_missing": [feature.has_missing for feature in problem.features],
        }

    def whole(self) -> Explanation:
        n_trees = self.tree.n_trees
        drawn_tree = self.figures.get("tree", 0)
        notes = ["Each column is cut into bins, and every combination of bins is a leaf. A bin includes its upper end."]
        title = f"A DNDT of {counted(self.tree.n_leaves, 'leaf', 'leaves')}"
        if n_trees > 1:
            title = f"A DNDT forest of {n_trees} trees"
            notes.append(f"{self._how_trees_combine} Only tree {drawn_tree}, whose answer varies most, is drawn.")
        if self.figures:
            notes.append(f"Each edge has its share of {self.measured_rows}.")
        if self.tree.n_leaves // n_trees > MOST_LEAVES_TO_DRAW_ALL:
            notes.append("Of so many leaves only the busiest are drawn, and no branch that none of those rows took.")
        columns = cuts_by_column(binned for tree in range(n_trees) for binned in self._inputs(tree))
        return Explanation(
            title,
            tuple(notes),
            self._draw(drawn_tree),
            tables=(cut_table(columns, is_forest=n_trees > 1),),
            figures={"columns": [column.as_json() for column in columns]},
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        x = self.lens(row[None])
        bins = torch.stack([one_hot[..., 0].argmax(1) for one_hot in self.tree.bins(x, hard=True)], 1)
        leaves = [tuple(leaf) for leaf in bins.tolist()]  # one for each tree
        if len(leaves) > 1:
            return self._one_of_a_forest(x, leaves)
        return self._one_of_a_tree(row, x, leaves[0])

    def _one_of_a_tree(self, row: Tensor, x: Tensor, leaf: Leaf) -> Explanation:
        """Walk through the row's bin of each column to its leaf. `x` is the row encoded."""
        soft_bins = self.tree.bins(x)
        steps = []
        for binned in dividing(self._inputs(0)):
            index = leaf[binned.place]
            membership = float(soft_bins[binned.place][0, index, 0])
            cell = cell_text(binned.column, float(row[binned.number]))
            lines = (f"Its value is {cell}", f"It is {membership:.0%} in this bin")
            figures = {**binned.bins[index].as_json(), "membership": membership}
            steps.append(Card(_condition(binned, leaf), lines, figures=figures))
        steps.append(self.answer_card("The leaf answers", self._leaf_output(0, leaf)))
        note = "The path takes the row's own bin of each column; the served answer also draws on the neighbouring ones."
        return Explanation("", (note,), self._draw(0, leaf), tuple(steps))

    def _one_of_a_forest(self, x: Tensor, leaves: list[Leaf]) -> Explanation:
        """List the trees whose leaves do most for the answer."""
        scores = centred(self.tree.tree_scores(x, hard=True), self.tree.task)[:, 0]  # [trees, outputs]
        if self.target.labels:
            influence = scores[:, int(self.tree(x).argmax())]
            which = "favour the answer most"
        else:
            influence = scores.abs().sum(1)
            which = "are furthest from the mean"
        listed = influence.argsort(descending=True, stable=True)[:_LISTED_TREES].tolist()
        steps = tuple(self._tree_card(tree, leaves[tree]) for tree in listed)
        note = f"{self._how_trees_combine} Listed are the {len(steps)} of {len(leaves)} whose leaves {which}."
        return Explanation("", (note,), steps=steps)

    @property
    def _how_trees_combine(self) -> str:
        if isinstance(self.tree, JointForest):
            return "The trees' scores are added up, so no tree answers alone."
        return "The trees vote." if self.target.labels else "The trees' answers are averaged."

    @cached_property
    def _padded_cuts(self) -> list[list[list[float]]]:
        """The cuts by tree and input, as rising ranks with the padding last."""
        return self.tree.binning.padded_cuts().detach().sort(-1).values.tolist()

    def _inputs(self, tree: int) -> list[BinnedColumn]:
        """Describe each input of a tree in the user's units."""
        encoder = self.model.scaling.encoder
        assert isinstance(encoder, RankEncoder)
        shares = self.figures.get("variance_shares")
        inputs = []
        for place, number in enumerate(self.tree.columns[tree].tolist()):
            cuts = self._padded_cuts[tree][place][: self.tree.binning.n_cuts[place]]
            binned = BinnedColumn(
                place,
                number,
                self.columns[number],
                bins_between(cuts, encoder, self.columns, number),
                importance=shares[number] if shares else None,
                may_be_missing=not self.figures or self.figures["has_missing"][number],
            )
            inputs.append(binned)
        return inputs

    def _draw(self, tree: int, taken: Leaf | None = None) -> Vertex:
        leaf_rows = {tuple(leaf): n_rows for *leaf, n_rows in self.figures.get("leaves", [])}
        return TreeDrawing(self._inputs(tree), partial(self._leaf_card, tree), leaf_rows, taken).root()

    def _tree_card(self, tree: int, leaf: Leaf) -> Card:
        """Say what a leaf of one of a forest's trees answers, and which bins lead to it."""
        inputs = dividing(self._inputs(tree))
        answer = self._leaf_card(tree, leaf)
        lines = tuple(_condition(binned, leaf) for binned in inputs)
        bins = [binned.bins[leaf[binned.place]].as_json() for binned in inputs]
        figures = {"tree": tree, "bins": bins, **answer.figures}
        return Card(f"Tree {tree}: {answer.title}", lines, figures=figures, mix=answer.mix)

    def _leaf_card(self, tree: int, leaf: Leaf) -> Card:
        if isinstance(self.tree, JointForest):
            return self._contribution_card(tree, leaf)
        output = self._leaf_output(tree, leaf)
        figures = {"answer": dict(zip(self.target.output_names, output, strict=True))}
        return Card(", ".join(self.answer(output)), figures=figures, mix=self.mix(output))

    def _contribution_card(self, tree: int, leaf: Leaf) -> Card:
        """Say what a leaf adds to a joint forest's sum: to the class that it favours, or to each target."""
        names = self.target.output_names
        scores = centred(self._leaf_scores(tree, leaf), self.tree.task) / math.sqrt(self.tree.n_trees)
        scaling = self.model.scaling
        adds = dict(zip(names, (scores * scaling.output_unit).tolist(), strict=True))
        shown = [max(adds, key=lambda name: adds[name])] if self.target.labels else names
        title = ", ".join(f"{_signed(adds[name])} to {scaling.on_scale(name)}" for name in shown)
        return Card(title, figures={"adds": adds})

    def _leaf_output(self, tree: int, leaf: Leaf) -> list[float]:
        return self.model.scaling.decode(self._leaf_scores(tree, leaf)).tolist()

    def _leaf_scores(self, tree: int, leaf: Leaf) -> Tensor:
        """Look up a leaf's row of W, whose index is the mixed-radix number of its bins."""
        n_bins = [n + 1 for n in self.tree.binning.n_cuts]
        return self.tree.weight[tree, int(np.ravel_multi_index(leaf, n_bins))].detach()


def _condition(binned: BinnedColumn, leaf: Leaf) -> str:
    return f"{binned.column.name}: {binned.label(leaf[binned.place])}"


def _signed(value: float) -> str:
    sign = "+" if value >= 0 else ""
    return sign + short_number(value, 2)
