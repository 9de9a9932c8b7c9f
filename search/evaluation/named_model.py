"""A saved model together with what the user called it, and its job if that still exists."""

from dataclasses import dataclass

from treetune.models.saved import SavedModel
from treetune.search.storage.job import Job


@dataclass(frozen=True)
class NamedModel:
    """A model to evaluate, refit or promote.

    Args:
        name: What messages call it.
        saved: The model.
        job: The job that made it, which has its training rows.
    """

    name: str
    saved: SavedModel
    job: Job | None = None
