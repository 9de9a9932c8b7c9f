"""The extension point: what the search needs to know about a kind of neural tree. Imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from treetune.inputs.errors import InputError
from treetune.inputs.problem import InputKind, Problem, Task
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.space import Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner

ConfigT = TypeVar("ConfigT", bound=TrainingConfig)

READABLE = "readable"
MAX_PARAMETERS = 100_000_000
"""With gradients, Adam's two moments and the best epoch's copy, this many take 2 GB."""


class Family(ABC, Generic[ConfigT]):
    name: ClassVar[str]
    config_type: type[ConfigT]
    input_kinds: ClassVar[tuple[InputKind, ...]] = ("table",)
    tasks: ClassVar[tuple[Task, ...]] = ("classification", "regression")
    presets: ClassVar[Mapping[str, Params]] = {}
    """Named sets of pinned parameters."""
    has_heads: ClassVar[bool] = False
    """Whether a model gives several answers, of which an oracle could choose one."""
    maps_work: ClassVar[bool] = False
    """Whether one trial can use several workers through its context's `map`."""
    economies: ClassVar[tuple[Params, ...]] = ()
    """Pins to fall back on, in order, if the frozen backbone cannot be had or does not fit the budget."""

    readable: ClassVar["Family[Any] | None"] = None
    """A form of this family whose printed rules are the model. It has the same name, and a config and a space of its
    own. That config's field `readable` is True, and this family's `learner` must take it too."""
    implies: ClassVar[Params] = {}
    """Of a readable form: the values of its family's parameters that it stands for. Other pins leave it no room."""
    in_brief: ClassVar[Params] = {}
    """Of a readable form: pins that keep it quick, in a search that has another aim and no deadline."""

    @abstractmethod
    def space(self, problem: Problem) -> Space: ...

    @abstractmethod
    def starters(self, problem: Problem) -> list[Params]:
        """Configs to try before sampling, best first. What one leaves out keeps the config's default."""

    @abstractmethod
    def least_parameters(self, config: ConfigT, problem: Problem) -> int:
        """A lower bound on the model's size, found without building it."""

    @abstractmethod
    def learner(self, config: ConfigT, problem: Problem) -> "Learner[ConfigT]":
        """The half of the family that needs torch. Import it inside this method."""

    def supports(self, problem: Problem) -> bool:
        return problem.input_kind in self.input_kinds and problem.task in self.tasks

    def suits(self, problem: Problem) -> bool:
        """Whether to search this family when the user names none."""
        return self.supports(problem)

    def frozen_backbone(self, config: ConfigT) -> FrozenBackbone | None:
        """Work to prepare once a job. The learner then gets this network's features in place of the images."""
        return None

    def check(self, config: ConfigT, problem: Problem, max_params: int | None) -> None:
        """Turn down, with an `InputError`, a config that cannot be trained on `problem`."""
        size = self.least_parameters(config, problem)
        if size > MAX_PARAMETERS:
            raise InputError(f"it needs {size:,} parameters or more, and {MAX_PARAMETERS:,} fit in memory.")
        if max_params is not None and size > max_params:
            raise InputError(f"it needs {size:,} parameters or more, and --max-params is {max_params:,}.")

    def configure(self, params: Params) -> ConfigT:
        if self.readable is not None and params.get(READABLE):
            config: ConfigT = self.readable.configure(params)
            return config
        fields: dict[str, Any] = {}
        for name, value in params.items():
            if name == READABLE:
                continue
            field, dot, key = name.partition(".")
            if dot:
                fields.setdefault(field, {})[key] = value
            else:
                fields[name] = value
        return self.config_type(**fields)
