"""A search's settings as flags. Their values stay text until `make_spec` checks them, as a job file's do."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from treetune.commands.flags.options import set_parameters
from treetune.inputs.errors import InputError
from treetune.search.job.setting import Group
from treetune.search.job.spec import SETTINGS, JobSpec, make_spec

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

_Data = Annotated[str | None, Argument(metavar="DATA", help=SETTINGS["data"].help)]
_JobFile = Annotated[Path | None, Option(metavar="JOB.yaml", help="A job file. Flags overrule it.")]


@dataclass(frozen=True)
class JobOptions:
    """The settings that were given as flags, and the job file that they overrule."""

    settings: dict[str, Any]
    file: Path | None

    def spec(self, dialect: dict[str, Any]) -> JobSpec:
        """Check them, together with the result of `dialect_options`."""
        return make_spec(self.settings | dialect, self.file)


def job_options(config: Path | None, **flags: Any) -> JobOptions:
    """Gather the data, the flags of a search, and `--config`."""
    return JobOptions(_given(flags), config)


def dialect_options(**flags: Any) -> dict[str, Any]:
    """Gather the flags that say how to read a table's file."""
    return _given(flags)


def refit_options(**flags: Any) -> dict[str, Any]:
    """Gather the flags of a search that a refit takes too."""
    return _given(flags)


def with_dialect(path: str, dialect: dict[str, Any]) -> "TableSource":
    """Join a path to the result of `dialect_options`. Without any, it stays bare, since it may be that of images."""
    if not dialect:
        return path
    from treetune.inputs.tables import TableFile

    return TableFile(path, make_spec(dialect).dialect)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: _as_setting(name, value) for name, value in flags.items() if value is not None}


def _as_setting(name: str, value: Any) -> Any:
    """Turn the values of a repeated KEY=VALUE flag into a dictionary, and leave any other as it is."""
    setting = SETTINGS[name]
    if setting.split is None:
        return value[0] if setting.refuses_two_values and len(value) == 1 else value
    assignments: dict[str, str] = {}
    for text in value:
        key, equals, assigned = setting.split(text)
        if not equals:
            raise InputError(f"{setting.flag_for(name)} takes {setting.metavar}, not {text!r}.")
        if setting.refuses_two_values and assignments.get(key, assigned) != assigned:
            raise InputError(
                f"{setting.flag_for(name)} gives {key!r} both {assignments[key]} and {assigned}. Give one."
            )
        assignments[key] = assigned
    return assignments


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _flags(group: Group) -> list[inspect.Parameter]:
    parameters = []
    for name, setting in SETTINGS.items():
        if setting.group != group or not setting.has_flag:
            continue
        kind: Any = bool if setting.is_switch else str
        help_text = setting.help
        if setting.repeats or setting.refuses_two_values:
            kind = list[str]
        if setting.repeats:
            help_text += " Give it once for each."
        option = Option(setting.flag_for(name), metavar=setting.metavar or None, help=help_text)
        parameters.append(_parameter(name, Annotated[kind | None, option]))
    return parameters


set_parameters(job_options, [_parameter("data", _Data), *_flags("job"), _parameter("config", _JobFile)])
set_parameters(refit_options, [flag for flag in _flags("job") if SETTINGS[flag.name].for_refit])
set_parameters(dialect_options, _flags("file"))
