"""Search ranges as plain data, so that job files can narrow them and any sampler can draw from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Params = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class _Conditional:
    when: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """Searched only if each of these earlier parameters took one of the given values."""


@dataclass(frozen=True)
class Int(_Conditional):
    """The whole numbers from `low` to `high`, both included. With `log`, they are drawn on a logarithmic scale."""

    low: int
    high: int
    log: bool = False
    at_most: str | Callable[[Params], int] | None = None
    """An earlier parameter, or a function of the earlier ones, that lowers `high` (never below `low`)."""


@dataclass(frozen=True)
class Float(_Conditional):
    """The numbers from `low` to `high`. With `log`, they are drawn on a logarithmic scale."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Choice(_Conditional):
    """A few values in no order."""

    options: tuple[Any, ...]


Range = Int | Float | Choice
Space = dict[str, Range]
"""Config fields in the order of drawing. "field.key" is one entry of a field that is a dictionary."""
