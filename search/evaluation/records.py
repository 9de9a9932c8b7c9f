"""What an evaluation found. The fields are the keys of `treetune evaluate --json`."""

from typing import Any

from pydantic import BaseModel

from treetune.inputs.profiles.drift import Drift


class Difference(BaseModel):
    """A model's figure less that of the model it is compared with, on the same rows."""

    value: float
    interval: tuple[float, float]
    """At 95%."""
    is_noise: bool
    """Whether the interval holds 0."""

    @staticmethod
    def within(value: float, low: float, high: float) -> "Difference":
        """Make one from its value and its interval's ends."""
        return Difference(value=value, interval=(low, high), is_noise=low <= 0 <= high)

    def __str__(self) -> str:
        return f"{self.value:+.3g} ({self.interval[0]:+.3g} to {self.interval[1]:+.3g})"


class ModelScores(BaseModel):
    """How one model did."""

    model: str
    error: float
    interval: tuple[float, float]
    """Of `error`, at 95%."""
    scores: dict[str, float]
    """By every metric of its task."""
    threshold: float | None = None
    difference: Difference | None = None
    """Of its error from the first model's."""
    differences: dict[str, Difference] = {}
    """Of each of its scores from the first model's."""
    training_rows: int | None = None
    """How many of the rows its job also had. None if that job is gone."""
    drift: list[Drift] = []


class Slice(BaseModel):
    """The rows that have one value, or one range, in a column."""

    column: str
    value: str
    rows: int
    errors: list[float]
    """One for each model."""
    differences: list[Difference]
    """Of each later model's error from the first's."""


class EvaluationSummary(BaseModel):
    """Some models' scores on the same labelled rows."""

    metric: str
    rows: int
    positive: str | None = None
    models: list[ModelScores]
    slices: list[Slice] = []
    warnings: list[str] = []

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return self.model_dump(mode="json")
