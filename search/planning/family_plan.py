"""One family's search space for one job."""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.metrics import Metric, get_metric
from treetune.models.settings.backbone import BACKBONE_FIELDS, FrozenBackbone
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.default_spaces import scales_that_suit
from treetune.models.settings.space import Choice, Params, Range, Space
from treetune.search.job.spec import JobSpec
from treetune.search.planning.drawing import at_random, draw, every_value, nearest
from treetune.search.planning.ranges import narrowed_space

_FEASIBILITY_DRAWS = 500
_SCALE = "target_scale"


@dataclass(frozen=True)
class FamilyPlan:
    """A family with its space narrowed by the user's settings, and the size that its models must stay within."""

    family: Family[Any]
    problem: Problem
    space: Space
    max_params: int | None

    def config(self, params: Params) -> TrainingConfig:
        """Build the config for `params`, or raise an `InputError` if the family turns it down."""
        config: TrainingConfig = self.family.configure(params)
        self.family.check(config, self.problem, self.max_params)
        return config

    def starters(self) -> list[Params]:
        """Return the family's starters, moved into the user's ranges, without those that are turned down."""
        return list(self.starters_by_turn().values())

    def starters_by_turn(self) -> dict[float, Params]:
        """Return `starters` by their turn.

        One whose own settings lose their effect, as a grown forest's do in another mode, is kept only if all are so.
        """
        wanted = zip(self.family.starter_turns(self.problem), self.family.starters(self.problem), strict=True)
        usable: dict[float, Params] = {}
        intact: dict[float, Params] = {}
        for turn, starter in wanted:
            params = self.moved_into_range(starter)
            if self.refusal(params) is not None:
                continue
            if params not in usable.values():
                usable[turn] = params
            if params not in intact.values() and starter.keys() & self.space.keys() <= params.keys():
                intact[turn] = params
        return intact or usable

    def sound_start(self) -> Params | None:
        """Return the family's cheap and sound config, unless it has none or the user's settings rule it out."""
        wanted = self.family.sound_start(self.problem)
        if wanted is None:
            return None
        params = self.moved_into_range(wanted)
        return params if self.family.is_simple(params) and self.refusal(params) is None else None

    def backbones(self) -> set[FrozenBackbone]:
        """Return every frozen backbone that a config of the space can ask for."""
        names = [name for name in BACKBONE_FIELDS if name in self.space]
        found = set()
        for values in product(*(every_value(self.space[name]) for name in names)):
            config = self.family.configure(dict(zip(names, values, strict=True)))
            backbone = self.family.frozen_backbone(config)
            if backbone:
                found.add(backbone)
        return found

    def refusal(self, params: Params) -> str | None:
        """Say why the family turns `params` down, or return None if it takes them."""
        try:
            self.config(params)
        except InputError as error:
            return str(error)
        return None

    def any_feasible(self, rng: random.Random) -> Params:
        """Draw at random until the family takes the config, or raise an `InputError` with its last refusal."""
        refusal = None
        for _ in range(_FEASIBILITY_DRAWS):
            params = draw(self.space, at_random(rng))
            reason = self.refusal(params)
            if reason is None:
                return params
            if refusal is None or not self.family.is_simple(params):  # settings are seldom meant for a simple one
                refusal = reason
        raise InputError(f"No {self.family.public_name} config can be trained with these settings: {refusal}")

    def require_feasible(self, seed: int) -> None:
        """Raise an `InputError` unless some config of the space can be trained."""
        if not self.starters():
            self.any_feasible(random.Random(seed))

    def moved_into_range(self, starter: Params) -> Params:
        """Return the point of the space that is nearest to `starter`."""
        defaults = vars(self.family.configure({}))

        def choose(name: str, options: Range) -> Any:
            return nearest(options, starter.get(name, defaults.get(name, 0)))

        return draw(self.space, choose)


def plan_family(family: Family[Any], spec: JobSpec, problem: Problem, left_out: Collection[str] = ()) -> FamilyPlan:
    """Narrow a family's space by the pins and ranges of `spec`, ignoring the parameters named in `left_out`."""

    def own(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in _settings_of(family, settings).items() if name not in left_out}

    space = narrowed_space(family, problem, own(spec.set), own(spec.space))
    if spec.metric_name and _SCALE not in given_parameters(family, spec):
        space |= _scale_range(family, problem, get_metric(spec.metric_name))
    if problem.is_constrained:
        space |= _monotone_ranges(family, space)
    return FamilyPlan(family, problem, space, spec.max_params)


def _scale_range(family: Family[Any], problem: Problem, metric: Metric) -> Space:
    """Keep a family that has a target scale to those which suit the metric. Its starters move there too."""
    scales = scales_that_suit(metric.aim, problem)
    return {_SCALE: Choice(scales)} if scales and _SCALE in family.parameter_names() else {}


def _monotone_ranges(family: Family[Any], space: Space) -> Space:
    """Pin what the family needs for monotone columns, unless the user's settings have ruled that out."""
    for name, value in family.monotone_pins.items():
        if name in space and nearest(space[name], value) != value:
            key = f"{family.public_name}.{name}"
            raise InputError(f"--monotone can be guaranteed only with {key}={value}. Drop the setting of {key}.")
    return {name: Choice((value,)) for name, value in family.monotone_pins.items()}


def given_parameters(family: Family[Any], spec: JobSpec) -> list[str]:
    """List the parameters that the user pinned, or gave a range, under the family's public name."""
    return [*_settings_of(family, spec.set), *_settings_of(family, spec.space)]


def _settings_of(family: Family[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{family.public_name}."
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
