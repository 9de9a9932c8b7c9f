"""Drawing one set of parameters from a space, by any sampler."""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from treetune.models.settings.space import Choice, Int, Params, Range, Space

Sampler = Callable[[str, Range], Any]

_CHANGED_SHARE = 0.3
_STEP = 0.2  # of a range


def draw(space: Space, sample: Sampler) -> Params:
    drawn: Params = {}
    for name, options in space.items():
        if any(drawn.get(parent) not in values for parent, values in options.when.items()):
            continue
        if isinstance(options, Int) and options.at_most is not None and options.low < options.high:
            limit = drawn[options.at_most] if isinstance(options.at_most, str) else options.at_most(drawn)
            options = replace(options, high=max(options.low, min(options.high, limit)))
        drawn[name] = sample(name, options)
    return drawn


def nearest(options: Range, wanted: Any) -> Any:
    """The value in range that is closest to `wanted`."""
    if not isinstance(options, Choice):
        return min(max(wanted, options.low), options.high)
    if isinstance(wanted, str) or wanted in options.options:
        return wanted if wanted in options.options else options.options[0]
    return min(options.options, key=lambda option: abs(option - wanted))


def at_random(rng: random.Random) -> Sampler:
    def sample(name: str, options: Range) -> Any:
        if isinstance(options, Choice):
            return rng.choice(options.options)
        if options.log:
            value = math.exp(rng.uniform(math.log(options.low), math.log(options.high)))
        else:
            value = rng.uniform(options.low, options.high)
        return nearest(options, round(value) if isinstance(options, Int) else value)

    return sample


def near(origin: Params, rng: random.Random) -> Sampler:
    """Keeps most of `origin`. A number that changes takes a small step, and an option becomes any other."""
    anywhere = at_random(rng)

    def sample(name: str, options: Range) -> Any:
        if name in origin and rng.random() > _CHANGED_SHARE:
            return nearest(options, origin[name])
        if name not in origin or isinstance(options, Choice):
            return anywhere(name, options)
        step, low, high = rng.gauss(0, _STEP), options.low, options.high
        value = origin[name] * (high / low) ** step if options.log else origin[name] + (high - low) * step
        return nearest(options, round(value) if isinstance(options, Int) else value)

    return sample
