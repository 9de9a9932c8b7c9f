"""The extension point: what the search needs to know about a kind of neural tree. Imports no torch."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from treetune.inputs.errors import InputError
from treetune.inputs.problem import InputKind, Problem, Task
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.settings.config import ConfigT, target_scale_of
from treetune.models.settings.in_effect import idle_by_conditions, idle_on_this_data
from treetune.models.settings.space import Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner
    from treetune.models.base.printed import PrintedModel
    from treetune.models.metrics import Array
    from treetune.models.report import ScoredTrial, Section

MAX_PARAMETERS = 100_000_000
"""With gradients, Adam's two moments and the best epoch's copy, this many take 2 GB."""


@dataclass(frozen=True)
class FamilyPick:
    """A pick that only one family's trials compete for.

    A search gives that family a few trials beside the others. The switch of the pick's name gives it all of them.

    Args:
        name: Of the pick, and of its switch as a flag, a job-file key and a Python argument.
        noun: What messages call one of its models. `NAME tree` says that the name is an adjective.
        manual: The page of the manual that describes it.
        quick_pins: Parameters that keep its trials short in a search with another aim and no deadline.
        wants_folds: Whether its trials are so quick that a search for it alone takes as many folds as an ensemble's.
        first_trial_time: That of its first trial in a search with another aim, as a share of an ordinary trial's.
    """

    name: str
    noun: str
    manual: str = ""
    quick_pins: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    wants_folds: bool = False
    first_trial_time: float = 0.65


@dataclass(frozen=True)
class Rival:
    """A complete trial that competes for its family's own pick.

    Args:
        error: Its validation error, by the job's metric.
        params: The size of the model that it would ship.
        metrics: Its learner's own figures.
        row_losses: Returns each validation row's log loss or squared error, in the same order for every trial.
    """

    error: float
    params: int
    metrics: Mapping[str, float]
    row_losses: Callable[[], "Array"]


class Family(ABC, Generic[ConfigT]):
    """A kind of neural tree: its config, its search space, and the way to its learner."""

    name: ClassVar[str]
    config_type: type[ConfigT]
    input_kinds: ClassVar[tuple[InputKind, ...]] = ("table",)
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression")
    presets: ClassVar[Mapping[str, Params]] = {}
    """Named sets of pinned parameters."""
    presets_of_version_1: ClassVar[Mapping[str, Params]] = {}
    """Where a preset has changed: the pins that undo that, for a job of format 1 to go on as it began."""
    has_heads: ClassVar[bool] = False
    """Whether a model gives several answers, of which an oracle could choose one."""
    maps_work: ClassVar[bool] = False
    """Whether one trial can use several workers through its context's `map`."""
    economies: ClassVar[tuple[Params, ...]] = ()
    """Pins to fall back on, in order, if the frozen backbone cannot be had or does not fit the budget."""
    pick: ClassVar[FamilyPick | None] = None
    """The pick that this family yields beside `best`, `single` and `small`."""
    parent: ClassVar[str | None] = None
    """For a family with a pick that users know as a form of another: that one's name.

    Its parameters are then set as PARENT.PARAM, and its trials and models are listed and stored as the parent's.
    Its config has a field of its own name that is always True, which tells the two apart.
    """
    parent_pins: ClassVar[Params] = {}
    """The values of the parent's parameters that this form stands for. Pinning another rules the form out."""
    keeps_monotone: ClassVar[bool] = False
    """Whether its models follow `Feature.monotone` by construction, in every inference and every head.

    A job with monotone columns searches no other family.
    """
    monotone_pins: ClassVar[Params] = {}
    """The values that parameters must have for `keeps_monotone` to hold. Such a job pins them, and refuses others."""

    can_keep_structure: ClassVar[bool] = False
    """Whether its learner can fit new values to a stored model's splits, as `refit --keep-structure` asks."""

    @property
    def public_name(self) -> str:
        """The name that users write, and that results and stored models carry."""
        return self.parent or self.name

    @abstractmethod
    def space(self, problem: Problem) -> Space:
        """Return the range of each parameter that is searched by default."""

    @abstractmethod
    def starters(self, problem: Problem) -> list[Params]:
        """Return the configs to try before sampling, best first. What one leaves out keeps the config's default."""

    @abstractmethod
    def least_parameters(self, config: ConfigT, problem: Problem) -> int:
        """Return a lower bound on the model's size, found without building it."""

    @abstractmethod
    def learner(self, config: ConfigT, problem: Problem) -> "Learner[ConfigT]":
        """Return the half of the family that needs torch. Import it inside this method."""

    def supports(self, problem: Problem) -> bool:
        """Say whether the family can do this task on this kind of input."""
        return problem.input_kind in self.input_kinds and problem.task in self.tasks

    def suits(self, problem: Problem) -> bool:
        """Say whether to search this family when the user names none."""
        return self.supports(problem)

    def starter_turns(self, problem: Problem) -> Sequence[float]:
        """Return when each of `starters` is tried against the clock: the lowest turn of any family goes first.

        By default, a family that offers more starters comes sooner and more often.
        """
        count = len(self.starters(problem))
        return [(place + 2) / count for place in range(count)]

    def sound_start(self, problem: Problem) -> Params | None:
        """Return a config that is very cheap and hard to get wrong, which a search then tries before all starters."""
        return None

    def is_simple(self, params: Params) -> bool:
        """Say whether a config, such as the sound start, is so simple that its error says nothing of the family's."""
        return False

    def frozen_backbone(self, config: ConfigT) -> FrozenBackbone | None:
        """Name the network whose features, computed once a job, the learner gets in place of the images."""
        return None

    def shape(self, config: ConfigT, figures: Mapping[str, float]) -> str:
        """Put a trial's architecture in a few words. `figures` holds its metrics and `leaves`, if it was finished."""
        return ""

    def idle_settings(self, config: ConfigT, problem: Problem) -> set[str]:
        """Name the config's fields that make no difference to its model on `problem`."""
        return idle_on_this_data(config, problem) | idle_by_conditions(config, self.space(problem))

    def printed(self, structure: dict[str, Any], problem: Problem) -> "PrintedModel | None":
        """Return a stored model in a form that answers without torch, if its structure is all of it."""
        return None

    def choose(self, rivals: Sequence[Rival]) -> int:
        """Return the index of the trial that becomes the family's own pick. `rivals` has the most accurate first."""
        return 0

    def report_sections(self, trials: Sequence["ScoredTrial"]) -> list["Section"]:
        """Return the family's own sections of the search's report.

        Write them without torch, and import what does so inside this method: listing the families needs no numpy.

        Args:
            trials: This family's complete trials and then its pruned ones, each with the best first.
        """
        return []

    def check(self, config: ConfigT, problem: Problem, max_params: int | None) -> None:
        """Turn down, with an `InputError`, a config that cannot be trained on `problem`."""
        if problem.task == "classification" and target_scale_of(config) != "linear":
            raise InputError("target_scale is for a regression, and this task is classification. Drop the setting.")
        size = self.least_parameters(config, problem)
        if size > MAX_PARAMETERS:
            raise InputError(f"it needs {size:,} parameters or more, and {MAX_PARAMETERS:,} fit in memory.")
        if max_params is not None and size > max_params:
            raise InputError(f"it needs {size:,} parameters or more, and --max-params is {max_params:,}.")

    def parameter_names(self) -> list[str]:
        """List the config's fields that a user may set."""
        return sorted(field.name for field in dataclasses.fields(self.config_type) if field.init)

    def configure(self, params: Params) -> ConfigT:
        """Build a config from drawn or stored parameters. "cuts.age" is the entry "age" of the field `cuts`."""
        fixed = {field.name for field in dataclasses.fields(self.config_type) if not field.init}
        fields: dict[str, Any] = {}
        for name, value in params.items():
            field, dot, key = name.partition(".")
            if dot:
                fields.setdefault(field, {})[key] = value
            elif name not in fixed:
                fields[name] = value
        return self.config_type(**fields)


def with_count(shape: str, figures: Mapping[str, float], name: str) -> str:
    """Add to a shape's words the count of that name, if the trial has one."""
    return f"{shape}, {name} {figures[name]:,.0f}" if name in figures else shape
