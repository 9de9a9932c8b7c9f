"""The way from a trained model to its family's explainer."""

from dataclasses import asdict
from typing import Any

from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer
from treetune.models.model import Model
from treetune.models.registry import family_of


def explainer_type_of(model: Model, problem: Problem) -> type[Explainer[Any]] | None:
    """Return the class that explains `model`, or None if its family has none."""
    family = family_of(model.family, asdict(model.config))
    return family.learner(model.config, problem).explainer
