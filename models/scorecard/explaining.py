"""The scorecard's explanation, which is the card itself."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from treetune.models.base.exact import ExactExplainer
from treetune.models.base.explainer import cell_in_row, encoded_chunks
from treetune.models.base.notation import number_text, quoted
from treetune.models.base.point_scale import PointScale
from treetune.models.explanation import (
    Binning,
    Card,
    Cell,
    Check,
    Entry,
    Explanation,
    Figure,
    PointsSheet,
    PointsTable,
    Table,
    counted,
)
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.scorecard.card import Scorecard, Term
from treetune.models.scorecard.forest import ScorecardForest
from treetune.models.scorecard.naming import Json, named_card, named_whole_points
from treetune.models.scorecard.whole_points import WholePoints, whole_points
from treetune.models.scorecard.wording import PointsWriter, card_lines, points_writer, reading_notes, total_names

_EXACTNESS = "This card is the model: adding up its points gives its answers exactly."
_MOST_SHOWN_OUTPUTS = 5
_LONGEST_ROW_LABEL = 60


class ScorecardExplainer(ExactExplainer[ScorecardForest]):
    """Shows the card, or the points that one row gets from it."""

    _whole_points: WholePoints | None = None

    @staticmethod
    def used_columns(model: Model) -> Iterable[int]:
        return [axis.column for term in _card_of(model).terms for axis in term.axes]

    @staticmethod
    def leaves_reached(model: Model, x: Array) -> Array:
        forest = cast(ScorecardForest, model.tree)
        within_terms = torch.cat([forest.leaves_of(chunk) for chunk in encoded_chunks(model, x)]).numpy()
        return np.asarray(within_terms + _first_leaves(forest.card))

    @staticmethod
    def recurrence(model: Model, folds: Sequence[Model], x: Array) -> dict[str, Any]:
        of_folds = [set(map(_columns_of, _card_of(fold).terms)) for fold in folds]
        return {"terms": [sum(_columns_of(term) in terms for terms in of_folds) for term in _card_of(model).terms]}

    def use_scale(self, scale: PointScale) -> None:
        self._whole_points = whole_points(self.tree.card, self.target, scale)

    def whole(self) -> Explanation:
        card = self.tree.card
        base = [(name, Figure(self._write(self._card["base"][at], at))) for at, name in enumerate(self._totals)]
        terms = tuple(map(self._points_table, self._card["terms"]))
        tables = [self._scale_table()] if self._whole_points else []
        if terms:
            tables.append(self._terms_table())
        return Explanation(
            f"A scorecard of {counted(len(card.terms), 'term')} and {counted(card.n_cells, 'cell')}",
            self._notes,
            tables=tuple(tables),
            rules=tuple(card_lines(self._card)),
            figures={"terms": len(card.terms), "cells": card.n_cells, "card": self._card_with_evidence()},
            sheet=PointsSheet(Table("Base", ("Sum", "Starts from"), tuple(base)), terms),
            is_exact=True,
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        leaves = self.tree.leaves_of(row[None])[0].tolist()
        terms = [
            self._reached(term, named, leaf, row.tolist())
            for term, named, leaf in zip(self.tree.card.terms, self._card["terms"], leaves, strict=True)
        ]
        base = self._card["base"]
        total = [math.fsum(points) for points in zip(base, *(term["points"] for term in terms), strict=True)]
        points = {"outputs": self._card["outputs"], "base": base, "terms": terms, "total": total}
        shown = list(range(len(total)))
        if self.target.labels and len(total) > _MOST_SHOWN_OUTPUTS:
            shown = sorted(shown, key=lambda output: -total[output])[:_MOST_SHOWN_OUTPUTS]
        return Explanation(
            "",
            self._notes,
            steps=(self._total_card(total, shown),),
            tables=(self._row_table(points, shown),),
            figures={"points": points},
            is_exact=True,
        )

    def _gaps_sentence(self, gaps: str) -> str:
        return f"Unless a term lists it as a code, each of these counts as missing: {gaps}."

    @cached_property
    def _card(self) -> Json:
        if self._whole_points:
            return named_whole_points(self._whole_points, self.columns, self.target)
        return named_card(self.tree.card, self.columns, self.target)

    @cached_property
    def _write(self) -> PointsWriter:
        return points_writer(self._card)

    @cached_property
    def _totals(self) -> list[str]:
        return total_names(self._card)

    @property
    def _notes(self) -> tuple[str, ...]:
        notes = reading_notes(self._card)
        return tuple(notes) if self._whole_points else (_EXACTNESS, *notes)

    @cached_property
    def _checks(self) -> list[list[list[Check | None]]]:
        """By term, cell and output. On a scale they are of the class that a score guards against, as lenders expect."""
        outputs = [self.target.output_names.index(name) for name in self._card["outputs"]]
        if self._whole_points:
            outputs = [1 - self._whole_points.favoured]
        card = self.tree.card
        return [
            [[self.check(first + leaf, output) for output in outputs] for leaf in range(term.n_leaves)]
            for term, first in zip(card.terms, _first_leaves(card).tolist(), strict=True)
        ]

    def _recurrence_of(self, term: Json) -> Json | None:
        counts = self.figures.get("recurrence")
        return {"folds": counts["folds"], "same_columns": counts["terms"][term["term"] - 1]} if counts else None

    def _card_with_evidence(self) -> Json:
        terms = []
        for term, checks in zip(self._card["terms"], self._checks, strict=True):
            cells = [
                {**cell, "held_out": [check.as_json() for check in of_cell if check]}
                for cell, of_cell in zip(term["cells"], checks, strict=True)
            ]
            terms.append({**term, "cells": cells, "recurrence": self._recurrence_of(term)})
        return {**self._card, "terms": terms}

    def _points_table(self, term: Json) -> PointsTable:
        cells = list(zip(term["cells"], self._checks[term["term"] - 1], strict=True))
        entries = {
            name: tuple(
                Entry(cell["points"][output], self._write(cell["points"][output], output), cell["rows"], checks[output])
                for cell, checks in cells
            )
            for output, name in enumerate(self._card["outputs"])
        }
        counts = self._recurrence_of(term)
        recurrence = f"In the cards of {counts['same_columns']} of {counted(counts['folds'], 'fold')}" if counts else ""
        title = f"Term {term['term']}: {_term_name(term)}"
        return PointsTable(title, tuple(map(_binning, term["axes"])), entries, recurrence)

    def _terms_table(self) -> Table:
        header = ["Term", "Columns", "Bins"]
        has_one_output = len(self._totals) == 1
        if has_one_output:
            header += ["Least points", "Most points"]
        note = ""
        if self.figures.get("recurrence"):
            header.append("Folds")
            note = (
                "Folds counts the cross-validation's cards that have a term of the same columns. Each was fitted "
                "without its fold's rows. A term that few of them have may be chance, or stand in for a like one."
            )
        rows = []
        for term in self._card["terms"]:
            shape = " x ".join(str(len(axis["bins"])) for axis in term["axes"])
            cells: list[Cell] = [term["term"], _term_name(term), Figure(shape)]
            if has_one_output:
                points = [cell["points"][0] for cell in term["cells"]]
                cells += [Figure(self._write(min(points), 0)), Figure(self._write(max(points), 0))]
            counts = self._recurrence_of(term)
            if counts:
                cells.append(Figure(f"{counts['same_columns']} of {counts['folds']}"))
            rows.append(tuple(cells))
        return Table("Terms", tuple(header), tuple(rows), note)

    def _scale_table(self) -> Table:
        scale = self._card["scale"]
        header = ("Score", *(f"Probability of {quoted(scale[side])}" for side in ("favours", "against")))
        rows = [
            (Figure(step["score"]), Figure(f"{step['probability']:.2%}"), Figure(f"{1 - step['probability']:.2%}"))
            for step in scale["probabilities"]
        ]
        return Table("From score to probability", header, tuple(rows))

    def _reached(self, term: Term, named: Json, leaf: int, row: Sequence[float]) -> Json:
        """Return a row's cells in one term, the bins that they fall into, and the points that these give."""
        cell = named["cells"][leaf]
        return {
            "term": named["term"],
            "columns": [axis["column"] for axis in named["axes"]],
            "values": [cell_in_row(self.columns, row, axis.column) for axis in term.axes],
            "bins": cell["bins"],
            "labels": [axis["bins"][at]["label"] for axis, at in zip(named["axes"], cell["bins"], strict=True)],
            "points": cell["points"],
        }

    def _total_card(self, total: Sequence[float], shown: Sequence[int]) -> Card:
        lines = [f"{self._totals[output]} = {self._write(total[output], output).lstrip('+')}" for output in shown]
        floors = self.model.scaling.floor.tolist()
        lines += [f"so {self._totals[output]} is answered as 0" for output in shown if total[output] < floors[output]]
        if self._whole_points:
            probability = self._whole_points.scale.probability(total[0])
            lines.append(f"that score stands for a probability of {probability:.2%}")
        return Card("The base and the points below add up", tuple(lines), figures={"total": list(total)})

    def _row_table(self, points: Json, shown: Sequence[int]) -> Table:
        def written(values: Sequence[float]) -> list[Cell]:
            return [Figure(self._write(values[output], output)) for output in shown]

        rows = [(None, "Base", None, *written(points["base"]))]
        for term in points["terms"]:
            cells = [f"{name} is {value}" for name, value in zip(term["columns"], term["values"], strict=True)]
            labels = [
                label if len(label) <= _LONGEST_ROW_LABEL else f"{label[:_LONGEST_ROW_LABEL]}… (bin {at + 1})"
                for label, at in zip(term["labels"], term["bins"], strict=True)
            ]
            rows.append((term["term"], "; ".join(cells), "; ".join(labels), *written(term["points"])))
        rows.append((None, "Total", None, *written(points["total"])))
        outputs = points["outputs"]
        names = ["Points"] if len(outputs) == 1 else [outputs[output] for output in shown]
        note = (
            f"The {len(shown)} likeliest of {len(outputs)} classes. `--json` has all." if outputs[len(shown) :] else ""
        )
        return Table("The row's points", ("Term", "The row", "Bin", *names), tuple(rows), note)


def _card_of(model: Model) -> Scorecard:
    return cast(ScorecardForest, model.tree).card


def _columns_of(term: Term) -> frozenset[int]:
    return frozenset(axis.column for axis in term.axes)


def _first_leaves(card: Scorecard) -> Array:
    """Return the index of each term's first leaf among all the card's leaves."""
    return np.cumsum([0, *(term.n_leaves for term in card.terms)])[:-1]


def _term_name(term: Json) -> str:
    return " by ".join(axis["column"] for axis in term["axes"])


def _binning(axis: Json) -> Binning:
    cuts = [one_bin["numbers"]["at_most"] for one_bin in axis["bins"] if one_bin["numbers"]][:-1]
    return Binning(axis["column"], tuple(one_bin["label"] for one_bin in axis["bins"]), tuple(map(number_text, cuts)))
