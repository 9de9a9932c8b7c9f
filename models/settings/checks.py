"""Checks of a config's values, whose messages begin with the field's name."""

from treetune.inputs.errors import InputError


def require_positive(config: object, *names: str) -> None:
    """Raise an `InputError` unless each of the named fields is positive and finite."""
    for name in names:
        if not 0 < getattr(config, name) < float("inf"):
            raise InputError(f"{name} must be positive, not {getattr(config, name)}.")


def require_within(config: object, low: float, high: float, *names: str) -> None:
    """Raise an `InputError` unless each of the named fields is from `low` to `high`, both included."""
    for name in names:
        if not low <= getattr(config, name) <= high:
            raise InputError(f"{name} must be from {low} to {high}, not {getattr(config, name)}.")
