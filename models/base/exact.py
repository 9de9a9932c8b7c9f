"""The explainers of hard models, whose printed form is the model and can be checked leaf by leaf."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, cast

from treetune.inputs.schema import TableSchema
from treetune.models.base.explainer import Explainer, TreeT
from treetune.models.base.held_out import check_of
from treetune.models.base.notation import quoted
from treetune.models.explanation import Check
from treetune.models.metrics import Array
from treetune.models.model import Model


class ExactExplainer(Explainer[TreeT]):
    """The account of a model that is one hard tree, or a sum of them.

    Its `figures` may hold `held_out`, the totals by leaf, and `recurrence`, which is what the method of that name
    returned, with the number of `folds`.
    """

    @staticmethod
    @abstractmethod
    def used_columns(model: Model) -> Iterable[int]:
        """Give the index of every column on which the model's answer depends."""

    @staticmethod
    @abstractmethod
    def leaves_reached(model: Model, x: Array) -> Array:
        """Return each row's leaf in each tree, as an index among all the model's leaves. [N, columns] -> [N, trees]"""

    @staticmethod
    @abstractmethod
    def recurrence(model: Model, folds: Sequence[Model], x: Array) -> dict[str, Any]:
        """Count, as JSON, how many of the folds' models have each split or term of `model`. `x` is some rows."""

    def notes_on_gaps(self) -> list[str]:
        """Say how to read the values that the user gave as `--missing`, if there are any."""
        missing = cast(TableSchema, self.schema).missing
        return [self._gaps_sentence(", ".join(map(quoted, missing)))] if missing else []

    def _gaps_sentence(self, gaps: str) -> str:
        return f"A column `NAME (code)` holds the code that stood in NAME. In NAME itself, these are missing: {gaps}."

    def check(self, leaf: int, output: int) -> Check | None:
        """Return what the held-out rows of a leaf showed of one class or target, or None if none were measured."""
        totals = self.figures.get("held_out")
        return check_of(totals["leaves"], self.target, leaf, output) if totals else None
