"""A spec checked against the data: what will be searched, and by which metric."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.metrics import DEFAULT_METRICS, ORACLE_ACCURACY, Metric, get_metric
from treetune.models.registry import FAMILIES, get_family
from treetune.models.settings.backbone import BACKBONE_FIELDS, FrozenBackbone
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.space import Choice, Params, Range, Space
from treetune.search.job.spec import JobSpec
from treetune.search.planning.drawing import at_random, draw, nearest
from treetune.search.planning.limits import Limits
from treetune.search.planning.ranges import PRESET, narrowed_space, parameter_names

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

    def require_feasible(self, seed: int) -> None:
        if not self.starters():
            self.any_feasible(random.Random(seed))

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
    readable: FamilyPlan | None = None
    """What yields the `readable` pick. It is searched beside `families` unless it is one of them."""
    limits: Limits = field(default_factory=Limits)
    is_random: bool = False
    is_timed: bool = False
    """Whether the clock alone ends the search."""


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
    manner = Limits.of(spec), spec.sampler == "random", spec.trials is None
    if spec.readable:
        whole = _only_readable(spec, problem, metric)
        return Plan(metric, {whole.family.name: whole}, (), whole, *manner)
    plans, refusals, readable = {}, [], None
    for name, family in FAMILIES.items():
        has_no_oracle = metric.name == ORACLE_ACCURACY and not family.has_heads
        if name not in asked_for and (spec.families or has_no_oracle or not family.suits(problem)):
            continue
        if not family.supports(problem):
            raise InputError(f"{name} cannot do {problem.task} on {problem.input_kind}s. Choose another family.")
        plan = _family_plan(family, spec, problem, _readable_names(family))
        own_readable = None if readable else _readable_beside(plan, spec)
        readable = readable or own_readable
        try:
            plan.require_feasible(spec.seed)
            plans[name] = plan
        except InputError as error:
            if own_readable:  # it is far smaller
                plans[name] = own_readable
            elif name in asked_for:
                raise
            else:
                refusals.append(str(error))
    if not plans:
        raise InputError(" ".join(refusals) or f"No family can be searched by {metric.name} on this data.")
    if readable and readable not in plans.values() and spec.trials is not None and spec.trials <= len(plans):
        _refuse_readable_settings(plans[readable.family.name].family, spec, f"--trials {spec.trials} leaves it no room")
        readable = None
    return Plan(metric, plans, tuple(refusals), readable, *manner)


def _family_plan(family: Family[Any], spec: JobSpec, problem: Problem, left_out: Collection[str]) -> FamilyPlan:
    pins, ranges = (
        {name: value for name, value in _settings_of(family.name, given).items() if name not in left_out}
        for given in (spec.set, spec.space)
    )
    return FamilyPlan(family, problem, narrowed_space(family, problem, pins, ranges), spec.max_params)


def _readable_names(family: Family[Any]) -> set[str]:
    """The parameters that only the family's readable form has."""
    return {*parameter_names(family.readable)} - {*parameter_names(family)} if family.readable else set()


def _given_names(family: Family[Any], spec: JobSpec) -> list[str]:
    return [*_settings_of(family.name, spec.set), *_settings_of(family.name, spec.space)]


def _readable_beside(plan: FamilyPlan, spec: JobSpec) -> FamilyPlan | None:
    """The plan of the family's readable form, if the data and the user's settings leave it room."""
    family, form = plan.family, plan.family.readable
    if form is None:
        return None
    given = _given_names(family, spec)
    ruled_out = [n for n, value in form.implies.items() if n in given and value not in _every_value(plan.space[n])]
    if not form.supports(plan.problem):
        obstacle = f"it cannot be made for {plan.problem.input_kind}s"
    elif conflict := next((name for name in given if name == PRESET or name in ruled_out), None):
        obstacle = f"{family.name}.{conflict} rules it out"
    else:
        if math.isinf(spec.seconds):  # no clock will keep it short
            brief = {f"{form.name}.{name}": value for name, value in form.in_brief.items() if name not in given}
            spec = spec.model_copy(update={"set": brief | spec.set})
        readable = _family_plan(form, spec, plan.problem, {*given} - {*parameter_names(form)})
        try:
            readable.require_feasible(spec.seed)
            return readable
        except InputError:
            if _readable_names(family) & {*given}:
                raise
            return None
    _refuse_readable_settings(family, spec, obstacle)
    return None


def _refuse_readable_settings(family: Family[Any], spec: JobSpec, obstacle: str) -> None:
    if given := sorted(_readable_names(family) & {*_given_names(family, spec)}):
        raise InputError(
            f"{family.name}.{given[0]} is a setting of the readable tree, but {obstacle}. Drop one of them."
        )


def _only_readable(spec: JobSpec, problem: Problem, metric: Metric) -> FamilyPlan:
    forms = {name: family.readable for name, family in FAMILIES.items() if family.readable}
    form = next((form for name, form in forms.items() if not spec.families or name in spec.families), None)
    if form is None:
        raise InputError(f"--readable needs {listing([*forms])} among --families. Add it, or drop --families.")
    if not form.supports(problem):
        raise InputError(f"--readable makes rules about a table's columns, and not {problem.input_kind}s. Drop it.")
    if metric.name == ORACLE_ACCURACY:
        raise InputError(f"--readable makes a tree with one answer, which has no {metric.name}. Choose another metric.")
    known = [f"{form.name}.{name}" for name in parameter_names(form)]
    for key, value in [*spec.set.items(), *spec.space.items()]:
        if key not in known and (key, value) not in [(f"{form.name}.{n}", v) for n, v in form.implies.items()]:
            raise unknown_name("setting for --readable called", key, known)
    plan = _family_plan(form, spec, problem, form.implies)
    plan.require_feasible(spec.seed)
    return plan


def _every_value(options: Range) -> Sequence[Any]:
    return options.options if isinstance(options, Choice) else range(int(options.low), int(options.high) + 1)


def _settings_of(family: str, settings: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{family}."
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
