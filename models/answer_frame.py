"""A model's answers as the table that `treetune predict` writes."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.errors import InputError
from treetune.inputs.targets import Target
from treetune.models import outputs as names
from treetune.models.answers.decision import Decision
from treetune.models.answers.effects import Effects

Columns = dict[str, Any]


def class_labels(target: Target) -> NDArray[Any]:
    """Return the labels in the order of the probabilities, each of its own type."""
    are_text = bool(target.labels) and isinstance(target.labels[0], str)
    return np.array(target.labels, dtype=object if are_text else None)


def answers_from(target: Target, outputs: NDArray[np.float64], decision: Decision) -> NDArray[Any]:
    """Turn outputs [N, outputs] into labels [N], values [N] or values [N, targets]. A row of NaN gets no label."""
    if not target.labels:
        return target.decode(outputs)[:, 0] if outputs.shape[1] == 1 else target.decode(outputs)
    labels: NDArray[Any] = class_labels(target)[decision.labels(outputs)]
    unanswered = np.isnan(outputs[:, 0])
    if unanswered.any():
        labels = labels.astype(object)
        labels[unanswered] = None
    return labels


def prediction_columns(target: Target, outputs: NDArray[np.float64], decision: Decision) -> Columns:
    """Make the columns of the answer itself, and those of the probabilities."""
    answers = _named(names.prediction_columns(target), answers_from(target, outputs, decision))
    return answers | dict(zip(names.probability_columns(target), outputs.T, strict=False))


def head_columns(target: Target, heads: NDArray[np.float64], decision: Decision) -> Columns:
    """Make a column of each head's own answer, given their outputs [N, heads, outputs]."""
    columns: Columns = {}
    for head in range(heads.shape[1]):
        columns |= _named(names.head_columns(target, head), answers_from(target, heads[:, head], decision))
    return columns


def interval_columns(target: Target, lower: NDArray[np.float64], upper: NDArray[np.float64]) -> Columns:
    """Make the columns of the intervals' ends, given as [N, targets]."""
    columns = _named(names.for_each_target("lower", target), target.decode(lower))
    return columns | _named(names.for_each_target("upper", target), target.decode(upper))


def reason_columns(target: Target, inputs: Sequence[str], effects: Effects, n_reasons: int) -> Columns:
    """Make the columns of each row's largest effects, and of what else adds up to its answer.

    A column without any effect is no reason, so a row may have empty ones at the end.
    """
    ranking = effects.ranking()
    ranked = np.take_along_axis(effects.by_column, ranking, axis=2)
    input_names = np.array([*inputs, ""], dtype=object)
    columns: Columns = {}
    for rank in range(n_reasons):
        effect = ranked[..., rank] if rank < len(inputs) else np.zeros(effects.base.shape)
        reasons = input_names[np.where(effect != 0, ranking[..., min(rank, len(inputs) - 1)], -1)]
        columns |= _named(names.for_each_target(f"reason_{rank + 1}", target), reasons)
        columns |= _named(names.for_each_target(f"reason_{rank + 1}_effect", target), target.decode(effect))
    columns |= _named(
        names.for_each_target("other_effects", target), target.decode(ranked[..., n_reasons:].sum(axis=2))
    )
    columns |= _named(names.for_each_target("base", target), target.decode(effects.base))
    return columns if effects.leaves is None else columns | {names.LEAF: effects.leaves}


def unfamiliar_column(inputs: Sequence[str], found: NDArray[np.bool_]) -> Columns:
    """Make the column that names each row's unfamiliar cells, given their mask [N, inputs]."""
    listed = np.full(len(found), "", dtype=object)
    for row in np.flatnonzero(found.any(axis=1)):
        listed[row] = "; ".join(compress(inputs, found[row]))
    return {names.UNFAMILIAR: listed}


def join_columns(kept: Columns, answers: Columns, index: pd.Index) -> pd.DataFrame:
    """Make the table, with the user's own columns first."""
    for name in kept.keys() & answers.keys():
        raise InputError(f"The answers have a column named {name!r} too. Leave it out of --keep, or rename it.")
    return pd.DataFrame(kept | answers, index=index)


def _named(column_names: Sequence[str], values: NDArray[Any]) -> Columns:
    return dict(zip(column_names, values.reshape(len(values), len(column_names)).T, strict=True))
