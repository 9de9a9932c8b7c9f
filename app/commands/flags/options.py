"""Groups of options that several commands take. A group is a function, and its parameters are the options."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

Command = Callable[..., None]


def taking(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Make a decorator that gives a command each group's options.

    The command's parameter of a group's name, if it has one, gets what the group's function returns.
    """

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        borrowed = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            results = {}
            for name, options in borrowed.items():
                result = groups[name](**{option: given.pop(option) for option in options})
                if name in own:
                    results[name] = result
            command(**given, **results)

        parameters: list[inspect.Parameter] = []
        for name in {**own, **groups}:
            parameters += borrowed[name].values() if name in groups else [own[name]]
        set_parameters(run, parameters)
        return run

    return decorate


def set_parameters(function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> None:
    """Make typer see `parameters` as those of a function that takes any keywords."""
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    function.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
