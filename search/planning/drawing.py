"""Drawing one set of parameters from a space."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from treetune.models.settings.space import Choice, Int, Params, Range, Space

ChooseValue = Callable[[str, Range], Any]
"""Given a parameter's name and its range, returns its value."""

_CHANGED_SHARE = 0.3
_STEP = 0.2  # of a range


def draw(space: Space, choose: ChooseValue) -> Params:
    """Choose a value for each parameter in turn, skipping those that the earlier values make irrelevant."""
    drawn: Params = {}
    for name, options in space.items():
        if any(drawn.get(parent) not in values for parent, values in options.when.items()):
            continue
        if isinstance(options, Int) and options.at_most is not None and options.low < options.high:
            limit = drawn[options.at_most] if isinstance(options.at_most, str) else options.at_most(drawn)
            options = replace(options, high=max(options.low, min(options.high, limit)))
        drawn[name] = choose(name, options)
    return drawn


def every_value(options: Range) -> Sequence[Any]:
    """List the values of a choice, or of a range of whole numbers."""
    return options.options if isinstance(options, Choice) else range(int(options.low), int(options.high) + 1)


def nearest(options: Range, wanted: Any) -> Any:
    """Return the value in range that is closest to `wanted`."""
    if not isinstance(options, Choice):
        return min(max(wanted, options.low), options.high)
    if wanted in options.options:
        return wanted
    if isinstance(wanted, str):
        return options.options[0]
    return min(options.options, key=lambda option: abs(option - wanted))


def at_random(rng: random.Random) -> ChooseValue:
    """Return a way to choose values evenly, on a log scale where the range has one."""

    def choose(name: str, options: Range) -> Any:
        if isinstance(options, Choice):
            return rng.choice(options.options)
        if options.log:
            value = math.exp(rng.uniform(math.log(options.low), math.log(options.high)))
        else:
            value = rng.uniform(options.low, options.high)
        return nearest(options, round(value) if isinstance(options, Int) else value)

    return choose


def near(origin: Params, rng: random.Random) -> ChooseValue:
    """Return a way to choose values that keeps most of `origin`.

    A number that changes takes a small step, and an option becomes any other.
    """
    anywhere = at_random(rng)

    def choose(name: str, options: Range) -> Any:
        if name in origin and rng.random() > _CHANGED_SHARE:
            return nearest(options, origin[name])
        if name not in origin or isinstance(options, Choice):
            return anywhere(name, options)
        step = rng.gauss(0, _STEP)
        if options.log:
            value = origin[name] * (options.high / options.low) ** step
        else:
            value = origin[name] + (options.high - options.low) * step
        return nearest(options, round(value) if isinstance(options, Int) else value)

    return choose
