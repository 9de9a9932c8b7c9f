"""Reading a job file, whose values stay text until their setting is known."""

from pathlib import Path
from typing import Any

import yaml

from treetune.inputs.errors import InputError

_MAX_BYTES = 1_000_000
_MAX_NESTING = 12
_MAX_VALUES = 200_000
_EMPTY = ("", "null", "~")


def read_job_file(path: Path) -> dict[str, Any]:
    """Return the settings in a YAML file, without the empty ones, and with underscores in their keys."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"The job file {path} is over 1 MB. Is it the data file?")
        content = path.read_bytes()
        _check_size(content, path)
        # This loader converts nothing, so a column called "no" or "007" keeps its name.
        settings = yaml.load(content, Loader=yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"The job file {path} cannot be read: {error.strerror}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"The job file {path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"The job file {path} must hold settings such as 'budget: 5m', one to a line.")
    return {str(key).replace("-", "_"): value for key, value in settings.items() if value not in _EMPTY}


def _check_size(content: bytes, path: Path) -> None:
    """Count the values before any is built, since a few lines of aliases can stand for billions."""
    n_values = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, n_values))
            anchor_sizes[event.anchor] = _MAX_VALUES  # should it hold an alias of itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, n_before = open_collections.pop()
            anchor_sizes[anchor] = n_values - n_before
        n_values += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > _MAX_NESTING or n_values > _MAX_VALUES:
            raise InputError(
                f"The job file {path} is nested more than {_MAX_NESTING} deep, or has more than {_MAX_VALUES:,} values."
            )
