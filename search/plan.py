"""A spec checked against the data: what will be searched, and by which metric."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.backbone_config import BACKBONE_FIELDS, FrozenBackbone
from treetune.models.config import TrainingConfig
from treetune.models.family import Family
from treetune.models.metrics import DEFAULT_METRICS, ORACLE_ACCURACY, Metric, get_metric
from treetune.models.registry import FAMILIES, get_family
from treetune.models.space import Choice, Params, Range, Space
from treetune.search.drawing import at_random, draw, nearest
from treetune.search.ranges import narrowed_space
from treetune.search.spec import JobSpec

_FEASIBILITY_DRAWS = 500


@dataclass(frozen=True)
class FamilyPlan:
    family: Family[Any]
    problem: Problem
    space: Space
    max_params: int | None

    def config(self, params: Params) -> TrainingConfig:
        """Raises `InputError` if the family turns it down."""
        config: TrainingConfig = self.family.configure(params)
        self.family.check(config, self.problem, self.max_params)
        return config

    def starters(self) -> list[Params]:
        """The family's starters, moved into the user's ranges, without those that are turned down."""
        moved = [self._moved_into_range(starter) for starter in self.family.starters(self.problem)]
        distinct = [params for place, params in enumerate(moved) if params not in moved[:place]]
        return [params for params in distinct if self.refusal(params) is None]

    def backbones(self) -> set[FrozenBackbone]:
        """Every frozen backbone in the space."""
        names = [name for name in BACKBONE_FIELDS if name in self.space]
        drawn = (
            dict(zip(names, values, strict=True)) for values in product(*(_every_value(self.space[n]) for n in names))
        )
        return {
            backbone for params in drawn if (backbone := self.family.frozen_backbone(self.family.configure(params)))
        }

    def refusal(self, params: Params) -> str | None:
        try:
            self.config(params)
        except InputError as error:
            return str(error)
        return None

    def any_feasible(self, rng: random.Random) -> Params:
        for _ in range(_FEASIBILITY_DRAWS):
            params = draw(self.space, at_random(rng))
            if (refusal := self.refusal(params)) is None:
                return params
        raise InputError(f"No {self.family.name} config can be trained with these settings: {refusal}")

    def _moved_into_range(self, starter: Params) -> Params:
        defaults = vars(self.family.configure({}))

        def sample(name: str, options: Range) -> Any:
            return nearest(options, starter.get(name, defaults.get(name, 0)))

        return draw(self.space, sample)


@dataclass(frozen=True)
class Plan:
    metric: Metric
    families: dict[str, FamilyPlan]
    warnings: tuple[str, ...]


def check_names(spec: JobSpec) -> None:
    """What can be refused before the data is read."""
    if spec.metric:
        get_metric(spec.metric)
    for name in spec.families:
        get_family(name)
    for key in [*spec.set, *spec.space]:
        if "." not in key:
            raise InputError(f"The setting {key!r} names no family. Write FAMILY.PARAM, as in treenet.heads.")
        family = get_family(key.partition(".")[0]).name
        if spec.families and family not in spec.families:
            raise InputError(f"{key} is set, but {family} is not among --families. Add it, or drop the setting.")


def make_plan(spec: JobSpec, problem: Problem) -> Plan:
    check_names(spec)
    metric = get_metric(spec.metric or DEFAULT_METRICS[problem.task])
    if metric.task != problem.task:
        raise InputError(f"The metric {metric.name} is for {metric.task}, and this task is {problem.task}.")
    asked_for = {*spec.families, *(key.partition(".")[0] for key in [*spec.set, *spec.space])}
    plans, refusals = {}, []
    for name, family in FAMILIES.items():
        has_no_oracle = metric.name == ORACLE_ACCURACY and not family.has_heads
        if name not in asked_for and (spec.families or has_no_oracle or not family.suits(problem)):
            continue
        if not family.supports(problem):
            raise InputError(f"{name} cannot do {problem.task} on {problem.input_kind}s. Choose another family.")
        space = narrowed_space(family, problem, _settings_of(name, spec.set), _settings_of(name, spec.space))
        plan = FamilyPlan(family, problem, space, spec.max_params)
        try:
            if not plan.starters():
                plan.any_feasible(random.Random(spec.seed))
            plans[name] = plan
        except InputError as error:
            if name in asked_for:
                raise
            refusals.append(str(error))
    if not plans:
        raise InputError(" ".join(refusals) or f"No family can be searched by {metric.name} on this data.")
    return Plan(metric, plans, tuple(refusals))


def _every_value(options: Range) -> Sequence[Any]:
    return options.options if isinstance(options, Choice) else range(int(options.low), int(options.high) + 1)


def _settings_of(family: str, settings: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{family}."
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
