"""A stored model's way back from its scores to the user's units, as plain data. Imports no torch."""

from collections.abc import Iterable
from typing import NamedTuple

import safetensors.numpy

from treetune.models.metrics import Array
from treetune.models.saved import SavedMember


class WayBack(NamedTuple):
    """What a model answers where the plain inverse of its transform would give `plain`. Both are [targets, knots]."""

    plain: Array
    answers: Array


def ways_back(members: Iterable[SavedMember]) -> tuple[WayBack, ...]:
    """Read the way back of each of the members that was trained on a log or quantile scale."""
    curved = (member for member in members if member.config.get("target_scale", "linear") != "linear")
    tensors = (safetensors.numpy.load(member.weights) for member in curved)
    return tuple(WayBack(own["scaling.curve.plain"], own["scaling.curve.answers"]) for own in tensors)
