"""A refit checked against the new data: the configs of a model, with their shares."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.registry import family_of
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.space import Choice, Space
from treetune.search.job.blueprint import Blueprint
from treetune.search.job.records import TrialRecord
from treetune.search.planning.family_plan import FamilyPlan


@dataclass(frozen=True)
class PlannedPart:
    """One trial of a refit.

    Args:
        family: Whose config it is.
        config: What it trains.
        share: Its weight in the `best` pick.
        structure: The stored one that its learner is to follow, if any.
    """

    family: Family[Any]
    config: TrainingConfig
    share: float
    structure: dict[str, Any] | None

    def is_trained_by(self, record: TrialRecord) -> bool:
        """Say whether that trial has this config."""
        return json.dumps(record.config, sort_keys=True) == json.dumps(asdict(self.config), sort_keys=True)


@dataclass(frozen=True)
class RefitPlan:
    """The trials of a refit, the weightiest first, and whether their `best` is an ensemble."""

    parts: tuple[PlannedPart, ...]
    is_ensemble: bool

    def shares(self, complete: Sequence[TrialRecord]) -> dict[int, float]:
        """Weigh the complete trials as the model weighed their configs, by their numbers."""
        found = {record.number: part.share for record in complete for part in self.parts if part.is_trained_by(record)}
        return {number: share / sum(found.values()) for number, share in found.items()}

    def family_plans(self, problem: Problem, max_params: int | None) -> list[FamilyPlan]:
        """Return a plan for each family, with a space that holds its configs. A form comes before its parent."""
        families = sorted(dict.fromkeys(part.family for part in self.parts), key=lambda family: not family.parent)
        return [FamilyPlan(family, problem, self._space_of(family), max_params) for family in families]

    def _space_of(self, family: Family[Any]) -> Space:
        configs = [asdict(part.config) for part in self.parts if part.family is family]
        names = [name for name in family.parameter_names() if not isinstance(configs[0][name], dict)]
        return {name: Choice(tuple(dict.fromkeys(config[name] for config in configs))) for name in names}


def plan_refit(blueprint: Blueprint, problem: Problem, max_params: int | None) -> RefitPlan:
    """Build the blueprint's configs, or raise an `InputError` if one cannot be trained on the new data."""
    parts = []
    for part in sorted(blueprint.parts, key=lambda part: -part.share):
        family = family_of(part.family, part.config)
        config = family.configure(part.config)
        try:
            family.check(config, problem, max_params)
        except InputError as error:
            raise InputError(f"{blueprint.model} cannot be refitted on this data: {error} Search anew.") from None
        is_followed = blueprint.keeps_structure or not family.can_keep_structure
        parts.append(PlannedPart(family, config, part.share, part.structure if is_followed else None))
    return RefitPlan(tuple(parts), blueprint.is_ensemble)
