"""How far each column of new data has moved from the training data."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.columns import Column
from treetune.inputs.profiles.profile import FIRST_CATEGORY_BIN, GAP_BIN, Marginal, Profile
from treetune.inputs.profiles.unfamiliar import find_unfamiliar, first_features
from treetune.inputs.schema import TableSchema

Verdict = Literal["stable", "shifted", "moved far"]

_SHIFTED = 0.1
_MOVED_FAR = 0.25
_OWN_CATEGORIES = 12
_CHANCE = 1e-3


@dataclass(frozen=True)
class Drift:
    """One column's change.

    Args:
        column: Its name.
        psi: The population stability index, over its bins and its gaps.
        verdict: By the usual bounds of 0.1 and 0.25. A change that chance could give on so few rows is `stable`.
        missing: The share of its cells that are gaps.
        missing_in_training: The same in training.
        unfamiliar: The share that are new categories, or outside training's range.
    """

    column: str
    psi: float
    verdict: Verdict
    missing: float
    missing_in_training: float
    unfamiliar: float


def drift_of(schema: TableSchema, profile: Profile, x: NDArray[Any]) -> list[Drift]:
    """Compare each input of encoded rows with training, the most changed first. A text goes by its length."""
    if not profile:
        return []
    unfamiliar = find_unfamiliar(schema, profile, x).mean(axis=0).tolist()
    drifts = [
        _drift(column, profile[place], x[:, place], share)
        for column, place, share in zip(schema.inputs, first_features(schema), unfamiliar, strict=True)
    ]
    return sorted(drifts, key=lambda drift: -drift.psi)


def _drift(column: Column, marginal: Marginal, values: NDArray[np.float32], unfamiliar: float) -> Drift:
    from scipy.special import chdtri

    counts = np.array([marginal.counts, marginal.count(values)], dtype=np.float64)
    missing_in_training, missing = (counts[:, GAP_BIN] / counts.sum(axis=1)).tolist()
    if not marginal.quantiles:
        counts = _with_rare_categories_pooled(counts)
    counts = counts[:, counts.any(axis=0)]
    n_rows = counts.sum(axis=1, keepdims=True)
    # One more row on each side, spread as both are together, keeps an empty bin's logarithm finite.
    then, now = (counts + counts.sum(axis=0) / n_rows.sum()) / (n_rows + 1)
    psi = float((now - then) @ np.log(now / then))
    by_chance = float(chdtri(max(len(now) - 1, 1), _CHANCE) * (1 / n_rows).sum())
    verdict: Verdict = "stable" if psi < max(_SHIFTED, by_chance) else "shifted" if psi < _MOVED_FAR else "moved far"
    return Drift(column.name, psi, verdict, missing, missing_in_training, unfamiliar)


def _with_rare_categories_pooled(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the gaps and the commonest categories a bin each, and put all others with the new ones."""
    commonest = FIRST_CATEGORY_BIN + np.argsort(-counts[0, FIRST_CATEGORY_BIN:], kind="stable")[:_OWN_CATEGORIES]
    own = counts[:, [GAP_BIN, *commonest]]
    return np.column_stack([own, counts.sum(axis=1) - own.sum(axis=1)])
