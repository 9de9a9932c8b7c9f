"""One trial: train a config on each fold, and score it."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from treetune.inputs.dataset import Dataset, Examples
from treetune.models.base.learner import Fit, FitContext, Mapper, SerialMapper
from treetune.models.explain.measuring import measure
from treetune.models.metrics import ORACLE_ACCURACY, Array, accuracy, all_scores, get_metric
from treetune.models.model import Model, Scaling
from treetune.models.registry import FAMILIES
from treetune.models.saved import SavedMember
from treetune.models.training.deadline import Deadline
from treetune.models.training.device import CPU, Device, device_of
from treetune.models.training.loop import Checkpoint, DivergedError
from treetune.models.training.neural_tree import NeuralTree, count_parameters
from treetune.models.training.rows import TrainingData, chunk_size_for
from treetune.workers.messages import CurvePoint, Rung, TrialOrder, TrialResult

MakeMapper = Callable[[TrainingData, Scaling, int], Mapper]
"""Given a fold's rows, the scaling that made them, and the fold's number."""

_RUNGS = (0.35, 0.65)
_SCORING_PASSES = 2
_LATENCY_RUNS = 15
_LATENCY_SECONDS = 0.1


@dataclass(frozen=True)
class _Fold:
    model: Model
    fit: Fit
    validation: Examples
    predictions: Array
    seconds_per_row: float
    figures: dict[str, Any]


class Trial:
    """`on_rung` may end the trial by raising. However it ends, its memory on `device` is given back."""

    def __init__(
        self,
        order: TrialOrder,
        dataset: Dataset,
        on_rung: Callable[[Rung], None] = lambda rung: None,
        make_mapper: MakeMapper = lambda data, scaling, fold: SerialMapper(data),
        device: Device | None = None,
    ) -> None:
        self._device = device or Device.find(order.gpus)
        self._order, self._original = order, dataset
        self._on_rung, self._make_mapper = on_rung, make_mapper
        self._family, self._metric = FAMILIES[order.family], get_metric(order.metric)
        backbone = self._family.frozen_backbone(order.config)
        self._dataset = dataset.seen_through(backbone.key) if backbone else dataset
        self._features = dataset.features[backbone.key] if backbone else None
        self._frozen_params = self._features.params if self._features else 0
        self._curve: list[CurvePoint] = []
        self._artifacts: dict[str, Any] = {}
        self._rungs_passed = 0

    def run(self) -> TrialResult:
        return self._device.run(self._train_folds)

    def _train_folds(self) -> TrialResult:
        seconds = max(min(self._order.seconds, self._order.deadline.seconds_left), self._order.least_seconds)
        deadline, n_folds = Deadline().within(seconds), self._dataset.n_folds
        folds: list[_Fold] = []
        for number in range(n_folds):
            folds.append(self._train_fold(number, deadline.share(1 / (n_folds - number))))
            if len(folds) <= len(_RUNGS) and len(folds) < n_folds:
                errors = [self._error(fold.model, fold.validation) for fold in folds]
                self._pass_rung(statistics.mean(errors), folds[0].model)
        return self._result(folds)

    def _train_fold(self, number: int, deadline: Deadline) -> _Fold:
        order, dataset, began = self._order, self._dataset, time.perf_counter()
        torch.manual_seed(int(np.random.SeedSequence([order.seed, number]).generate_state(1)[0]))
        learner = self._family.learner(order.config, dataset.problem)
        scaling = learner.scaling()
        scaling.fit(dataset, number)
        data = scaling.training_data(dataset, number, self._device)
        rows = dataset.validation_rows(number)
        validation = Examples(dataset.examples.x[rows], dataset.examples.y[rows])

        def observe(tree: NeuralTree, checkpoint: Checkpoint) -> None:
            if number == 0:
                self._curve.append((checkpoint.progress, checkpoint.train_loss, checkpoint.val_loss))
            # With several folds, whole folds are the rungs.
            while dataset.n_folds == 1 and self._rung_is_due(checkpoint.progress):
                model = self._model(scaling, tree)
                self._pass_rung(self._error(model, validation), model)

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
        fit = learner.fit(data, context)
        artifacts |= fit.artifacts
        model = self._model(scaling, fit.tree)
        started = time.perf_counter()
        predictions = model.predict(validation.x)
        if not np.isfinite(predictions).all():
            raise DivergedError("Training diverged: some predictions are not finite. Lower learning_rate.")
        seconds_per_row = (time.perf_counter() - started) / len(rows)
        figures = measure(
            model, dataset.problem, validation, predictions, seconds_per_row, started - began, number == 0
        )
        return _Fold(model, fit, validation, predictions, seconds_per_row, figures)

    def _model(self, scaling: Scaling, tree: NeuralTree) -> Model:
        config = self._order.config
        backbone = self._family.frozen_backbone(config)
        return Model(self._family.public_name, config, scaling, tree, backbone, self._device)

    def _rung_is_due(self, progress: float) -> bool:
        return self._rungs_passed < len(_RUNGS) and _RUNGS[self._rungs_passed] <= progress < 1

    def _pass_rung(self, error: float, model: Model) -> None:
        self._on_rung(
            Rung(
                self._rungs_passed,
                error,
                count_parameters(model.tree) + self._frozen_params,
                tuple(self._curve),
                self._artifacts,
                _latency_ms(model, self._dataset.examples.x[:1]),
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
        metrics = first.fit.metrics | self._other_inferences(folds, y, predictions) | self._device.metrics()
        seconds_per_row = sum(map(_seconds_per_row_on_cpu, folds))
        return TrialResult(
            members=tuple(map(self._member, folds)),
            predictions=predictions,
            scores=all_scores(task, y, predictions, heads),
            fold_sizes=tuple((count_parameters(fold.model), fold.model.tree.n_leaves) for fold in folds),
            frozen_params={first.model.backbone.key: self._frozen_params} if first.model.backbone else {},
            latency_ms=_latency_ms(first.model, first.validation.x[:1]),
            seconds_per_row=seconds_per_row,
            curve=tuple(self._curve),
            metrics=metrics,
            artifacts=self._artifacts,
        )

    def _member(self, fold: _Fold) -> SavedMember:
        answers = fold.model.predict(self._dataset.examples.x[self._dataset.sample_rows()])
        return replace(fold.model.to_saved(), figures=fold.figures, sample_answers=answers.tolist())

    def _other_inferences(self, folds: list[_Fold], y: Array, served: Array) -> dict[str, float]:
        metrics = {}
        for name in folds[0].model.tree.inferences():
            predicted = np.concatenate([fold.model.predict(fold.validation.x, name) for fold in folds])
            metrics[f"val_{name}_error"] = self._metric.error(y, predicted)
            if self._dataset.problem.task == "classification":
                metrics[f"val_{name}_accuracy"] = accuracy(y, predicted)
                metrics[f"val_{name}_fidelity"] = accuracy(served.argmax(axis=1), predicted)
        return metrics


def _seconds_per_row_on_cpu(fold: _Fold) -> float:
    """Picks are scored and served on a CPU, so the model is moved there for all timing."""
    if device_of(fold.model.tree) == CPU:
        return fold.seconds_per_row
    model, x = fold.model.cpu(), fold.validation.x
    sample = x[: chunk_size_for(x[0].size)]
    model.predict(sample[:1])  # a process's first pass on the CPU is slow
    started = time.perf_counter()
    model.predict(sample)
    return (time.perf_counter() - started) / len(sample)


def _latency_ms(model: Model, row: Array) -> float:
    """The least CPU time taken to answer one encoded row, which a busy machine hardly changes."""
    if device_of(model.tree) != CPU:
        model = Model(model.family, model.config, model.scaling, copy.deepcopy(model.tree).cpu(), model.backbone)
    model.predict(row)
    times: list[float] = []
    while len(times) < _LATENCY_RUNS and sum(times) < _LATENCY_SECONDS:
        started = time.thread_time()
        model.predict(row)
        times.append(time.thread_time() - started)
    return 1000 * min(times)
