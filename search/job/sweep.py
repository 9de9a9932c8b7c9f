"""A sweep as the user asks for it, and as a job's summary gives it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from treetune.inputs.errors import listing
from treetune.search.job.setting import commas_as_list, flatten_by_family, one_as_list, split_pin

Value = bool | int | float | str

_LISTED_SETTINGS = 40
_FORM = "write FAMILY.PARAM=A,B,C, as in treenet.k=1,2,3"


class Sweep(BaseModel):
    """One parameter, as FAMILY.PARAM, and the values to compare. They stay as typed until the family is known."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    parameter: str
    values: list[Value]

    @property
    def family(self) -> str:
        """The name of the parameter's family."""
        return self.parameter.partition(".")[0]

    @property
    def own_name(self) -> str:
        """The parameter's name within its family."""
        return self.parameter.partition(".")[2]


def as_sweep(given: object) -> object:
    """Let "FAMILY.PARAM=A,B", or a mapping from that parameter to its values, stand for a `Sweep`."""
    if given is None or isinstance(given, Sweep):
        return given
    if isinstance(given, Mapping) and given.keys() == Sweep.model_fields.keys():
        given = {given["parameter"]: given["values"]}
    assignments = _assignments(given)
    if len(assignments) > 1:
        raise ValueError("a sweep varies one parameter. Run a job for each, or search them together with 'space'")
    if not assignments or "." not in assignments[0][0]:
        raise ValueError(_FORM)
    parameter, listed = assignments[0]
    values = _as_values(listed)
    if len(values) < 2:
        raise ValueError("give two or more values to compare. --set pins one")
    return {"parameter": parameter.strip(), "values": values}


def _assignments(given: object) -> list[tuple[str, object]]:
    flat = flatten_by_family(one_as_list(given))
    if isinstance(flat, Mapping):
        return [(str(parameter), values) for parameter, values in flat.items()]
    if not isinstance(flat, list) or not all(isinstance(text, str) and "=" in text for text in flat):
        raise ValueError(_FORM)
    return [(parameter, values) for parameter, _, values in map(split_pin, flat)]


def _as_values(listed: Any) -> list[Value]:
    values = one_as_list(commas_as_list(listed.tolist() if hasattr(listed, "tolist") else listed))  # as of numpy
    if not isinstance(values, list | tuple | range) or not all(isinstance(value, Value) for value in values):
        raise ValueError("give its values as a list of numbers or words")
    if "" in values:
        raise ValueError(f"a value is empty; {_FORM}")
    return list(values)


class SweepEntry(BaseModel):
    """How one value did, as the mean over the seeds that count. Without a complete trial it has no figures."""

    value: Value
    val_error: float | None = None
    std_error: float | None = None
    difference: float | None = None
    """Its error less that of the best value."""
    difference_std_error: float | None = None
    """Of that difference, on the same rows and seeds."""
    val_accuracy: float | None = None
    accuracy_std_error: float | None = None
    val_oracle_accuracy: float | None = None
    oracle_std_error: float | None = None
    params: int | None = None
    leaves: float | None = None
    latency_ms: float | None = None
    seconds: float | None = None
    """Of one trial."""
    metrics: dict[str, float] = {}
    """Its learner's own figures."""
    trials: list[int] = []
    """Those that the figures are of, one for each seed."""
    cut_short: int = 0
    """In how many of them the clock ended the training."""
    failed: int = 0
    reason: str | None = None
    """Why a trial failed, or why there are no figures."""

    def as_dict(self) -> dict[str, Any]:
        """Return the entry as `--json` prints it, which has an error and its standard error even if they are null."""
        return self.model_dump(include={"value", "val_error", "std_error"}) | self.model_dump(exclude_none=True)


class SweepDesign(BaseModel):
    """What a sweep's values have in common."""

    parameter: str
    settings: dict[str, Value]
    """The family's other parameters. Those that are left out have their defaults."""
    trial_seconds: float | None = None
    """The most that each trial trains for. Without a budget there is no limit."""
    seeds: int = 0
    """How many the figures are a mean of."""
    method: str = ""
    """What the figures and their standard errors are, in words."""

    @property
    def settings_text(self) -> str:
        """`settings` as a sentence."""
        assignments = [f"{name}={value}" for name, value in self.settings.items()]
        return f"Held fixed: {listing(assignments, _LISTED_SETTINGS)}."
