"""The rule by which a classifier's probabilities become its label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import InputError
from treetune.inputs.monotone import positive_class
from treetune.inputs.targets import Target

THRESHOLD_TIE = 1e-12
"""A probability this close to the threshold has reached it, as a leaf's 20% has 0.2 whatever the rounding."""


@dataclass(frozen=True)
class Decision:
    """A threshold for two classes, or weights for more. With neither, the label is the likeliest class.

    Args:
        threshold: The least probability at which the positive class is the label.
        positive: That class's index.
        class_weights: The label is the class whose probability times its weight is the highest.
        chosen_for: The metric that the rule was chosen for, or nothing if the user gave it.
        cost_ratio: How many false alarms a missed positive costs, if it was chosen for that.
    """

    threshold: float | None = None
    positive: int = 1
    class_weights: tuple[float, ...] = ()
    chosen_for: str = ""
    cost_ratio: float | None = None

    @classmethod
    def at(cls, threshold: float, target: Target) -> Self:
        """Return the rule for a threshold that the user gave, or raise an `InputError` if it cannot be one."""
        if len(target.labels) != 2:
            found = f"has {len(target.labels)} classes" if target.labels else "is a regression"
            raise InputError(f"--threshold is for two classes, and this model {found}. Leave it out.")
        if not 0 <= threshold <= 1:
            raise InputError(f"--threshold is a probability from 0 to 1, such as 0.2, unlike {threshold:g}.")
        return cls(threshold, positive_class(target))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Rebuild what `dataclasses.asdict` turned into `fields`."""
        return cls(**{**fields, "class_weights": tuple(fields.get("class_weights", ()))})

    @property
    def is_likeliest(self) -> bool:
        """Whether the label is simply the likeliest class."""
        return self.threshold is None and not self.class_weights

    def votes(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        """Return [N, classes] in which each row's label has the highest figure."""
        if self.threshold is None:
            return probabilities * np.array(self.class_weights) if self.class_weights else probabilities
        is_positive = probabilities[:, self.positive] >= self.threshold - THRESHOLD_TIE
        return np.asarray(is_positive[:, None] == (np.arange(2) == self.positive), dtype=np.float32)

    def labels(self, probabilities: NDArray[Any]) -> NDArray[np.intp]:
        """Return each row's label, as its index."""
        return np.asarray(self.votes(probabilities).argmax(axis=1))

    def as_json(self, target: Target) -> dict[str, Any]:
        """Return the rule for programs, with the classes by their labels."""
        if self.threshold is None:
            return {"class_weights": dict(zip(target.output_names, self.class_weights, strict=False))}
        return {"positive": target.labels[self.positive], "threshold": self.threshold}

    def sentence(self, classes: Sequence[str]) -> str:
        """Put the rule in words, given the classes' names as they are to be shown. The likeliest class needs none."""
        if self.is_likeliest:
            return ""
        if self.threshold is None:
            pairs = zip(classes, self.class_weights, strict=True)
            weights = ", ".join(f"{name} {weight:g}" for name, weight in pairs)
            rule = f"The label is the class whose probability times its weight is the highest: {weights}."
        else:
            rule = f"The label is {classes[self.positive]} where its probability is at least {self.threshold:.12g}."
        if self.cost_ratio is not None:
            return f"{rule} That costs least if a miss costs {self.cost_ratio:g} false alarms."
        return f"{rule} That was chosen for {self.chosen_for}." if self.chosen_for else rule


LIKELIEST = Decision()
