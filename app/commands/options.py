"""Groups of options that several commands take. Each is declared once, as a function's parameters."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from treetune.inputs.errors import InputError

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

Command = Callable[..., None]

Budget = Annotated[str | None, Option(metavar="TIME", help="Wall time for the command: 60s, 10m, 2h.")]
Name = Annotated[str | None, Option(metavar="JOB", help="The job's id. Default: made from the time.")]


def taking(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command each group's options. Its parameter of the group's name, if any, gets the group's result."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        borrowed = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            results = {name: groups[name](**{key: given.pop(key) for key in keys}) for name, keys in borrowed.items()}
            command(**given, **{name: result for name, result in results.items() if name in own})

        in_place = [each for name, parameter in own.items() for each in borrowed.get(name, {name: parameter}).values()]
        appended = [each for name in groups if name not in own for each in borrowed[name].values()]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in in_place + appended]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


@dataclass(frozen=True)
class JobOptions:
    settings: dict[str, Any]
    file: Path | None = None


def job_options(
    data: Annotated[
        str | None, Argument(metavar="DATA", help="A table, a folder of CLASS/*.jpg, or an .npz: a path or a URI.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL[,COL]", help="The column or columns to predict.")] = None,
    task: Annotated[str | None, Option(help="classification or regression. Default: from the target.")] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Scored once, after the picks are made.")] = None,
    budget: Budget = None,
    trials: Annotated[int | None, Option(metavar="N", help="Stop after N trials. With neither: 60s.")] = None,
    families: Annotated[str | None, Option(metavar="A,B", help="Default: all that suit the data.")] = None,
    set: Annotated[list[str] | None, Option("--set", metavar="FAMILY.PARAM=VALUE", help="Pin a parameter.")] = None,
    sampler: Annotated[str | None, Option(metavar="guided|random", help="Default: guided.")] = None,
    max_params: Annotated[int | None, Option(metavar="N", help="No pick has more parameters.")] = None,
    max_latency_ms: Annotated[float | None, Option(metavar="X", help="No pick is slower on one row.")] = None,
    readable: Annotated[bool | None, Option("--readable", help="Spend the whole budget on one hard tree.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Default: log_loss, or rmse.")] = None,
    columns: Annotated[
        list[str] | None, Option("--column", metavar="COL=KIND", help="Read as number, category, date or ignored.")
    ] = None,
    validation: Annotated[str | None, Option(metavar="DATA", help="Validate on these rows.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Keep rows with the same value in one fold.")] = None,
    time: Annotated[str | None, Option(metavar="COL", help="Validate on the latest rows.")] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="How much each row counts.")] = None,
    image_size: Annotated[int | None, Option(metavar="PIXELS", help="Bring images to this square.")] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Cross-validation folds; 1 is one holdout.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Default: one for each core.")] = None,
    parallel_trials: Annotated[int | None, Option(metavar="N", help="Leave other workers to ANT's growth.")] = None,
    gpus_per_trial: Annotated[
        float | None, Option(metavar="X", help="Such as 0.5, or 0 for none. Default: use those found.")
    ] = None,
    trial_timeout: Annotated[str | None, Option(metavar="TIME", help="Fail a trial that takes longer.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: 0.")] = None,
    name: Name = None,
    promote_as: Annotated[str | None, Option(metavar="NAME", help="Then promote the best pick.")] = None,
    config: Annotated[Path | None, Option(metavar="JOB.yaml", help="A job file. Flags overrule it.")] = None,
) -> JobOptions:
    settings = dict(locals())  # each parameter has its setting's name
    del settings["config"]
    settings["set"] = dict(_assignment(pin, "--set", "FAMILY.PARAM=VALUE") for pin in set or [])
    settings["columns"] = dict(_assignment(column, "--column", "COL=KIND") for column in columns or [])
    return JobOptions(settings, config)


def dialect_options(
    separator: Annotated[str | None, Option(metavar="CHAR", help="Between cells, or 'tab'. Default: found.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252. Default: found.")] = None,
    header: Annotated[str | None, Option(metavar="LINE|none", help="Where the names are. Default: found.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="Of a workbook.")] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The mark in numbers such as 1.234.")] = None,
    date_order: Annotated[str | None, Option(metavar="dmy|mdy", help="Of dates such as 01/02/2024.")] = None,
    missing: Annotated[list[str] | None, Option(metavar="VALUE", help="Stands for a gap; once for each.")] = None,
) -> dict[str, Any]:
    return {name: value for name, value in locals().items() if value is not None}


def with_dialect(path: str, settings: dict[str, Any]) -> "TableSource":
    """The bare path if nothing is set, since it may be that of images."""
    if not settings:
        return path
    from treetune.inputs.tables import TableFile
    from treetune.search.job.spec import make_spec

    return TableFile(path, make_spec(settings).dialect)


def _assignment(text: str, flag: str, form: str) -> tuple[str, str]:
    key, equals, value = text.rpartition("=")
    if not equals:
        raise InputError(f"{flag} takes {form}, not {text!r}.")
    return key, value
