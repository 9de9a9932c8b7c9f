"""What a user may ask of a prediction beside the answer itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from treetune.inputs.errors import InputError
from treetune.inputs.schema import Schema, TableSchema

_MOST_REASONS = 1000


@dataclass(frozen=True)
class Extras:
    """The arguments of `Predictor.predict_frame` that add or change columns."""

    keep: Sequence[str] = ()
    threshold: float | None = None
    reasons: int = 0
    interval: float | None = None
    unfamiliar: bool = False
    heads: bool = False

    @property
    def kept(self) -> Sequence[str]:
        """The names in `keep`, where one may stand alone."""
        return [self.keep] if isinstance(self.keep, str) else self.keep

    def check(self, schema: Schema, has_intervals: bool, knows_its_images: bool = False) -> None:
        """Raise an `InputError` unless a model of this schema can give all that is asked for."""
        for name in ("keep", "reasons"):
            if getattr(self, name) and not isinstance(schema, TableSchema):
                raise InputError(f"--{name} is about a table's columns, and this model takes images. Leave it out.")
        if self.unfamiliar and not (knows_its_images or isinstance(schema, TableSchema)):
            raise InputError(
                "--unfamiliar is about a table's columns, or about images as a pretrained backbone sees them. "
                "This model has no record of those. Leave it out."
            )
        if not 0 <= self.reasons <= _MOST_REASONS:
            raise InputError(f"--reasons is a count of columns up to {_MOST_REASONS:,}, unlike {self.reasons}.")
        if self.interval is not None and schema.target.labels:
            raise InputError("--interval is for a regression. A classifier's probabilities say how sure it is.")
        if self.interval is not None and not has_intervals:
            raise InputError(
                "This model holds no intervals: it is a single trial, or from an earlier release. "
                "Use one of a job's picks, or train it anew with 'treetune refit'."
            )
