"""What an explanation is about: a saved model's members, and perhaps one row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema
from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.answers.effects import Effects
from treetune.models.base.explainer import Lens, answer_words
from treetune.models.base.point_scale import PointScale
from treetune.models.metrics import Array
from treetune.models.model import Model


@dataclass(frozen=True)
class Member:
    """One of a saved model's members.

    Args:
        model: The trained model.
        share: Its weight in the answer.
        lens: All that lies between a row and its tree's input.
        figures: What was measured of it on held-out rows.
    """

    model: Model
    share: float
    lens: Lens
    figures: Mapping[str, Any]


@dataclass(frozen=True)
class Reasons:
    """What one row's columns add to its answer.

    Args:
        x: The row, encoded.
        cells: Each input's cell, as it was typed.
        outputs: The classes or targets that are followed.
        effects: Those of that one row.
        has_profile: Whether the model knows its training data, to compare the row with.
    """

    x: Array
    cells: Sequence[str]
    outputs: Sequence[int]
    effects: Effects
    has_profile: bool


@dataclass(frozen=True)
class Row:
    """The row or image whose answer is explained.

    Args:
        x: As the dataset holds it: [columns], or [H, W, C].
        outputs: Each member's probabilities or values for it, [members, outputs].
        reasons: For a row of a table.
    """

    x: Array
    outputs: Array
    reasons: Reasons | None = None


@dataclass(frozen=True)
class Subject:
    """The model that is explained: one member, or an ensemble of several."""

    schema: Schema
    problem: Problem
    members: Sequence[Member]
    provenance: Mapping[str, Any] | None = None
    """As the saved model holds it."""
    scale: PointScale | None = None
    """The scale on which the user wants whole points."""
    decision: Decision = LIKELIEST

    def trials(self) -> list[list[int]]:
        """Group the members' numbers by their settings. Those of a group were trained on different folds."""
        groups = defaultdict(list)
        for number, member in enumerate(self.members):
            groups[member.model.family, repr(member.model.config)].append(number)
        return list(groups.values())

    def predict(self, x: Array) -> Array:
        """Return the whole model's probabilities or values for a table's encoded rows."""
        return np.asarray(sum(member.share * member.model.predict(x) for member in self.members))

    def answer_text(self, output: Sequence[float]) -> str:
        """Put probabilities or values in a few words."""
        return ", ".join(answer_words(self.schema.target, output))

    def answer_json(self, output: Sequence[float]) -> dict[str, float]:
        """Return probabilities or values by the name of their class or target."""
        return dict(zip(self.problem.outputs, output, strict=True))
