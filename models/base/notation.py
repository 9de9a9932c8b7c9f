"""How a model that is printed exactly writes names, values and numbers, so that a program can read them back."""

import json
from decimal import Decimal

from treetune.inputs.columns import Column

_KEYWORDS = {"and", "else", "if", "in", "is", "missing", "not"}


def name_text(name: str) -> str:
    """Write a name bare if it is one plain word, and otherwise between backticks with JSON's escapes."""
    if name.isidentifier() and name.isprintable() and name not in _KEYWORDS:
        return name
    escaped = quoted(name)[1:-1].replace('\\"', '"').replace("`", "\\u0060")
    return f"`{escaped}`"


def quoted(text: str) -> str:
    """Write a JSON string that cannot steer a terminal."""
    string = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in string)


def number_text(value: float) -> str:
    """Write a number without trailing zeros, and with an exponent only if it is very small or very large."""
    if value and not 1e-6 <= abs(value) < 1e15:
        return repr(value)
    return format(Decimal(repr(value + 0.0)).normalize(), "f")  # adding zero turns -0.0 into 0.0


def plus_origin(number: float, column: Column) -> float:
    """Add back what was taken from a column whose values crowd together. In decimals, so that no digits appear."""
    return float(Decimal(repr(number)) + Decimal(repr(column.origin)))
