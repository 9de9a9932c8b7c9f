"""The way from a trained model to its family's explainer."""

from dataclasses import asdict
from typing import Any

from treetune.inputs.problem import Problem
from treetune.models.base.exact import ExactExplainer
from treetune.models.base.explainer import Explainer
from treetune.models.model import Model
from treetune.models.registry import family_of


def explainer_type_of(model: Model, problem: Problem) -> type[Explainer[Any]] | None:
    """Return the class that explains `model`, or None if its family has none."""
    family = family_of(model.family, asdict(model.config))
    return family.learner(model.config, problem).explainer


def exact_explainer_type_of(model: Model, problem: Problem) -> type[ExactExplainer[Any]] | None:
    """Return the class that explains `model` if what it prints is the model, and otherwise None."""
    found = explainer_type_of(model, problem)
    return found if found is not None and issubclass(found, ExactExplainer) else None


def used_columns(model: Model, problem: Problem) -> list[int]:
    """List the columns on which the model's answer may depend. A column stands for that of its codes too."""
    exact = exact_explainer_type_of(model, problem)
    used = range(len(problem.features)) if exact is None else exact.used_columns(model)
    return sorted({column - problem.features[column].holds_codes for column in used})
