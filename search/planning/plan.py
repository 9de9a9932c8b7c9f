"""A spec checked against the data: what will be searched, and by which metric."""

from dataclasses import dataclass, field
from typing import Any

from treetune.inputs.errors import InputError, listing
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.metrics import ORACLE_ACCURACY, Metric
from treetune.models.registry import family_picks, forms_of, get_family, public_families
from treetune.search.job.spec import JobSpec
from treetune.search.planning.family_plan import FamilyPlan, given_parameters, plan_family
from treetune.search.planning.judging import check_metric, metric_for
from treetune.search.planning.limits import Limits
from treetune.search.planning.pick_plans import (
    parameters_of_forms_alone,
    plan_only_pick,
    plan_picks_beside,
    refuse_own_settings,
)
from treetune.search.planning.refit_plan import RefitPlan, plan_refit
from treetune.search.planning.sweep_plan import SweepPlan, check_sweep, plan_sweep

_TRIALS_FOR_A_SOUND_START = 10  # with fewer, it would take the place of a stronger starter


@dataclass(frozen=True)
class Plan:
    """What a job searches.

    Args:
        metric: What trials are judged by.
        families: The families that share the budget, by public name.
        pick_plans: The families that yield a pick of their own, by that pick's name. Each gets a few trials beside
            `families`, unless it is one of them.
        warnings: Why a family that suits the data is left out.
        limits: What every pick must stay within.
        sweep: The configs that take the place of a search, if the job is a sweep.
        refit: Likewise, if it is a refit.
        is_random: Whether configs are drawn evenly.
        is_timed: Whether the clock alone ends the search.
        not_monotone: The families that are left out, but for their forms, since they cannot keep a column monotone.
        starts_soundly: Whether the families' cheap and sound configs come before the starters.
    """

    metric: Metric
    families: dict[str, FamilyPlan]
    pick_plans: dict[str, FamilyPlan]
    warnings: tuple[str, ...]
    limits: Limits
    sweep: SweepPlan | None = field(default=None, kw_only=True)
    refit: RefitPlan | None = field(default=None, kw_only=True)
    is_random: bool
    is_timed: bool
    not_monotone: tuple[str, ...] = ()
    starts_soundly: bool = False

    @property
    def is_raced(self) -> bool:
        """Whether trials run a heat first. Only a guided search of a table against the clock gains by that."""
        is_table = all(plan.problem.input_kind == "table" for plan in self.families.values())
        return is_table and self.is_timed and not self.is_random and not self.limits.one_model

    @property
    def side_plans(self) -> list[FamilyPlan]:
        """The plans that are searched for their own pick alone."""
        return [plan for plan in self.pick_plans.values() if plan not in self.families.values()]

    @property
    def all_plans(self) -> list[FamilyPlan]:
        """Every plan that gets trials."""
        return [*self.families.values(), *self.side_plans]


def check_names(spec: JobSpec) -> None:
    """Refuse the unknown metrics and families that can be seen before the data is read."""
    check_metric(spec.metric, spec.cost_ratio)
    for name in spec.families:
        get_family(name)
    for key in [*spec.set, *spec.space]:
        if "." not in key:
            raise InputError(f"The setting {key!r} names no family. Write FAMILY.PARAM, as in treenet.heads.")
        family = get_family(key.partition(".")[0]).name
        if spec.families and family not in spec.families:
            raise InputError(f"{key} is set, but {family} is not among --families. Add it, or drop the setting.")
    if spec.sweep:
        check_sweep(spec.sweep, spec)


def make_plan(spec: JobSpec, problem: Problem) -> Plan:
    """Work out the families, spaces and metric that `spec` means for `problem`.

    Raises:
        InputError: The settings contradict each other or the data.
    """
    check_names(spec)
    metric = metric_for(spec.metric, spec.cost_ratio, problem)
    metric.require_defined(problem.outputs, problem.target_shapes)
    if spec.blueprint:
        refit = plan_refit(spec.blueprint, problem, spec.max_params)
        plans = refit.family_plans(problem, spec.max_params)
        families = {own.family.public_name: own for own in plans}
        picks = {own.family.pick.name: own for own in plans if own.family.pick}
        return Plan(metric, families, picks, (), Limits.of(spec), is_random=False, is_timed=False, refit=refit)
    planner = _Planner(spec, problem, metric)
    if spec.sweep:
        sweep = plan_sweep(spec.sweep, spec, problem)
        families = {spec.sweep.family: sweep.family_plan}
        return Plan(metric, families, {}, sweep.warnings, Limits.of(spec), is_random=False, is_timed=False, sweep=sweep)
    if spec.only_pick:
        planner.add_only_pick(spec.only_pick)
    else:
        planner.add_families()
    return Plan(
        metric,
        planner.families,
        planner.pick_plans,
        tuple(planner.refusals),
        Limits.of(spec),
        is_random=spec.sampler == "random",
        is_timed=spec.trials is None,
        not_monotone=tuple(planner.not_monotone),
        starts_soundly=spec.sampler != "random" and (spec.trials is None or spec.trials >= _TRIALS_FOR_A_SOUND_START),
    )


class _Planner:
    """Gathers the plans of a job's families, and the reasons for leaving some out."""

    def __init__(self, spec: JobSpec, problem: Problem, metric: Metric) -> None:
        self._spec = spec
        self._problem = problem
        self._metric = metric
        self._asked_for = {*spec.families, *(key.partition(".")[0] for key in [*spec.set, *spec.space])}
        self.families: dict[str, FamilyPlan] = {}
        self.pick_plans: dict[str, FamilyPlan] = {}
        self.refusals: list[str] = []
        self.not_monotone: list[str] = []

    def add_only_pick(self, pick: str) -> None:
        plan = plan_only_pick(pick, self._spec, self._problem, self._metric)
        self.families[plan.family.public_name] = plan
        self.pick_plans[pick] = plan

    def add_families(self) -> None:
        for family in public_families().values():
            if self._is_wanted(family):
                self._add(family)
        if not self.families:
            raise InputError(
                " ".join(self.refusals) or f"No family can be searched by {self._metric.name} on this data."
            )
        if self._spec.trials is not None:
            self._drop_side_plans(n_kept=max(self._spec.trials - len(self.families), 0))

    def _is_wanted(self, family: Family[Any]) -> bool:
        if family.name in self._asked_for:
            return True
        lacks_heads = self._metric.name == ORACLE_ACCURACY and not family.has_heads
        return not self._spec.families and not lacks_heads and family.suits(self._problem)

    def _add(self, family: Family[Any]) -> None:
        problem = self._problem
        if not family.supports(problem):
            raise InputError(f"{family.name} cannot do {problem.task} on {problem.input_kind}s. Choose another family.")
        plan = plan_family(family, self._spec, problem, left_out=parameters_of_forms_alone(family))
        beside = plan_picks_beside(plan, self._spec)
        self.pick_plans |= beside
        if problem.is_constrained and not family.keeps_monotone:
            self._leave_out_as_not_monotone(family, beside)
            return
        try:
            plan.require_feasible(self._spec.seed)
        except InputError as error:
            if beside and self._spec.max_params:  # a form with a pick is far smaller, and stands in
                self.families[family.name] = next(iter(beside.values()))
            elif family.name in self._asked_for:
                raise
            else:
                self.refusals.append(str(error))
            return
        if family.pick:
            self.pick_plans[family.pick.name] = plan
        if not family.pick or family.name in self._spec.families:
            self.families[family.name] = plan

    def _leave_out_as_not_monotone(self, family: Family[Any], beside: dict[str, FamilyPlan]) -> None:
        """Leave a family out, or refuse the settings that ask for more of it than the forms in `beside` give."""
        of_forms = {name for plan in beside.values() for name in plan.family.parameter_names()}
        stray = [name for name in given_parameters(family, self._spec) if name not in of_forms]
        keeping = listing([name for name, other in public_families().items() if other.keeps_monotone])
        cannot = f"{family.name} cannot guarantee --monotone"
        if stray:
            raise InputError(f"{family.name}.{stray[0]} is set, but {cannot}. Drop the setting.")
        if family.name in self._spec.families and (not beside or set(self._spec.families) == {family.name}):
            forms = [f", or give --{form.name}" for form in forms_of(family.name) if form.keeps_monotone]
            raise InputError(f"{cannot}. Choose --families from {keeping}{''.join(forms)}.")
        self.not_monotone.append(family.name)

    def _drop_side_plans(self, n_kept: int) -> None:
        """Keep as many as there are trials left, once each family has had one."""
        planned = [pick for pick in family_picks() if pick in self.pick_plans]
        beside = [pick for pick in planned if self.pick_plans[pick] not in self.families.values()]
        for pick in beside[n_kept:]:
            dropped = self.pick_plans.pop(pick)
            refuse_own_settings(dropped.family, self._spec, f"--trials {self._spec.trials} leaves it no room")
