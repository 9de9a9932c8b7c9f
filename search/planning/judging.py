"""What a job's trials are judged by: its metric, with the positive class and the costs."""

import math
from dataclasses import replace

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.metrics import COST, DEFAULT_METRICS, METRICS, ORACLE_ACCURACY, Array, Metric, get_metric
from treetune.search.job.metric_function import MetricFunction
from treetune.search.job.spec import JobSpec

_DOUBT = 1e-9  # in a perfect probability, so that its logarithm is finite
_HOW_IT_IS_CALLED = (
    "It is called as function(y_true, y_pred) and returns one number. With two classes y_true is 0 or 1 and y_pred the "
    "positive class's probability; with more, they are class indices and a matrix of probabilities."
)


def check_metric(metric: str | MetricFunction | None, cost_ratio: float | None) -> None:
    """Refuse an unknown metric, and one that does not go with `cost_ratio`."""
    if not isinstance(metric, str):
        return
    is_of_labels = get_metric(metric).of_labels or metric == ORACLE_ACCURACY
    if metric == COST and cost_ratio is None:
        raise InputError("The metric cost needs --cost-ratio X: how many false alarms a missed positive costs.")
    if metric != COST and cost_ratio is not None and is_of_labels:
        raise InputError(f"--cost-ratio and --metric {metric} would each choose the labels. Give one of them.")


def metric_for(metric: str | MetricFunction | None, cost_ratio: float | None, problem: Problem) -> Metric:
    """Return the metric that these settings mean for `problem`, or raise an `InputError` if they do not suit it."""
    check_metric(metric, cost_ratio)
    if cost_ratio is not None and (problem.task, problem.n_outputs) != ("classification", 2):
        found = "is a regression" if problem.task == "regression" else f"has {problem.n_outputs} classes"
        raise InputError(f"--cost-ratio needs two classes, and this task {found}. Drop it.")
    if isinstance(metric, MetricFunction):
        named = Metric(metric.name, problem.task, metric, is_custom=True)
    else:
        named = get_metric(metric or (COST if cost_ratio else DEFAULT_METRICS[problem.task]))
    if named.task != problem.task:
        raise InputError(f"The metric {named.name} is for {named.task}, and this task is {problem.task}.")
    return replace(named.about(problem.positive, cost_ratio), scales=problem.target_scales)


def positive_warnings(spec: JobSpec, metric: Metric, dataset: Dataset) -> list[str]:
    """Warn if it matters which class is positive, and the one that was taken for it is the commoner."""
    problem = dataset.problem
    matters = problem.n_outputs == 2 and (metric.name == "f1" or metric.cost_ratio is not None)
    if not matters or spec.positive is not None:
        return []
    share = float((dataset.examples.y == problem.positive).mean())
    if share <= 0.5:
        return []
    return [
        f"The positive class is taken to be {problem.outputs[problem.positive]!r}, which {share:.0%} of the rows have. "
        f"If you mean to find the other, give --positive {problem.outputs[1 - problem.positive]!r}."
    ]


def with_tried_function(spec: JobSpec, dataset: Dataset) -> JobSpec:
    """Return the spec with its metric, if that is a function, made a loss by `as_loss`."""
    if not isinstance(spec.metric, MetricFunction):
        return spec
    return spec.model_copy(update={"metric": as_loss(spec.metric, dataset.problem, dataset.validation_targets())})


def as_loss(function: MetricFunction, problem: Problem, y: Array) -> MetricFunction:
    """Find which way a function points, by what it gives perfect predictions of `y` and a constant guess.

    A gain becomes its shortfall from perfect, and a loss that can be negative its excess over that. The name says so.

    Raises:
        InputError: It fails on these, or does not tell them apart.
    """
    is_classification = problem.task == "classification"
    truth = (y[:, None] == np.arange(problem.n_outputs)).astype(np.float64) if is_classification else y
    perfect_predictions = truth * (1 - _DOUBT) + _DOUBT / problem.n_outputs if is_classification else y
    metric = metric_for(function, None, problem)
    try:
        perfect = metric.scored(y, perfect_predictions)
        guess = metric.scored(y, np.tile(truth.mean(axis=0), (len(y), 1)))
    except Exception as error:  # the user's own code may raise anything
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise InputError(f"The metric {function.name} fails with {cause}. {_HOW_IT_IS_CALLED}") from error
    if not math.isfinite(perfect - guess) or perfect == guess:
        raise InputError(
            f"The metric {function.name} gives perfect predictions {perfect:g}, and a constant guess {guess:g}. "
            f"It must give two different, finite numbers. {_HOW_IT_IS_CALLED}"
        )
    if perfect > guess:
        return function.model_copy(update={"name": f"{function.name}_shortfall", "sign": -1, "perfect": perfect})
    if perfect < 0:
        return function.model_copy(update={"name": f"{function.name}_excess", "perfect": perfect})
    return function.model_copy(update={"name": f"own_{function.name}"}) if function.name in METRICS else function
