"""How fast a trained model answers."""

import copy
import time

from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.training.device import CPU, device_of
from treetune.models.training.rows import chunk_size_for

_LATENCY_RUNS = 15
_LATENCY_SECONDS = 0.1


def timed_predictions(model: Model, x: Array) -> tuple[Array, float]:
    """Return the model's predictions for `x`, and the seconds that each took."""
    began = time.perf_counter()
    predictions = model.predict(x)
    return predictions, (time.perf_counter() - began) / len(predictions)


def seconds_per_row_on_cpu(model: Model, x: Array) -> float:
    """Time a model on one batch of `x`. Picks are scored and served on a CPU, so the model is moved there for good."""
    model.cpu()
    sample = x[: chunk_size_for(x[0].size)]
    model.predict(sample[:1])  # a process's first pass on the CPU is slow
    return timed_predictions(model, sample)[1]


def latency_ms(model: Model, row: Array) -> float:
    """Measure the least CPU time taken to answer one encoded row, which a busy machine hardly changes."""
    if device_of(model.tree) != CPU:
        model = Model(model.family, model.config, model.scaling, copy.deepcopy(model.tree).cpu(), model.backbone)
    model.predict(row)
    times: list[float] = []
    while len(times) < _LATENCY_RUNS and sum(times) < _LATENCY_SECONDS:
        started = time.thread_time()
        model.predict(row)
        times.append(time.thread_time() - started)
    return 1000 * min(times)
