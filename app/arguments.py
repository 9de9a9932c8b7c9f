"""A search's settings as the arguments of Python functions, so that `help` and scikit-learn see each by its name."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from treetune.search.job.setting import Setting

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_PLACEHOLDER = "**settings:"
_DOCSTRING_WIDTH = 116


def naming_settings(
    settings: Mapping[str, Setting], switch_default: bool | None = None
) -> Callable[[FunctionT], FunctionT]:
    """Make a decorator that spells out a function's `**settings` in its signature and its docstring.

    Args:
        settings: By name. Those that the function already has as parameters are left as they are.
        switch_default: The default that a switch shows. That of any other setting is None.
    """

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        added = {name: setting for name, setting in settings.items() if name not in signature.parameters}
        named = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=switch_default if each.is_switch else None)
            for name, each in added.items()
        ]
        function.__signature__ = signature.replace(parameters=[*own, *named])  # type: ignore[attr-defined]
        function.__doc__ = list_settings(function.__doc__, added)
        return function

    return decorate


def list_settings(docstring: str | None, settings: Mapping[str, Setting]) -> str:
    """Return `docstring` with an entry for each setting in place of its line on `**settings`."""
    lines = []
    for line in (docstring or "").splitlines():
        indent, placeholder, _ = line.partition(_PLACEHOLDER)
        if not placeholder:
            lines.append(line)
            continue
        for name, setting in settings.items():
            entry = f"{name}: {setting.help}"
            lines += textwrap.wrap(entry, _DOCSTRING_WIDTH, initial_indent=indent, subsequent_indent=f"{indent}    ")
    return "\n".join(lines)
