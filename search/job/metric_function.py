"""A user's Python function as a job's metric. It is pickled, since the trials run in other processes."""

import base64
import inspect
import pkgutil
import re
import runpy
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

_INSTALLED = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


class MetricFunction(BaseModel):
    """A function of the targets and the predictions, turned into a loss that is about 0 for perfect predictions."""

    model_config = ConfigDict(frozen=True)

    name: str
    pickled: str = Field(repr=False)
    sign: int = 1
    """-1 if the function's higher values are the better ones."""
    perfect: float = 0.0
    """What is subtracted from its value."""

    def __call__(self, y: Any, predicted: Any) -> float:
        """Return the loss. One target, and the second of two classes' probability, are passed on as vectors."""
        if y.ndim == 1 and predicted.shape[1] == 2:
            predicted = predicted[:, 1]
        elif predicted.shape[1] == 1:
            y, predicted = y[:, 0], predicted[:, 0]
        return self.sign * (float(_unpickled(self.pickled)(y.copy(), predicted.copy())) - self.perfect)


def as_metric_function(value: object) -> object:
    """Let a function, FILE.py:FUNCTION or MODULE:FUNCTION stand for a `MetricFunction`."""
    if isinstance(value, str) and ":" in value:
        value = _find(value)
    if isinstance(value, MetricFunction) or not callable(value):
        return value
    innermost = getattr(value, "func", value)  # of a functools.partial
    name = getattr(innermost, "__name__", type(innermost).__name__)
    return MetricFunction(name=name if re.fullmatch(r"\w+", name) else "custom", pickled=_pickled(value, innermost))


def _find(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    try:
        found = runpy.run_path(place)[name] if place.endswith(".py") else pkgutil.resolve_name(reference)
    except Exception as error:  # the user's own code may raise anything
        raise ValueError(f"that function cannot be loaded ({type(error).__name__}: {error})") from error
    if not callable(found):
        raise ValueError(f"{name} is no function")
    return found


def _pickled(function: object, innermost: object) -> str:
    """Pickle a function with its code, unless it is of an installed package. A worker has none of the user's files."""
    import cloudpickle

    module = inspect.getmodule(innermost)
    file = getattr(module, "__file__", None)
    is_own = file is not None and not any(map(Path(file).is_relative_to, _INSTALLED))
    if is_own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return base64.b64encode(cloudpickle.dumps(function)).decode()
    except Exception as error:  # as may whatever it refers to
        raise ValueError(f"it cannot be sent to the workers ({error})") from error
    finally:
        if is_own:
            cloudpickle.unregister_pickle_by_value(module)


@cache
def _unpickled(pickled: str) -> Callable[[Any, Any], float]:
    import cloudpickle

    function: Callable[[Any, Any], float] = cloudpickle.loads(base64.b64decode(pickled))
    return function
