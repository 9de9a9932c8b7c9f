"""One trial: train a config on each fold, and score it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from treetune.inputs.dataset import Dataset, Examples
from treetune.models.deadline import Deadline
from treetune.models.learner import Fit, FitContext, Mapper, SerialMapper
from treetune.models.measuring import measure
from treetune.models.metrics import ORACLE_ACCURACY, Array, accuracy, all_scores, get_metric
from treetune.models.model import Model, Scaling
from treetune.models.neural_tree import NeuralTree, count_parameters
from treetune.models.registry import get_family
from treetune.models.rows import TrainingData
from treetune.models.training import Checkpoint, DivergedError
from treetune.workers.messages import CurvePoint, Rung, TrialOrder, TrialResult

MakeMapper = Callable[[TrainingData, Scaling, int], Mapper]
"""Given a fold's rows, the scaling that made them, and the fold's number."""

_RUNGS = (0.35, 0.65)
_SCORING_PASSES = 2
_LATENCY_RUNS = 9


@dataclass(frozen=True)
class _Fold:
    model: Model
    fit: Fit
    validation: Examples
    predictions: Array
    seconds_per_row: float
    figures: dict[str, Any]


class Trial:
    """`on_rung` may end the trial by raising."""

    def __init__(
        self,
        order: TrialOrder,
        dataset: Dataset,
        on_rung: Callable[[Rung], None] = lambda rung: None,
        make_mapper: MakeMapper = lambda data, scaling, fold: SerialMapper(data),
    ) -> None:
        self._order, self._original = order, dataset
        self._on_rung, self._make_mapper = on_rung, make_mapper
        self._family, self._metric = get_family(order.family), get_metric(order.metric)
        backbone = self._family.frozen_backbone(order.config)
        self._dataset = dataset.seen_through(backbone.key) if backbone else dataset
        self._features = dataset.features[backbone.key] if backbone else None
        self._frozen_params = self._features.params if self._features else 0
        self._curve: list[CurvePoint] = []
        self._artifacts: dict[str, Any] = {}
        self._rungs_passed = 0

    def run(self) -> TrialResult:
        seconds = max(min(self._order.seconds, self._order.deadline.seconds_left), self._order.least_seconds)
        deadline, n_folds = Deadline().within(seconds), self._dataset.n_folds
        folds: list[_Fold] = []
        for number in range(n_folds):
            folds.append(self._train_fold(number, deadline.share(1 / (n_folds - number))))
            if len(folds) <= len(_RUNGS) and len(folds) < n_folds:
                errors = [self._error(fold.model, fold.validation) for fold in folds]
                self._pass_rung(statistics.mean(errors), folds[0].model.tree)
        return self._result(folds)

    def _train_fold(self, number: int, deadline: Deadline) -> _Fold:
        order, dataset, began = self._order, self._dataset, time.perf_counter()
        torch.manual_seed(int(np.random.SeedSequence([order.seed, number]).generate_state(1)[0]))
        scaling = Scaling(order.family, order.config, dataset.problem)
        scaling.fit(dataset, number)
        data = scaling.training_data(dataset, number)
        rows = dataset.validation_rows(number)
        validation = Examples(dataset.examples.x[rows], dataset.examples.y[rows])

        def observe(tree: NeuralTree, checkpoint: Checkpoint) -> None:
            if number == 0:
                self._curve.append((checkpoint.progress, checkpoint.train_loss, checkpoint.val_loss))
            # With several folds, whole folds are the rungs.
            while dataset.n_folds == 1 and self._rung_is_due(checkpoint.progress):
                self._pass_rung(self._error(Model(order.family, order.config, scaling, tree), validation), tree)

        artifacts = {} if number else self._artifacts
        mapper = self._make_mapper(data, scaling, number)
        rows_to_score = _SCORING_PASSES * len(rows) + order.n_test_rows
        context = FitContext(
            mapper,
            deadline,
            observe,
            max_params=order.max_params and order.max_params - self._frozen_params,
            rows_to_score=rows_to_score,
            artifacts=artifacts,
            backbone_weights=self._features.weights.tobytes() if self._features else None,
            training_images=lambda index: torch.from_numpy(
                self._original.images(dataset.training_rows(number)[index.numpy()])
            ),
        )
        fit = self._family.learner(order.config, dataset.problem).fit(data, context)
        artifacts |= fit.artifacts
        model = Model(order.family, order.config, scaling, fit.tree)
        started = time.perf_counter()
        predictions = model.predict(validation.x)
        if not np.isfinite(predictions).all():
            raise DivergedError("Training diverged: some predictions are not finite. Lower learning_rate.")
        seconds_per_row = (time.perf_counter() - started) / len(rows)
        figures = measure(model, dataset.problem, validation, predictions, seconds_per_row, started - began)
        return _Fold(model, fit, validation, predictions, seconds_per_row, figures)

    def _rung_is_due(self, progress: float) -> bool:
        return self._rungs_passed < len(_RUNGS) and _RUNGS[self._rungs_passed] <= progress < 1

    def _pass_rung(self, error: float, tree: NeuralTree) -> None:
        self._on_rung(
            Rung(
                self._rungs_passed,
                error,
                count_parameters(tree) + self._frozen_params,
                tuple(self._curve),
                self._artifacts,
            )
        )
        self._rungs_passed += 1

    def _error(self, model: Model, examples: Examples) -> float:
        predict = model.predict_heads if self._metric.name == ORACLE_ACCURACY else model.predict
        return self._metric.error(examples.y, predict(examples.x))

    def _result(self, folds: list[_Fold]) -> TrialResult:
        first, task, y = folds[0], self._dataset.problem.task, self._dataset.validation_targets()
        predictions = np.concatenate([fold.predictions for fold in folds])
        heads = None
        if task == "classification" and (self._family.has_heads or self._metric.name == ORACLE_ACCURACY):
            heads = np.concatenate([fold.model.predict_heads(fold.validation.x) for fold in folds])
        return TrialResult(
            members=tuple(replace(fold.model.to_saved(), figures=fold.figures) for fold in folds),
            predictions=predictions,
            scores=all_scores(task, y, predictions, heads),
            fold_sizes=tuple((count_parameters(fold.model), fold.model.tree.n_leaves) for fold in folds),
            frozen_params={first.model.backbone.key: self._frozen_params} if first.model.backbone else {},
            latency_ms=_latency_ms(first.model, first.validation.x[:1]),
            seconds_per_row=sum(fold.seconds_per_row for fold in folds),
            curve=tuple(self._curve),
            metrics={**first.fit.metrics, **self._other_inferences(folds, y, predictions)},
            artifacts=self._artifacts,
        )

    def _other_inferences(self, folds: list[_Fold], y: Array, served: Array) -> dict[str, float]:
        metrics = {}
        for name in folds[0].model.tree.inferences():
            predicted = np.concatenate([fold.model.predict(fold.validation.x, name) for fold in folds])
            metrics[f"val_{name}_error"] = self._metric.error(y, predicted)
            if self._dataset.problem.task == "classification":
                metrics[f"val_{name}_accuracy"] = accuracy(y, predicted)
                metrics[f"val_{name}_fidelity"] = accuracy(served.argmax(axis=1), predicted)
        return metrics


def _latency_ms(model: Model, row: Array) -> float:
    """The median time to answer one encoded row."""
    times = []
    for _ in range(_LATENCY_RUNS):
        started = time.perf_counter()
        model.predict(row)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
