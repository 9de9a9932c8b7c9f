"""A sweep checked against the data: one config for each value, which differ in nothing else."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.registry import get_family
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.space import Choice, Params, Space
from treetune.search.job.spec import JobSpec
from treetune.search.job.sweep import Sweep, Value
from treetune.search.planning.family_plan import FamilyPlan, given_parameters, plan_family
from treetune.search.planning.pick_plans import parameters_of_forms_alone
from treetune.search.planning.ranges import PRESET, conditions_of, members_of, typed_value


@dataclass(frozen=True)
class SweepPlan:
    """The configs that a sweep compares.

    Args:
        parameter: What varies, as FAMILY.PARAM.
        values: In the order given, each of its parameter's type.
        configs: One for each value.
        settings: The other parameters, which all the configs share.
        family_plan: The family, with a space that holds just these configs.
        warnings: What the user should know of the design.
    """

    parameter: str
    values: tuple[Value, ...]
    configs: tuple[TrainingConfig, ...]
    settings: Params
    family_plan: FamilyPlan
    warnings: tuple[str, ...]


def check_sweep(sweep: Sweep, spec: JobSpec) -> None:
    """Refuse the settings that clash with a sweep, as far as can be seen before the data is read."""
    family = get_family(sweep.family)
    swept = f"--sweep {sweep.parameter}"
    if spec.only_pick:
        raise InputError(f"--{spec.only_pick} and --sweep would each take the whole budget. Drop one of them.")
    if set(spec.families) - {family.name}:
        raise InputError(f"{swept} trains {family.name} alone, and --families names another. Drop --families.")
    if spec.sampler == "random":
        raise InputError(f"{swept} draws no configs, so --sampler has no use. Drop it.")
    if sweep.parameter in spec.set or sweep.parameter in spec.space:
        raise InputError(f"{sweep.parameter} is swept, so it cannot also be set or given a range. Drop that setting.")
    for key in spec.space:
        raise InputError(f"{swept} holds all else fixed, and {key} has a range. Pin it with --set, or drop it.")
    for key in spec.set:
        if key.partition(".")[0] != family.name:
            raise InputError(f"{key} is set, but {swept} trains {family.name} alone. Drop the setting.")
    if sweep.own_name == PRESET:
        raise InputError(f"{sweep.parameter} sets several parameters, and a sweep varies one. Run a job for each.")
    for name in parameters_of_forms_alone(family) & {sweep.own_name, *given_parameters(family, spec)}:
        raise InputError(
            f"{family.name}.{name} is a setting of a pick that a sweep does not make. "
            "Give it with --set, in a job without --sweep."
        )
    if spec.trials is not None and spec.trials < len(sweep.values):
        raise InputError(
            f"{swept} needs a trial for each of its {len(sweep.values)} values, and --trials is {spec.trials}. "
            "Raise it, or drop it."
        )


def plan_sweep(sweep: Sweep, spec: JobSpec, problem: Problem) -> SweepPlan:
    """Find the first base config in which the parameter takes effect, and which the family takes with every value.

    Raises:
        InputError: A value is at fault, or there is no such config.
    """
    family = get_family(sweep.family)
    if not family.supports(problem):
        raise InputError(f"{family.name} cannot do {problem.task} on {problem.input_kind}s. Sweep another family.")
    if problem.is_constrained and not family.keeps_monotone:
        raise InputError(f"{family.name} cannot guarantee --monotone. Drop it, or sweep another family.")
    planner = _Planner(sweep, spec, family, problem)
    refusals = []
    for settings in planner.bases():
        try:
            return planner.plan(settings)
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]


class _Planner:
    """Moves a family's starters to where a parameter takes effect, and tries the values on them."""

    def __init__(self, sweep: Sweep, spec: JobSpec, family: Family[Any], problem: Problem) -> None:
        self._sweep = sweep
        self._spec = spec
        self._family = family
        self._problem = problem
        self._defaults = vars(family.configure({}))
        # As with --set, one column's own setting overrules that of all columns.
        pinned = given_parameters(family, spec)
        self._members = [name for name in members_of(family, problem, sweep.own_name) if name not in pinned]
        if not self._members:
            raise InputError(f"{sweep.parameter} is swept, and is also set for every column. Drop those settings.")
        self._values = self._typed_values()
        self._conditions = conditions_of(family, problem, self._members[0])
        pins = spec.set | self._pins_beyond_the_space()
        self._plans = [
            plan_family(family, spec.model_copy(update={"set": pins | {sweep.parameter: value}}), problem)
            for value in sorted(self._values, reverse=True)  # the largest mostly asks the most of the others
        ]

    def bases(self) -> Iterator[Params]:
        """Yield candidates for the other settings, best first: each starter as one of the values would move it."""
        starters = self._family.starters(self._problem) or [{}]
        for starter in sorted(starters, key=lambda starter: bool(self._unmet(starter))):
            moved = [plan.moved_into_range(starter) for plan in self._plans]
            needed_by_any = {name: value for params in moved for name, value in params.items()}
            for params in moved:
                yield {name: value for name, value in (needed_by_any | params).items() if name not in self._members}

    def plan(self, settings: Params) -> SweepPlan:
        """Give each value these settings, or raise an `InputError` that says why they will not do."""
        parameter = self._sweep.parameter
        for parent, needed in self._unmet(settings).items():
            raise InputError(
                f"{parameter} takes effect only where {self._family.name}.{parent} is {' or '.join(map(str, needed))}, "
                f"and the other settings make that {self._value_in(settings, parent)}. Change them."
            )
        space: Space = {name: Choice((value,)) for name, value in settings.items()}
        space |= dict.fromkeys(self._members, Choice(self._values))
        family_plan = FamilyPlan(self._family, self._problem, space, self._spec.max_params)
        configs = []
        for value in self._values:
            try:
                configs.append(family_plan.config(settings | dict.fromkeys(self._members, value)))
            except InputError as error:
                raise InputError(
                    f"{parameter}={value} cannot be trained: {error} Drop that value, or change the rest with --set."
                ) from None
        return SweepPlan(parameter, self._values, tuple(configs), settings, family_plan, self._warnings())

    def _typed_values(self) -> tuple[Value, ...]:
        parameter = self._sweep.parameter
        values: list[Value] = []
        for given in self._sweep.values:
            value = typed_value(self._family, self._problem, self._members[0], given)
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"{parameter} cannot be {given!r}: it should be a finite number.")
            if value in values:
                raise InputError(f"--sweep has {parameter}={value} twice. Give each value once; --trials repeats them.")
            values.append(value)
        return tuple(values)

    def _pins_beyond_the_space(self) -> Params:
        """Meet the conditions that the family's own ranges rule out for this data, if the user left them open."""
        family = self._family
        space = family.space(self._problem)
        preset = family.presets.get(str(self._spec.set.get(f"{family.name}.{PRESET}")), {})
        given = {*given_parameters(family, self._spec), *preset}
        pins = {}
        for parent, needed in self._conditions.items():
            choice = space[parent]
            if parent not in given and isinstance(choice, Choice) and not {*needed} & {*choice.options}:
                pins[f"{family.name}.{parent}"] = needed[0]
        return pins

    def _unmet(self, params: Params) -> Mapping[str, tuple[Any, ...]]:
        conditions = self._conditions.items()
        return {parent: needed for parent, needed in conditions if self._value_in(params, parent) not in needed}

    def _value_in(self, params: Params, name: str) -> Any:
        return params.get(name, self._defaults[name])

    def _warnings(self) -> tuple[str, ...]:
        n_trials = self._spec.trials or 0
        n_spare = n_trials % len(self._values)
        if not n_spare:
            return ()
        return (f"Every value gets the same seeds, so the sweep runs {n_trials - n_spare} of the {n_trials} trials.",)
