"""Plain models on the search's own folds, to show what the trees are worth. They share the cores with the trials."""

import logging
import threading
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.models.metrics import DEFAULT_METRICS, Array, Metric, accuracy, get_metric
from treetune.search.job.records import Scores
from treetune.search.results.comparing.baseline_models import Fitter, Predict, TooCostlyError, fitters_for
from treetune.search.results.comparing.baseline_scale import fit_for_metric
from treetune.search.results.margins import Blocks, Errors

logger = logging.getLogger(__name__)

_CHUNK_VALUES = 4_000_000
_PATIENCE_SECONDS = 8.0


@dataclass(frozen=True)
class Baseline:
    """A plain model that has been cross-validated."""

    validation_predictions: Array
    predict: Predict
    """By the first fold's model."""

    def scores(self, dataset: Dataset, test: Examples | None, metric: Metric) -> Scores:
        """Score it on the validation rows, and on `test` if there is any."""
        decision = metric.decision_for(dataset.validation_targets(), self.validation_predictions)

        def scored(split: str, y: Array, predicted: Array) -> dict[str, float | None]:
            hits = accuracy(y, decision.votes(predicted)) if metric.task == "classification" else None
            return {f"{split}_error": metric.error(y, predicted, decision), f"{split}_accuracy": hits}

        scores = scored("val", dataset.validation_targets(), self.validation_predictions)
        if test:
            scores |= scored("test", test.y, self.predict(test.x))
        return Scores.model_validate(scores)


class Baselines:
    """A job's baselines, fitted in the background, the cheapest first. One that fails or is slow holds up no other.

    Attributes:
        errors: Those on the validation rows of each that has finished in time, by its name.
    """

    def __init__(self, dataset: Dataset, test: Examples | None, metric: Metric, budget_seconds: float = 60.0) -> None:
        self._dataset = dataset
        self._test = test
        self._metric = metric
        self._fitters = fitters_for(dataset.problem, budget_seconds)
        self.errors: dict[str, Errors] = {}
        self._outcomes: dict[str, Scores | str] = {}
        self._one_is_done = threading.Condition()
        self._is_over = False

    def start(self) -> None:
        """Fit the constant, and begin the others in a thread."""
        self._fit("constant")
        threading.Thread(target=self._fit_the_rest, name="baselines", daemon=True).start()

    def finish(self, seconds: float) -> tuple[dict[str, Scores], list[str]]:
        """Return the scores of those that are done within `seconds`, and a warning for each of the others."""
        with self._one_is_done:
            self._one_is_done.wait_for(lambda: len(self._outcomes) == len(self._fitters), seconds)
            self._is_over = True
            outcomes = {name: self._outcomes.get(name, "did not finish within the budget") for name in self._fitters}
        scores = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Scores)}
        return scores, [f"The {name} baseline {why}." for name, why in outcomes.items() if name not in scores]

    def _fit_the_rest(self) -> None:
        for name in [*self._fitters][1:]:
            if not self._is_over:
                thread = threading.Thread(target=self._fit, args=(name,), name=f"baseline-{name}", daemon=True)
                thread.start()
                thread.join(_PATIENCE_SECONDS)

    def _fit(self, name: str) -> None:
        outcome: Scores | str
        errors = None
        started = time.thread_time()
        try:
            baseline = _cross_validate(self._dataset, self._fitters[name], self._metric)
            outcome = baseline.scores(self._dataset, self._test, self._metric)
            errors = Blocks(self._dataset).errors(baseline.validation_predictions, self._metric)
        except TooCostlyError as error:
            outcome = f"is left out: {error}"
        except Exception as error:  # it is only a comparison, and must not cost the job its result
            logger.exception("The %s baseline failed", name)
            outcome = f"failed with {type(error).__name__}: {str(error).rstrip('.')}"
        logger.info("The %s baseline took %.2f CPU seconds", name, time.thread_time() - started)
        with self._one_is_done:
            self._outcomes[name] = outcome
            if errors and not self._is_over:
                self.errors[name] = errors
            self._one_is_done.notify_all()


def fit_baseline(dataset: Dataset, name: str, metric: Metric | None = None) -> Baseline:
    """Cross-validate one baseline, in this thread, by `metric` or else by the task's default one."""
    fitter = fitters_for(dataset.problem, budget_seconds=60.0)[name]
    return _cross_validate(dataset, fitter, metric or get_metric(DEFAULT_METRICS[dataset.problem.task]))


def _cross_validate(dataset: Dataset, fit: Fitter, metric: Metric) -> Baseline:
    """Fit a baseline on each fold. Of several sizes, keep the one that validates best, as the best trial is."""
    folds = [fit_for_metric(fit, dataset, dataset.training_rows(fold), metric) for fold in range(dataset.n_folds)]
    x = dataset.examples.x
    y = dataset.validation_targets()
    sizes = []
    for models in zip(*folds, strict=False):
        predictions = [_in_chunks(model, x, dataset.validation_rows(fold)) for fold, model in enumerate(models)]
        sizes.append(Baseline(np.concatenate(predictions), partial(_in_chunks, models[0])))
    return min(sizes, key=lambda baseline: metric.error(y, baseline.validation_predictions))


def _in_chunks(model: Predict, x: Array, rows: Array | None = None) -> Array:
    if rows is None:
        rows = np.arange(len(x))
    size = max(1, _CHUNK_VALUES // x[0].size)
    return np.concatenate([model(x[rows[start : start + size]]) for start in range(0, len(rows), size)])
