"""What a user asks for. Each setting is declared here, once: flags, job files and Python arguments follow from it."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from treetune.inputs.dialect import DateOrder, Decimal, Dialect, header_line
from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.models.registry import family_picks
from treetune.search.job.blueprint import Blueprint
from treetune.search.job.job_file import read_job_file
from treetune.search.job.metric_function import MetricFunction, as_metric_function
from treetune.search.job.remote_data import is_uri
from treetune.search.job.setting import (
    Setting,
    commas_as_list,
    duration_as_seconds,
    flatten_by_family,
    label_as_text,
    name_as_mark,
    one_as_list,
    path_as_text,
    split_column_and_kind,
    split_pin,
)
from treetune.search.job.sweep import Sweep, as_sweep

DEFAULT_BUDGET = 60.0
DATA_KEYS = ("data", "test", "validation")

Frames = Mapping[str, Any]
"""DataFrames, by the key of `DATA_KEYS` whose path each stands in for."""

_Source = Annotated[str | None, BeforeValidator(path_as_text)]
_Texts = Annotated[list[str], BeforeValidator(one_as_list)]
_Count = Annotated[int, Field(ge=1)] | None
_Duration = Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(duration_as_seconds)]
_ByFamily = Annotated[dict[str, Any], BeforeValidator(flatten_by_family)]
_Character = Annotated[str, Field(min_length=1, max_length=1)]

_THE_THRESHOLD = "deciding.md#the-threshold"
_THE_FILE = "tables.md#the-file"
_VALIDATION_ROWS = "tables.md#validation-rows"
_SIZE_AND_SPEED = "searching.md#size-and-speed"


def _pick_switches() -> type[BaseModel]:
    """Make a model with one switch for each pick that a family declares."""
    switches: dict[str, Any] = {}
    for name, pick in family_picks().items():
        setting = Setting(f"Spend the whole budget on one {pick.noun}.", manual=pick.manual, for_estimators=True)
        switches[name] = (Annotated[bool, setting], False)
    return create_model("PickSwitches", **switches)


if TYPE_CHECKING:

    class _PickSwitches(BaseModel):
        """Its fields are known only once the families are registered."""

else:
    _PickSwitches = _pick_switches()


class JobSpec(_PickSwitches, BaseModel):
    """A job's settings, checked as far as they can be without its data."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    data: Annotated[
        _Source,
        Setting(
            "A table, a folder of CLASS/*.jpg, or an .npz: a path or a URI.", "DATA", has_flag=False, for_refit=True
        ),
    ] = None
    target: Annotated[_Texts, Setting("The column to predict, or several numeric ones.", "COL[,COL]")] = []
    task: Annotated[
        Literal["classification", "regression"] | None,
        Setting("classification or regression.", "TASK", "from the metric or the target"),
    ] = None
    test: Annotated[
        _Source, Setting("Data on which the picks are scored once, after they are made.", "DATA", for_refit=True)
    ] = None
    budget: Annotated[
        _Duration,
        Setting(
            "Wall time from the command's start to its exit: 60s, 10m, 1h30m.",
            "TIME",
            "60s, or none if trials is given",
            manual="searching.md#time",
            for_refit=True,
            for_estimators=True,
        ),
    ] = None
    trials: Annotated[
        _Count,
        Setting("Stop after this many complete and pruned trials. A failed one is replaced.", "N", for_estimators=True),
    ] = None
    families: Annotated[
        list[str],
        BeforeValidator(commas_as_list),
        Setting("The families to search.", "A,B", "all that suit the data", manual="families.md", for_estimators=True),
    ] = []
    set: Annotated[
        _ByFamily,
        Setting(
            "Pinned parameters, such as treenet.heads=4.",
            "FAMILY.PARAM=VALUE",
            manual="searching.md#job-files",
            repeats=True,
            split=split_pin,
            for_estimators=True,
        ),
    ] = {}
    space: Annotated[
        _ByFamily,
        Setting(
            "Ranges to search, by FAMILY.PARAM: a list of options, or low, high and log.",
            manual="searching.md#job-files",
            has_flag=False,
            for_estimators=True,
        ),
    ] = {}
    sweep: Annotated[
        Sweep | None,
        BeforeValidator(as_sweep),
        Setting(
            "Compare these values of one parameter, with the same folds, seeds and other settings.",
            "FAMILY.PARAM=A,B,C",
            manual="sweeps.md",
            refuses_two_values=True,
        ),
    ] = None
    sampler: Annotated[
        Literal["guided", "random"],
        Setting("How configs are chosen.", "guided|random", "guided", manual="searching.md#what-is-tried"),
    ] = "guided"
    max_params: Annotated[
        _Count,
        Setting("No pick has more parameters.", "N", manual=_SIZE_AND_SPEED, for_estimators=True),
    ] = None
    max_latency_ms: Annotated[
        Annotated[float, Field(gt=0)] | None,
        Setting("No pick takes longer for one row.", "X", manual=_SIZE_AND_SPEED, for_estimators=True),
    ] = None
    metric: Annotated[
        str | MetricFunction | None,
        BeforeValidator(as_metric_function),
        Setting(
            "What trials are judged by: a name, or a function of yours, also as FILE.py:FUNCTION.",
            "NAME",
            "log_loss or rmse, or cost with a cost ratio",
            manual="searching.md#metrics",
            for_estimators=True,
            for_refit=True,
        ),
    ] = None
    positive: Annotated[
        str | None,
        BeforeValidator(label_as_text),
        Setting(
            "Of two classes, the one that the threshold, F1, reasons and monotone columns are about.",
            "LABEL",
            "the one that reads as a yes, or else sorts last",
            manual=_THE_THRESHOLD,
            for_estimators=True,
            for_refit=True,
        ),
    ] = None
    cost_ratio: Annotated[
        Annotated[float, Field(gt=0)] | None,
        Setting(
            "A missed positive costs X false alarms. Each model gets the threshold that costs least.",
            "X",
            manual=_THE_THRESHOLD,
            for_estimators=True,
            for_refit=True,
        ),
    ] = None
    columns: Annotated[
        dict[str, Literal["number", "category", "date", "text", "ignored"]],
        Setting(
            "Read a column as number, category, date, text or ignored.",
            "COL=KIND",
            "guessed",
            manual="tables.md#columns",
            flag="--column",
            repeats=True,
            split=split_column_and_kind,
            for_estimators=True,
        ),
    ] = {}
    monotone: Annotated[
        dict[str, Literal["up", "down"]],
        Setting(
            "In every pick, a higher value of this column never lowers (up) or never raises (down) the target, "
            "or the positive class's probability.",
            "COL=up|down",
            manual="monotone.md",
            refuses_two_values=True,
            repeats=True,
            split=split_column_and_kind,
            for_estimators=True,
        ),
    ] = {}
    validation: Annotated[
        _Source, Setting("Validate on these rows.", "DATA", manual=_VALIDATION_ROWS, for_refit=True)
    ] = None
    group: Annotated[
        str | None,
        Setting(
            "Keep rows with the same value of this column in one fold.", "COL", manual=_VALIDATION_ROWS, for_refit=True
        ),
    ] = None
    time: Annotated[
        str | None,
        Setting("Validate on the rows that are latest by this column.", "COL", manual=_VALIDATION_ROWS, for_refit=True),
    ] = None
    weight: Annotated[
        str | None,
        Setting("The column that says how much each row counts.", "COL", manual=_VALIDATION_ROWS, for_refit=True),
    ] = None
    image_column: Annotated[
        str | None,
        Setting(
            "The table's column of image files, on which to train.",
            "COL",
            "the only column beside the target, if it names images",
            "images.md#a-table-of-files",
            for_refit=True,
        ),
    ] = None
    image_size: Annotated[
        Annotated[int, Field(ge=4, le=2048)] | None,
        Setting("The side of the square to which images are brought.", "PIXELS", "from the images", "images.md"),
    ] = None
    folds: Annotated[
        Annotated[int, Field(ge=1, le=20)] | None,
        Setting(
            "Cross-validation folds; 1 is one holdout.",
            "N",
            "5 for small tables, otherwise 1",
            manual="searching.md#folds",
            for_refit=True,
            for_estimators=True,
        ),
    ] = None
    workers: Annotated[
        _Count, Setting("Worker processes, of one thread each.", "N", "one for each core", for_refit=True)
    ] = None
    parallel_trials: Annotated[
        _Count,
        Setting(
            "Trials at a time. Workers left over train ANT's candidates.",
            "N",
            "one for each worker",
            manual="families.md#growth",
            for_refit=True,
        ),
    ] = None
    gpus_per_trial: Annotated[
        Annotated[float, Field(ge=0, le=1)] | None,
        Setting(
            "A share of a GPU, such as 0.5, or 0 for none.",
            "X",
            "those found are used",
            manual="gpus.md",
            for_refit=True,
        ),
    ] = None
    trial_timeout: Annotated[
        _Duration,
        Setting(
            "A trial that takes longer is killed, and fails.",
            "TIME",
            "from the budget",
            "cluster.md#faults",
            for_refit=True,
        ),
    ] = None
    seed: Annotated[
        int,
        Field(ge=0, lt=2**32),
        Setting("Fixes the split, the sampler and the weights' start.", "N", "0", for_refit=True),
    ] = 0
    name: Annotated[
        str | None,
        Setting("The job's id: letters, digits, '_', '.' and '-'.", "JOB", "made from the time", for_refit=True),
    ] = None
    promote_as: Annotated[
        str | None,
        Setting("Promote the best pick under this name at the end.", "NAME", manual="registry.md", for_refit=True),
    ] = None
    experiment: Annotated[
        Annotated[str, Field(min_length=1, max_length=250)] | None,
        Setting("The MLflow experiment that gets the job's runs.", "NAME", "treetune", "mlflow.md", for_refit=True),
    ] = None

    separator: Annotated[
        _Character | None,
        BeforeValidator(name_as_mark),
        Setting("The character between cells, or 'tab'.", "CHAR", "found", _THE_FILE, group="file"),
    ] = None
    encoding: Annotated[
        str | None,
        Setting("The text's encoding, such as cp1252.", "NAME", "found", _THE_FILE, group="file"),
    ] = None
    header: Annotated[
        Annotated[int, Field(ge=0)] | None,
        BeforeValidator(header_line),
        Setting("The line that holds the columns' names.", "LINE|none", "found", _THE_FILE, group="file"),
    ] = None
    sheet: Annotated[str | None, Setting("The sheet of a workbook.", "NAME", manual=_THE_FILE, group="file")] = None
    decimal: Annotated[
        Decimal | None,
        BeforeValidator(name_as_mark),
        Setting("The decimal mark, for numbers such as 1.234.", ".|,", manual="tables.md#numbers", group="file"),
    ] = None
    date_order: Annotated[
        DateOrder | None,
        Setting("The order of dates such as 01/02/2024.", "dmy|mdy", manual="tables.md#dates", group="file"),
    ] = None
    missing: Annotated[
        _Texts,
        Setting("Values that stand for a gap, such as -200.", "VALUE", manual=_THE_FILE, repeats=True, group="file"),
    ] = []
    strays_as_gaps: Annotated[
        bool,
        Setting(
            "Read every stray word among numbers or dates as a gap, with a warning.",
            manual="tables.md#stray-words",
            group="file",
        ),
    ] = False

    blueprint: Blueprint | None = None
    """What the job trains in place of a search, if it is a refit. It is no setting."""

    @property
    def metric_name(self) -> str | None:
        """The name of the metric, if it is given and is not a function."""
        return self.metric if isinstance(self.metric, str) else None

    @property
    def dialect(self) -> Dialect:
        """The settings that say how to read a table's file."""
        return Dialect(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Dialect)})

    @property
    def seconds(self) -> float:
        """The budget. A job that gives only a number of trials has no deadline."""
        return self.budget or (math.inf if self.trials else DEFAULT_BUDGET)

    @property
    def only_pick(self) -> str | None:
        """The family's own pick on which the whole budget is spent, if its switch is on."""
        switched_on = [name for name in family_picks() if getattr(self, name)]
        if len(switched_on) > 1:
            flags = listing([f"--{name}" for name in switched_on])
            raise InputError(f"{flags} would each take the whole budget. Give one of them, or none to get them all.")
        return next(iter(switched_on), None)


def _declared_settings() -> dict[str, Setting]:
    # Pydantic lists inherited fields first, and the help should begin with the data.
    names = sorted(JobSpec.model_fields, key=lambda name: name in family_picks())
    return {
        name: entry for name in names for entry in JobSpec.model_fields[name].metadata if isinstance(entry, Setting)
    }


SETTINGS = _declared_settings()


def make_spec(options: Mapping[str, Any], job_file: str | Path | None = None) -> JobSpec:
    """Check a job's settings, and merge them with those of its job file.

    Args:
        options: From flags or Python arguments. Those that are not None overrule the file, and their pins, ranges
            and columns are added to its own.
        job_file: The path of a YAML file. Paths in it are relative to it.

    Raises:
        InputError: A setting is unknown, or its value is not allowed.
    """
    filed = _settings_in(Path(job_file)) if job_file else {}
    merged = _validate(filed).model_dump(exclude_unset=True)
    given = _validate({key: value for key, value in options.items() if value is not None})
    for key, value in given.model_dump(exclude_unset=True).items():
        is_added = isinstance(getattr(given, key), dict)
        merged[key] = {**merged.get(key, {}), **value} if is_added else value
    return _validate(merged)


def _settings_in(job_file: Path) -> dict[str, Any]:
    settings = read_job_file(job_file)
    for key in DATA_KEYS:
        if isinstance(settings.get(key), str) and not is_uri(settings[key]):
            settings[key] = str(job_file.parent / Path(settings[key]).expanduser())
    if isinstance(settings.get("metric"), str) and ".py:" in settings["metric"]:
        settings["metric"] = str(job_file.parent / settings["metric"])
    return settings


def _validate(settings: dict[str, Any]) -> JobSpec:
    for key in settings:
        if key not in SETTINGS:
            raise unknown_name("job setting", key, SETTINGS)
    try:
        return JobSpec.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{first['loc'][0]} cannot be {first['input']!r}: {reason}.") from None
