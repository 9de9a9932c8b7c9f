"""The card in the user's column names, units and labels, as JSON. `wording` lays the same objects out as text.

docs/scorecard.md lists the objects and their fields.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from treetune.inputs.columns import Column
from treetune.inputs.targets import Target
from treetune.models.base.notation import number_text, plus_origin, quoted
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.models.scorecard.whole_points import WholePoints

Json = dict[str, Any]


def named_card(card: Scorecard, columns: Sequence[Column], target: Target) -> Json:
    """Return the card as `explain --json` gives it. `columns` are those of the input matrix."""
    names = list(target.output_names)
    kind = "scores" if target.labels else "targets"
    if len(card.base) < len(names):
        kind = "log_odds"
        names = names[1:]
    terms = [_term(number, term, columns) for number, term in enumerate(card.terms, start=1)]
    return {"kind": kind, "outputs": names, "base": list(card.base), "terms": terms}


def named_whole_points(whole: WholePoints, columns: Sequence[Column], target: Target) -> Json:
    """Return a card of whole points as `named_card` would, with its `scale`."""
    scale = whole.scale
    favoured = target.output_names[whole.favoured]
    named_scale = {
        "base_score": scale.base_score,
        "points_to_double": scale.points_to_double,
        "base_odds": scale.base_odds,
        "favours": favoured,
        "against": target.output_names[1 - whole.favoured],
        "largest_gap": whole.largest_gap,
        "typical_gap": whole.typical_gap,
        "largest_probability_gap": whole.largest_probability_gap,
        "probabilities": [{"score": score, "probability": scale.probability(score)} for score in whole.score_steps()],
    }
    named = named_card(whole.card, columns, target)
    return {**named, "kind": "whole_points", "outputs": [favoured], "scale": named_scale}


def label_parts(one_bin: Json) -> list[str]:
    """Put a bin into words, in pieces between which a line may break. Joined by spaces they are its `label`."""
    values = [quoted(value) for value in one_bin["values"]]
    alternatives = [_range_text(one_bin["numbers"])] if one_bin["numbers"] else values[-1:]
    if one_bin["other_values"]:
        alternatives.append("any other value")
    if one_bin["missing"]:
        alternatives.append("missing")
    alternatives += [f"code {quoted(code)}" for code in one_bin["codes"]]
    return [*(f"{value}," for value in values[:-1]), " or ".join(alternatives) or "nothing"]


def _term(number: int, term: Term, columns: Sequence[Column]) -> Json:
    places = product(*map(range, term.shape))
    cells = [
        {"bins": list(bins), "points": list(points), "rows": n_rows}
        for bins, points, n_rows in zip(places, term.points, term.support, strict=True)
    ]
    return {"term": number, "axes": [_axis(axis, columns[axis.column]) for axis in term.axes], "cells": cells}


def _axis(axis: Axis, column: Column) -> Json:
    # A cut is compared in float32, so the shortest number that is the same in float32 stands for it.
    cuts = [plus_origin(float(str(np.float32(cut))), column) for cut in axis.cuts]
    edges = [None, *cuts, None]
    code_bins = axis.code_bins or [axis.missing_bin] * len(column.codes)
    bins = []
    for index in range(axis.n_bins):
        holds_numbers = not column.levels and index < axis.n_value_bins
        group = axis.groups[index] if index < len(axis.groups) else ()
        one_bin = {
            "numbers": {"above": edges[index], "at_most": edges[index + 1]} if holds_numbers else None,
            "values": [column.levels[code] for code in sorted(group)],
            "other_values": bool(column.levels) and index == axis.other_bin,
            "missing": index == axis.missing_bin,
            "codes": [code for code, code_bin in zip(column.codes, code_bins, strict=True) if code_bin == index],
        }
        bins.append({"label": " ".join(label_parts(one_bin)), **one_bin})
    return {"column": column.name, "bins": bins}


def _range_text(numbers: Json) -> str:
    bounds = {"over": numbers["above"], "up to": numbers["at_most"]}
    written = [f"{words} {number_text(bound)}" for words, bound in bounds.items() if bound is not None]
    return " ".join(written) or "any number"
