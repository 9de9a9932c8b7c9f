"""The one error that means "the input is at fault", and helpers to word it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy, and is shown without a traceback."""


class TooLargeError(InputError):
    """More data than can be held at once. A search takes a sample of such a table."""


def listing(items: Sequence[object], limit: int = 12) -> str:
    """Join `items` with commas, and only count those beyond `limit`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """Word the error for a `name` that is not among `known`, with the nearest one that is.

    Args:
        what: The kind of thing that was asked for, such as "column".
        name: What was asked for.
        known: What there is.
    """
    by_folded = {option.casefold(): option for option in known}
    if not by_folded:
        return InputError(f"There is no {what} {name!r}.")
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"There is no {what} {name!r}.{hint} Choose from: {listing([*by_folded.values()], 25)}.")
