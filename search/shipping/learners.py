"""The way from a saved model to the learner whose hooks write it in other forms."""

from typing import TYPE_CHECKING, Any

from treetune.models.registry import family_of
from treetune.models.saved import SavedModel

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner


def sole_learner(saved: SavedModel) -> "Learner[Any] | None":
    """Return the learner of the model's one member, or None for an ensemble."""
    if len(saved.members) > 1:
        return None
    member = saved.members[0]
    family = family_of(member.family, member.config)
    return family.learner(family.configure(member.config), saved.problem)
