"""The finished scorecard as plain data. The module that predicts and the tables that people read are made from it.

Columns and categories are given by their indices, and numbers are as the input matrix holds them. The names of the
fields are the keys of a stored model's JSON.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

Points = tuple[float, ...]
"""One number for each score: the second of two classes' log-odds, each of more classes' score, or each target."""


@dataclass(frozen=True)
class Axis:
    """The bins of one column in one term. Every possible cell falls into exactly one.

    The bins of values come first. Those that only gaps and declared codes fall into follow them.

    Args:
        column: Its index in the input matrix.
        missing_bin: Where an empty cell falls. It is a bin of values if training had no empty cell.
        cuts: For numbers, in rising order. Bin i holds the values above cut i - 1 and up to cut i, in float32.
        groups: For categories: the codes in each bin of values.
        other_bin: For categories: where one falls that no group lists, as a new one.
        code_bins: Where each declared code falls, in the order of the levels of the next column, which holds them.
    """

    column: int
    missing_bin: int
    cuts: tuple[float, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    other_bin: int = 0
    code_bins: tuple[int, ...] = ()

    @property
    def n_value_bins(self) -> int:
        """The number of ranges or of groups."""
        return len(self.groups) or len(self.cuts) + 1

    @property
    def n_bins(self) -> int:
        """The number of all bins."""
        return 1 + max(self.n_value_bins - 1, self.missing_bin, *self.code_bins)


@dataclass(frozen=True)
class Term:
    """One hard DNDT: points for each bin of one column, or for each combination of two columns' bins.

    Args:
        axes: One or two.
        points: For each leaf. With two axes, the second one's bin changes fastest.
        support: How many training rows reach each leaf.
    """

    axes: tuple[Axis, ...]
    points: tuple[Points, ...]
    support: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Each axis's number of bins."""
        return tuple(axis.n_bins for axis in self.axes)

    @property
    def n_leaves(self) -> int:
        """The number of bins, or of their combinations."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Scorecard:
    """A row's scores are `base` plus the points of the leaf that it reaches in each term."""

    base: Points
    terms: tuple[Term, ...]

    @property
    def n_cells(self) -> int:
        """How many points are printed, those of `base` included."""
        return len(self.base) * (1 + sum(term.n_leaves for term in self.terms))


def scorecard_to_json(card: Scorecard) -> dict[str, Any]:
    """Return what `dataclasses.asdict` would, without its deep copy of every point."""
    terms = tuple({**vars(term), "axes": tuple(map(asdict, term.axes))} for term in card.terms)
    return {"base": card.base, "terms": terms}


def scorecard_from_json(fields: dict[str, Any]) -> Scorecard:
    """Rebuild the card that `scorecard_to_json` turned into `fields`."""
    return Scorecard(tuple(fields["base"]), tuple(map(_term, fields["terms"])))


def _term(fields: dict[str, Any]) -> Term:
    return Term(tuple(map(_axis, fields["axes"])), tuple(map(tuple, fields["points"])), tuple(fields["support"]))


def _axis(fields: dict[str, Any]) -> Axis:
    return Axis(
        column=fields["column"],
        missing_bin=fields["missing_bin"],
        cuts=tuple(fields["cuts"]),
        groups=tuple(map(tuple, fields["groups"])),
        other_bin=fields["other_bin"],
        code_bins=tuple(fields["code_bins"]),
    )
