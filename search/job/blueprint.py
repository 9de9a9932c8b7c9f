"""The architecture of a model, which a refit trains on new data."""

from typing import Any

from pydantic import BaseModel, Field


class Part(BaseModel):
    """The members of a model that have the same settings."""

    family: str
    """As users name it."""
    config: dict[str, Any]
    share: float
    """Their weight in the answer, together."""
    structure: dict[str, Any]
    """That of the first of them."""


class Blueprint(BaseModel):
    """All that a refit takes over from a model, but for the settings of its job."""

    model: str
    """What the user called it."""
    parts: list[Part]
    is_ensemble: bool
    keeps_structure: bool
    """Whether a tree's splits or a card's cuts stay, and only their values are fitted."""
    data_schema: dict[str, Any]
    backbones: dict[str, bytes] = Field(default={}, exclude=True, repr=False)
    """Frozen weights by key, until the job has its own copy. They are not stored with its record."""
