"""How a setting is declared, and the ways in which users may spell its value."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_NAMED_MARKS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": ".", "dot": "."}

Group = Literal["job", "file"]


@dataclass(frozen=True)
class Setting:
    """All that is said of a field of `JobSpec` beyond its type.

    Its flag, its argument of `treetune.run` and of the estimators, and its line in the manual are made from this.

    Args:
        meaning: A sentence or two of plain text.
        metavar: What stands for the flag's value in the help. A switch has none.
        default: What happens without it, in words.
        manual: The page, or the page and heading, that says more.
        flag: The flag, where it is not the setting's name with dashes.
        has_flag: False for a value too deep to type on a command line.
        repeats: Whether the flag is given once for each value.
        split: For a repeated flag whose values are KEY=VALUE: parts one as `str.partition` does.
        refuses_two_values: Whether a KEY that is given two values is an error or, without `split`, a flag that is
            given twice. Its field then gets a list, to refuse. Otherwise the last one holds.
        group: "file" for how to read a table, which the commands that only read one also take.
        for_estimators: Whether it is a parameter of the scikit-learn estimators.
        for_refit: Whether a refit takes it. That has the others from its model, or no use for them.
    """

    meaning: str
    metavar: str = ""
    default: str = ""
    manual: str = ""
    flag: str = ""
    has_flag: bool = True
    repeats: bool = False
    split: Callable[[str], tuple[str, str, str]] | None = None
    refuses_two_values: bool = False
    group: Group = "job"
    for_estimators: bool = False
    for_refit: bool = False

    @property
    def is_switch(self) -> bool:
        """Whether its flag takes no value."""
        return self.has_flag and not self.metavar

    @property
    def help(self) -> str:
        """Its meaning and its default."""
        return f"{self.meaning} Default: {self.default}." if self.default else self.meaning

    def flag_for(self, name: str) -> str:
        """Return the flag of the setting called `name`."""
        return self.flag or f"--{name.replace('_', '-')}"


def split_pin(text: str) -> tuple[str, str, str]:
    """Part FAMILY.PARAM=VALUE, where the value may hold "=", or FAMILY.PARAM.COLUMN=VALUE, where the column may."""
    names_a_column = text.partition("=")[0].count(".") > 1
    return text.rpartition("=") if names_a_column else text.partition("=")


def split_column_and_kind(text: str) -> tuple[str, str, str]:
    """Part COL=KIND or COL=DIRECTION, where the column's name may hold "="."""
    return text.rpartition("=")


def duration_as_seconds(value: object) -> object:
    """Read text such as "1h30m"."""
    if not isinstance(value, str):
        return value
    text = value.replace(" ", "").lower()
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[smhd])+", text):
        raise ValueError("write a duration such as 60s, 10m or 1h30m")
    return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in re.findall(r"([\d.]+)([smhd]?)", text))


def one_as_list(value: object) -> object:
    """Let a single value stand for a list of one."""
    return [value] if isinstance(value, str | int | float) else value


def commas_as_list(value: object) -> object:
    """Let "a, b" stand for a list."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def flatten_by_family(settings: object) -> object:
    """Turn {"ant": {"width": 64}} into {"ant.width": 64}."""
    if not isinstance(settings, Mapping):
        return settings
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in str(key):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[key] = value
    return flat


def name_as_mark(value: object) -> object:
    """Let a word such as "tab" stand for the character."""
    return _NAMED_MARKS.get(value.lower(), value) if isinstance(value, str) else value


def label_as_text(value: object) -> object:
    """Let a label of any type, such as the True that YAML reads for "yes", stand for its text."""
    return None if value is None else str(value)


def path_as_text(value: object) -> object:
    """Let a `Path` stand for its text."""
    return str(value) if isinstance(value, Path) else value
