"""What a user asks for: flags, Python arguments and job files all become one `JobSpec`."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from treetune.inputs.dialect import DateOrder, Decimal, Dialect, header_line
from treetune.inputs.errors import InputError, unknown_name
from treetune.search.job.remote_data import is_uri

DEFAULT_BUDGET = 60.0
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_MAX_JOB_FILE_BYTES = 1_000_000
_MAX_NESTING = 12
_MAX_VALUES = 200_000
_NAMED_MARKS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": ".", "dot": "."}
DATA_KEYS = ("data", "test", "validation")


def parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[smhd])+", text := value.replace(" ", "").lower()):
        raise ValueError("write a duration such as 60s, 10m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(r"([\d.]+)([smhd]?)", text))


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _by_family(settings: object) -> object:
    """Both {"ant.width": 64} and {"ant": {"width": 64}}, as the first."""
    if not isinstance(settings, Mapping):
        return settings
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in str(key):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[key] = value
    return flat


def _separator(value: object) -> object:
    return _NAMED_MARKS.get(value.lower(), value) if isinstance(value, str) else value


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


Frames = Mapping[str, Any]
"""DataFrames, by the key of `DATA_KEYS` whose path each stands in for."""
Duration = Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(parse_duration)]
Settings = Annotated[dict[str, Any], BeforeValidator(_by_family)]


class JobSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    data: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    test: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    target: Annotated[list[str], BeforeValidator(_as_list)] = []
    task: Literal["classification", "regression"] | None = None
    columns: dict[str, Literal["number", "category", "date", "ignored"]] = {}
    separator: Annotated[Annotated[str, Field(min_length=1, max_length=1)] | None, BeforeValidator(_separator)] = None
    encoding: str | None = None
    header: Annotated[Annotated[int, Field(ge=0)] | None, BeforeValidator(header_line)] = None
    sheet: str | None = None
    decimal: Annotated[Decimal | None, BeforeValidator(_separator)] = None
    date_order: DateOrder | None = None
    missing: Annotated[list[str], BeforeValidator(_as_list)] = []
    validation: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    image_size: Annotated[int, Field(ge=4, le=2048)] | None = None
    folds: Annotated[int, Field(ge=1, le=20)] | None = None
    budget: Duration = None
    trials: Annotated[int, Field(ge=1)] | None = None
    workers: Annotated[int, Field(ge=1)] | None = None
    parallel_trials: Annotated[int, Field(ge=1)] | None = None
    gpus_per_trial: Annotated[float, Field(ge=0, le=1)] | None = None
    trial_timeout: Duration = None
    families: Annotated[list[str], BeforeValidator(_split_commas)] = []
    set: Settings = {}
    """Pinned values, by "family.parameter"."""
    space: Settings = {}
    """Ranges, by "family.parameter": a list of options, or {low, high, log}."""
    sampler: Literal["guided", "random"] = "guided"
    max_params: Annotated[int, Field(ge=1)] | None = None
    max_latency_ms: Annotated[float, Field(gt=0)] | None = None
    readable: bool = False
    metric: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    name: str | None = None
    promote_as: str | None = None

    @property
    def only_pick(self) -> str | None:
        return "readable" if self.readable else None

    @property
    def dialect(self) -> Dialect:
        return Dialect(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Dialect)})

    @property
    def seconds(self) -> float:
        """The budget. A job that gives only a number of trials has no deadline."""
        return self.budget or (float("inf") if self.trials else DEFAULT_BUDGET)


def make_spec(options: Mapping[str, Any], job_file: str | Path | None = None) -> JobSpec:
    """Options that are not None overrule the job file; their settings and columns are added to its own."""
    base = _validate(_read_job_file(Path(job_file)) if job_file else {}).model_dump(exclude_unset=True)
    given = _validate({key: value for key, value in options.items() if value is not None})
    for key, value in given.model_dump(exclude_unset=True).items():
        base[key] = {**base.get(key, {}), **value} if isinstance(value, dict) else value
    return _validate(base)


def _validate(fields: dict[str, Any]) -> JobSpec:
    for key in fields:
        if key not in JobSpec.model_fields:
            raise unknown_name("job setting", key, JobSpec.model_fields)
    try:
        return JobSpec.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{first['loc'][0]} cannot be {first['input']!r}: {reason}.") from None


def _read_job_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_JOB_FILE_BYTES:
            raise InputError(f"The job file {path} is over 1 MB. Is it the data file?")
        # Every scalar stays text until its field is known, so a column called "no" or "007" keeps its name.
        _check_size(content := path.read_bytes(), path)
        fields = yaml.load(content, Loader=yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"The job file {path} cannot be read: {error.strerror}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"The job file {path} is not valid YAML: {error}") from error
    if not isinstance(fields, dict):
        raise InputError(f"The job file {path} must hold settings such as 'budget: 5m', one to a line.")
    fields = {str(key).replace("-", "_"): value for key, value in fields.items() if value not in ("", "null", "~")}
    for key in DATA_KEYS:
        if isinstance(fields.get(key), str) and not is_uri(fields[key]):
            fields[key] = str(path.parent / Path(fields[key]).expanduser())
    return fields


def _check_size(content: bytes, path: Path) -> None:
    """Before anything is built: a few lines of aliases can stand for billions of values."""
    n_values, sizes, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(content, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, n_values))
            sizes[event.anchor] = _MAX_VALUES  # should it hold an alias of itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = n_values - before
        n_values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > _MAX_NESTING or n_values > _MAX_VALUES:
            raise InputError(
                f"The job file {path} is nested more than {_MAX_NESTING} deep, or has more than {_MAX_VALUES:,} values."
            )
