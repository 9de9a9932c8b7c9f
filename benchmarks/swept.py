"""Comparing a parameter's values with `treetune search --sweep`, and loading the models that it trained."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import scratch_home, search

import treetune
from treetune.models.predictor import Predictor


@dataclass(frozen=True)
class Swept:
    """One value's entry in the result's `sweep`, and its model of each seed."""

    entry: dict[str, Any]
    models: list[Predictor]


def sweep(
    data: Path, parameter: str, values: Iterable[object], pins: dict[str, Any], *arguments: object, seeds: int = 1
) -> dict[Any, Swept]:
    """Train each value on one holdout and with no deadline, and return what came of it, by value.

    Args:
        data: A table or images.
        parameter: As FAMILY.PARAM.
        values: Two or more.
        pins: The family's other parameters. One for the swept parameter is left out.
        *arguments: Further flags.
        seeds: How many models each value gets.
    """
    family, _, name = parameter.partition(".")
    texts = list(map(str, values))
    flags = [f"--set={family}.{other}={value}" for other, value in pins.items() if other != name]
    flags += [f"--sweep={parameter}={','.join(texts)}", f"--trials={seeds * len(texts)}", "--folds=1"]
    with scratch_home():
        result = search(data, *flags, *arguments)
        swept = {}
        for entry in result["sweep"]:
            if entry["failed"]:
                raise SystemExit(f"{parameter}={entry['value']} failed: {entry['reason']}")
            swept[entry["value"]] = Swept(entry, [treetune.load(f"{result['job']}:{n}") for n in entry["trials"]])
    return swept
