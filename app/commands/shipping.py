"""Taking a model elsewhere: as files, or behind HTTP."""

from collections.abc import Callable

COMMANDS: list[Callable[..., None]] = []
