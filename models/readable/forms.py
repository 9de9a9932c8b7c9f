"""The forms that a readable tree can take, and the rule by which one tree is preferred to another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from treetune.models.readable.config import MOST_SEARCHED_PENALTY, ReadableConfig

if TYPE_CHECKING:
    from treetune.models.metrics import Array

_CART_LEAF_ROWS = (5, 20)
_MOST_ERROR_GIVEN_UP = 0.02  # on few rows or with outliers, a standard error is wide enough to hide a real loss
_NEGLIGIBLE_ERROR = 0.001  # trees that answer nearly alike can differ by many standard errors
_OBLIQUE_STANDARD_ERRORS = 2
LEAST_OBLIQUE_GAIN = 0.01
"""The share of the error that weighted sums must save."""


@dataclass(frozen=True)
class Form:
    """A kind of tree, and the way in which it is grown.

    Args:
        splits: The richest kind of split that it may have.
        leaves: The richest kind of leaf.
        cart_leaf_rows: If positive, it is CART's own tree with at least so many rows in a leaf.
        taught: Whether it also learns from rows that a teacher has labelled.
    """

    splits: Literal["plain", "and", "oblique"]
    leaves: Literal["constant", "linear"]
    cart_leaf_rows: int = 0
    taught: bool = False

    @property
    def is_classic(self) -> bool:
        """Whether its splits are plain and its leaves constant."""
        return self.splits == "plain" and self.leaves == "constant"


def allowed_forms(config: ReadableConfig) -> list[Form]:
    """List the forms that the config leaves open."""
    leaves = [kind for kind in ("constant", "linear") if config.leaves in (kind, "auto")]
    splits = [kind for kind in ("plain", "oblique", "and") if config.splits in (kind, "auto")]
    if config.split_features == 1:
        splits = ["plain"]
    forms = [Form(split, leaf) for split in splits for leaf in leaves]  # type: ignore[arg-type]
    # CART pays no price, so it would undo a penalty that a user has raised to get a small tree.
    if forms[0].is_classic and config.penalty <= MOST_SEARCHED_PENALTY:
        leaf_rows = sorted({max(rows, config.min_leaf_rows) for rows in _CART_LEAF_ROWS})
        forms += [Form("plain", "constant", cart_leaf_rows=rows) for rows in leaf_rows]
    return forms


@dataclass(frozen=True)
class Contender:
    """One of several trees that were scored on the same rows.

    Args:
        error: On those rows.
        size: How much there is to read.
        is_oblique: Whether its splits may be weighted sums.
        row_losses: Returns the loss of each row.
    """

    error: float
    size: float
    is_oblique: bool
    row_losses: Callable[[], "Array"]


def choose_simplest(contenders: Sequence[Contender]) -> int:
    """Return the index of the smallest tree within a standard error of the best.

    Oblique trees take part only if they are clearly better than every other.
    """
    ranked = sorted(contenders, key=lambda contender: contender.error)
    upright = next((contender for contender in ranked if not contender.is_oblique), None)
    if upright is not None:
        ranked = [each for each in ranked if not each.is_oblique or _clearly_pays(each, upright)]
    best = ranked[0]
    near = [each for each in ranked if each.error <= best.error + _MOST_ERROR_GIVEN_UP * abs(best.error)]
    near.sort(key=lambda contender: (contender.is_oblique, contender.size))
    return contenders.index(next(each for each in near if _ties(each, best)))


def is_behind(losses: "Array", other_losses: "Array", n_standard_errors: float) -> bool:
    """Say whether the mean of `losses` exceeds that of the same rows' `other_losses` by so many standard errors.

    It is the error of the paired differences. That of one tree's loss mostly tells how much the rows differ, which is
    the same for both trees and would make nearly all of them ties.
    """
    differences = losses - other_losses
    return bool(differences.mean() > n_standard_errors * differences.std() / math.sqrt(len(differences)))


def _ties(contender: Contender, best: Contender) -> bool:
    if contender.error <= best.error + _NEGLIGIBLE_ERROR * abs(best.error):
        return True
    return not is_behind(contender.row_losses(), best.row_losses(), 1)


def _clearly_pays(oblique: Contender, upright: Contender) -> bool:
    if oblique.error >= upright.error - LEAST_OBLIQUE_GAIN * abs(upright.error):
        return False
    return is_behind(upright.row_losses(), oblique.row_losses(), _OBLIQUE_STANDARD_ERRORS)
