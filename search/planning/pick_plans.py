"""The plans of families that yield a pick of their own: beside their parent, or with the whole budget."""

import math
from typing import Any

from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family, FamilyPick
from treetune.models.metrics import ORACLE_ACCURACY, Metric
from treetune.models.registry import family_for_pick, forms_of, get_family
from treetune.search.job.spec import JobSpec
from treetune.search.planning.drawing import every_value
from treetune.search.planning.family_plan import FamilyPlan, given_parameters, plan_family
from treetune.search.planning.ranges import PRESET


def plan_only_pick(pick_name: str, spec: JobSpec, problem: Problem, metric: Metric) -> FamilyPlan:
    """Plan a search that spends its whole budget on one family's pick.

    Raises:
        InputError: The data, the metric or a setting does not go with that pick.
    """
    family = family_for_pick(pick_name, problem.input_kind)
    makes = f"--{pick_name} makes a {_pick(family).noun}"
    if spec.families and family.public_name not in spec.families:
        raise InputError(f"--{pick_name} needs {family.public_name} among --families. Add it, or drop --families.")
    if problem.input_kind not in family.input_kinds:
        kinds = listing([f"{kind}s" for kind in family.input_kinds])
        raise InputError(f"{makes} for {kinds}, and not {problem.input_kind}s. Drop it.")
    if not family.supports(problem):
        raise InputError(f"{makes}, which cannot do this {problem.task}. Drop it.")
    if problem.is_constrained and not family.keeps_monotone:
        raise InputError(f"{makes}, which cannot guarantee --monotone. Drop one of them.")
    if metric.name == ORACLE_ACCURACY and not family.has_heads:
        raise InputError(f"{makes} with one answer, which has no {metric.name}. Choose another metric.")

    prefix = f"{family.public_name}."
    known = [prefix + name for name in [*family.parameter_names(), *([PRESET] if family.presets else [])]]
    implied = [(prefix + name, value) for name, value in family.parent_pins.items()]
    for key, value in [*spec.set.items(), *spec.space.items()]:
        without_column = ".".join(key.split(".")[:2])
        if without_column not in known and (key, value) not in implied:
            raise unknown_name(f"setting for --{pick_name} called", key, known)
    plan = plan_family(family, spec, problem, left_out=family.parent_pins)
    plan.require_feasible(spec.seed)
    return plan


def plan_picks_beside(parent: FamilyPlan, spec: JobSpec) -> dict[str, FamilyPlan]:
    """Plan, by the name of its pick, each form of the parent that the data and the settings leave room for."""
    plans = {}
    for form in forms_of(parent.family.name):
        plan = _plan_beside(form, parent, spec) if form.parent else None
        if plan is not None:
            plans[_pick(form).name] = plan
    return plans


def parameters_of_forms_alone(family: Family[Any]) -> set[str]:
    """Return the parameters that are set under this family's name, but that only its forms have."""
    return {name for form in forms_of(family.name) for name in form.parameter_names()} - {*family.parameter_names()}


def refuse_own_settings(family: Family[Any], spec: JobSpec, obstacle: str) -> None:
    """Raise an `InputError` if the user set a parameter that only this family has, since it will not be searched."""
    given = _own_settings(family, spec)
    if given:
        raise InputError(
            f"{family.public_name}.{given[0]} is a setting of the {_pick(family).noun}, but {obstacle}. "
            "Drop one of them."
        )


def _plan_beside(form: Family[Any], parent: FamilyPlan, spec: JobSpec) -> FamilyPlan | None:
    given = given_parameters(form, spec)
    obstacle = _obstacle(form, parent, given)
    if obstacle:
        refuse_own_settings(form, spec, obstacle)
        return None
    if not form.suits(parent.problem) and not _own_settings(form, spec):
        return None
    if math.isinf(spec.seconds):  # no clock will keep its trials short
        quick_pins = _pick(form).quick_pins
        pins = {f"{form.public_name}.{name}": value for name, value in quick_pins.items() if name not in given}
        shortened = spec.model_copy(update={"set": pins | spec.set})
    else:
        shortened = spec
    plan = plan_family(form, shortened, parent.problem, left_out={*given} - {*form.parameter_names()})
    try:
        plan.require_feasible(spec.seed)
    except InputError:
        if _own_settings(form, spec):
            raise
        return None
    return plan


def _obstacle(form: Family[Any], parent: FamilyPlan, given: list[str]) -> str | None:
    """Say what keeps a form from being searched beside its parent, if anything does."""
    if not form.supports(parent.problem):
        return f"it cannot be made for {parent.problem.input_kind}s"
    if parent.problem.is_constrained and not form.keeps_monotone:
        return "it cannot guarantee --monotone"
    for name in given:
        is_contradicted = name in form.parent_pins and form.parent_pins[name] not in every_value(parent.space[name])
        if name == PRESET or is_contradicted:
            return f"{form.public_name}.{name} rules it out"
    return None


def _own_settings(family: Family[Any], spec: JobSpec) -> list[str]:
    shared = get_family(family.parent).parameter_names() if family.parent else []
    return sorted({*given_parameters(family, spec)} & {*family.parameter_names()} - {*shared})


def _pick(family: Family[Any]) -> FamilyPick:
    assert family.pick is not None, f"{family.name} has a parent, so it must declare a pick"
    return family.pick
