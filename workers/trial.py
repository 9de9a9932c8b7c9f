"""One trial: train a config on each fold, and score it."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from treetune.inputs.dataset import Dataset, Examples
from treetune.models.base.held_out import HeldOutRows
from treetune.models.base.learner import Fit, FitContext, Mapper, SerialMapper
from treetune.models.base.precedent import Precedent
from treetune.models.base.refitting import RefittingLearner
from treetune.models.explain.measuring import measure, measure_shipped
from treetune.models.loading import load_member
from treetune.models.metrics import ORACLE_ACCURACY, Array, accuracy, all_scores, get_metric
from treetune.models.model import Model
from treetune.models.registry import FAMILIES
from treetune.models.saved import SavedMember
from treetune.models.training.deadline import Deadline
from treetune.models.training.device import CPU, Device, device_of
from treetune.models.training.loop import Checkpoint, DivergedError
from treetune.models.training.neural_tree import NeuralTree, count_parameters
from treetune.models.training.rows import TrainingData, chunk_size_for
from treetune.models.training.scaling import Scaling
from treetune.workers.messages import (
    BEST_EPOCHS,
    FIRST_FOLD_ERROR,
    SHORT_RUN_SHARE,
    CurvePoint,
    Heat,
    Refit,
    Rung,
    TrialOrder,
    TrialResult,
)

MakeMapper = Callable[[TrainingData, Scaling, int], Mapper]
"""Given a fold's rows, the scaling that made them, and the fold's number."""

_RUNGS = (0.35, 0.65)  # as shares of the training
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


def _serial_mapper(data: TrainingData, scaling: Scaling, fold: int) -> Mapper:
    return SerialMapper(data)


class Trial:
    """The training and scoring of one config. However it ends, its memory on the device is given back.

    Args:
        order: What to train, and within which limits.
        dataset: The rows, with their folds and any frozen backbone's features.
        on_rung: Hears the trial's standing at each rung, and may end the trial by raising.
        make_mapper: Makes the `map` of each fold. By default all jobs run in this process.
        device: Where to train. By default, the order's share of the first GPU, or the CPU.
    """

    def __init__(
        self,
        order: TrialOrder,
        dataset: Dataset,
        on_rung: Callable[[Rung], None] = lambda rung: None,
        make_mapper: MakeMapper = _serial_mapper,
        device: Device | None = None,
    ) -> None:
        self._order = order
        self._on_rung = on_rung
        self._make_mapper = make_mapper
        self._device = device or Device.find(order.gpus)
        self._family = FAMILIES[order.family]
        self._metric = get_metric(order.metric)
        backbone = self._family.frozen_backbone(order.config)
        self._original_dataset = dataset
        self._dataset = dataset.seen_through(backbone.key) if backbone else dataset
        self._features = dataset.features[backbone.key] if backbone else None
        self._frozen_params = self._features.params if self._features else 0
        self._curve: list[CurvePoint] = []
        self._artifacts: dict[str, Any] = {}
        self._best_epochs: dict[int, float] = {}  # by fold
        is_raced = order.is_heat or order.earlier is not None
        self._rungs = () if is_raced or order.precedent else _RUNGS
        self._rungs_passed = 0

    def carry_out(self) -> TrialResult | Heat | Refit:
        """Do what the order asks for: a heat, a refit, or all that is left of the trial."""
        if self._order.precedent is not None:
            return self._device.run(partial(self._refit, self._order.precedent))
        return self._device.run(self._run_heat) if self._order.is_heat else self.run()

    def run(self) -> TrialResult:
        """Train a model on each fold, and score them together."""
        return self._device.run(self._train)

    def _deadline(self) -> Deadline:
        order = self._order
        return Deadline().within(max(min(order.seconds, order.deadline.seconds_left), order.least_seconds))

    def _run_heat(self) -> Heat:
        is_short_run = self._dataset.n_folds == 1
        if is_short_run:
            rows = np.random.default_rng(0).permutation(self._dataset.training_rows(0))
            self._train_on(np.sort(rows[: math.ceil(SHORT_RUN_SHARE * len(rows))]))
        fold = self._train_fold(0, self._deadline())
        standing = self._standing(self._fold_error(fold), fold.model)
        member = None if is_short_run else self._member(fold.model, fold.figures)
        metrics = fold.fit.metrics | self._epoch_metrics()
        return Heat(standing, fold.predictions, member, metrics, fold.fit.notes)

    def _refit(self, precedent: Precedent) -> Refit:
        self._train_on(self._dataset.all_rows())
        fold = self._train_fold(0, self._deadline())
        figures = fold.figures | {"source": "training"}
        if precedent.importance:  # on its own training rows, a column that it has memorised would look important
            figures["importance"] = precedent.importance
        return Refit(
            self._member(fold.model, figures), _size(fold.model), _latency_ms(fold.model, fold.validation.x[:1])
        )

    def _train_on(self, rows: Array) -> None:
        """Train on these rows in place of the fold's. Other workers know only the folds, so nothing is mapped."""
        self._dataset = replace(self._dataset, chosen_training_rows=rows)
        self._make_mapper = _serial_mapper

    def _earlier_folds(self) -> list[_Fold]:
        """Take up the fold that the trial's heat trained, if it did."""
        heat = self._order.earlier
        if heat is None or heat.member is None:
            return []
        self._curve += heat.standing.curve
        self._artifacts |= heat.standing.artifacts
        if BEST_EPOCHS in heat.metrics:
            self._best_epochs[0] = heat.metrics[BEST_EPOCHS]
        model = load_member(heat.member, self._dataset.problem)
        validation = self._validation(0)
        predictions, seconds_per_row = _timed_predictions(model, validation.x)
        fit = Fit(model.tree, heat.metrics, notes=heat.notes)
        return [_Fold(model, fit, validation, predictions, seconds_per_row, heat.member.figures)]

    def _train(self) -> TrialResult:
        order = self._order
        deadline = self._deadline()
        learner = self._family.learner(order.config, self._dataset.problem)
        if isinstance(learner, RefittingLearner):
            return self._train_across_folds(learner, deadline)
        n_folds = self._dataset.n_folds
        folds = self._earlier_folds()
        for number in range(len(folds), n_folds):
            folds.append(self._train_fold(number, deadline.share(1 / (n_folds - number))))
            if len(folds) <= len(self._rungs) and len(folds) < n_folds:
                self._pass_rung(statistics.mean(map(self._fold_error, folds)), folds[0].model)
        return self._result(folds, folds[0].fit)

    def _train_fold(self, number: int, deadline: Deadline) -> _Fold:
        began = time.perf_counter()
        dataset = self._dataset
        self._seed(number)
        learner = self._family.learner(self._order.config, dataset.problem)
        scaling = learner.scaling()
        scaling.fit(dataset, number)
        data = scaling.training_data(dataset, number, self._device)
        context = self._fit_context(number, data, scaling, deadline)
        precedent = self._order.precedent
        fit = learner.fit(data, context) if precedent is None else learner.refit(data, precedent, context)
        if number == 0:
            for checkpoint in fit.curve:
                self._extend_curve(fit.tree, checkpoint)
        context.artifacts.update(fit.artifacts)
        return self._scored_fold(number, scaling, fit, time.perf_counter() - began)

    def _train_across_folds(self, learner: RefittingLearner[Any], deadline: Deadline) -> TrialResult:
        """Have one learner fit all folds and the model that ships. It stops by itself, so there are no rungs."""
        began = time.perf_counter()
        dataset = self._dataset
        self._seed(0)
        scaling = learner.scaling()  # it keeps the user's units, so it has nothing to fit
        data = [scaling.training_data(dataset, number) for number in range(dataset.n_folds)]
        whole = None if dataset.validation_is_given else scaling.all_rows(dataset)
        context = replace(self._fit_context(0, data[0], scaling, deadline), observe=self._extend_curve)
        if dataset.repeats is not None:
            origins = [*map(dataset.training_rows, range(dataset.n_folds)), dataset.all_rows()]
            context = replace(context, origins=list(map(torch.from_numpy, origins)))
        fitted = learner.fit_across(data, whole, context)
        self._artifacts.update(fitted.shipped.artifacts)

        seconds_a_fold = (time.perf_counter() - began) / dataset.n_folds
        folds = [
            self._scored_fold(number, scaling, Fit(tree), seconds_a_fold) for number, tree in enumerate(fitted.folds)
        ]
        result = self._result(folds, fitted.shipped)
        model = self._model(scaling, fitted.shipped.tree)
        held_out = HeldOutRows.of_validation(dataset, result.predictions, were_fitted=whole is not None)
        fold_models = [fold.model for fold in folds]
        figures = measure_shipped(model, fold_models, dataset.problem, held_out, folds[0].seconds_per_row)
        member = self._member(model, figures)
        if whole is None:
            return replace(result, members=(member, *result.members[1:]))
        return replace(result, refit=Refit(member, _size(model)))

    def _seed(self, fold: int) -> None:
        torch.manual_seed(int(np.random.SeedSequence([self._order.seed, fold]).generate_state(1)[0]))

    def _validation(self, fold: int) -> Examples:
        rows = self._dataset.validation_rows(fold)
        return Examples(self._dataset.examples.x[rows], self._dataset.examples.y[rows])

    def _scored_fold(self, number: int, scaling: Scaling, fit: Fit, trained_seconds: float) -> _Fold:
        model = self._model(scaling, fit.tree)
        validation = self._validation(number)
        predictions, seconds_per_row = _timed_predictions(model, validation.x)
        if not np.isfinite(predictions).all():
            raise DivergedError("Training diverged: some predictions are not finite. Lower learning_rate.")
        problem = self._dataset.problem
        figures = measure(model, problem, validation, predictions, seconds_per_row, trained_seconds, number == 0)
        return _Fold(model, fit, validation, predictions, seconds_per_row, figures)

    def _extend_curve(self, tree: NeuralTree, checkpoint: Checkpoint) -> None:
        self._curve.append((checkpoint.progress, checkpoint.train_loss, checkpoint.val_loss))

    def _fit_context(self, number: int, data: TrainingData, scaling: Scaling, deadline: Deadline) -> FitContext:
        """Gather what a learner gets for a fold. Only the first fold's curve and artifacts are kept."""

        def observe(tree: NeuralTree, checkpoint: Checkpoint) -> None:
            self._best_epochs[number] = checkpoint.best_epochs
            if number == 0:
                self._extend_curve(tree, checkpoint)
            # With several folds, whole folds are the rungs.
            while self._dataset.n_folds == 1 and self._rung_is_due(checkpoint.progress):
                model = self._model(scaling, tree)
                self._pass_rung(self._error(model, self._validation(number)), model)

        def training_images(index: torch.Tensor) -> torch.Tensor:
            rows = self._dataset.training_rows(number)[index.numpy()]
            return torch.from_numpy(self._original_dataset.images(rows))

        max_params = self._order.max_params
        if max_params:
            max_params -= self._frozen_params
        return FitContext(
            self._make_mapper(data, scaling, number),
            deadline,
            observe,
            max_params=max_params,
            rows_to_score=_SCORING_PASSES * data.validation.n + self._order.n_test_rows,
            artifacts=self._artifacts if number == 0 else {},
            backbone_weights=self._features.weights.tobytes() if self._features else None,
            training_images=training_images,
        )

    def _model(self, scaling: Scaling, tree: NeuralTree) -> Model:
        config = self._order.config
        backbone = self._family.frozen_backbone(config)
        return Model(self._family.public_name, config, scaling, tree, backbone, self._device)

    def _rung_is_due(self, progress: float) -> bool:
        return self._rungs_passed < len(self._rungs) and self._rungs[self._rungs_passed] <= progress < 1

    def _pass_rung(self, error: float, model: Model) -> None:
        self._on_rung(self._standing(error, model))
        self._rungs_passed += 1

    def _standing(self, error: float, model: Model) -> Rung:
        return Rung(
            step=self._rungs_passed,
            error=error,
            params=count_parameters(model.tree) + self._frozen_params,
            curve=tuple(self._curve),
            artifacts=self._artifacts,
            latency_ms=_latency_ms(model, self._dataset.examples.x[:1]),
        )

    def _epoch_metrics(self) -> dict[str, float]:
        return {BEST_EPOCHS: statistics.fmean(self._best_epochs.values())} if self._best_epochs else {}

    def _fold_error(self, fold: _Fold) -> float:
        if self._metric.name == ORACLE_ACCURACY:
            return self._error(fold.model, fold.validation)
        return self._metric.error(fold.validation.y, fold.predictions)

    def _error(self, model: Model, examples: Examples) -> float:
        predict = model.predict_heads if self._metric.name == ORACLE_ACCURACY else model.predict
        return self._metric.error(examples.y, predict(examples.x))

    def _result(self, folds: list[_Fold], shipped: Fit) -> TrialResult:
        first = folds[0]
        task = self._dataset.problem.task
        y = self._dataset.validation_targets()
        predictions = np.concatenate([fold.predictions for fold in folds])
        heads = None
        if task == "classification" and (self._family.has_heads or self._metric.name == ORACLE_ACCURACY):
            heads = np.concatenate([fold.model.predict_heads(fold.validation.x) for fold in folds])
        metrics = shipped.metrics | self._other_inferences(folds, y, predictions) | self._device.metrics()
        metrics |= {FIRST_FOLD_ERROR: self._fold_error(first), **self._epoch_metrics()}
        seconds_per_row = sum(map(_seconds_per_row_on_cpu, folds))
        return TrialResult(
            members=tuple(self._member(fold.model, fold.figures) for fold in folds),
            predictions=predictions,
            scores=all_scores(task, y, predictions, heads),
            fold_sizes=tuple(_size(fold.model) for fold in folds),
            frozen_params={first.model.backbone.key: self._frozen_params} if first.model.backbone else {},
            latency_ms=_latency_ms(first.model, first.validation.x[:1]),
            seconds_per_row=seconds_per_row,
            curve=tuple(self._curve),
            metrics=metrics,
            artifacts=self._artifacts,
            notes=shipped.notes,
        )

    def _member(self, model: Model, figures: dict[str, Any]) -> SavedMember:
        answers = model.predict(self._dataset.examples.x[self._dataset.sample_rows()])
        return replace(model.to_saved(), figures=figures, sample_answers=answers.tolist())

    def _other_inferences(self, folds: list[_Fold], y: Array, served: Array) -> dict[str, float]:
        """Score the tree's other ways to answer, against the targets `y` and against the `served` answers."""
        metrics = {}
        for name in folds[0].model.tree.inferences():
            predicted = np.concatenate([fold.model.predict(fold.validation.x, name) for fold in folds])
            metrics[f"val_{name}_error"] = self._metric.error(y, predicted)
            if self._dataset.problem.task == "classification":
                metrics[f"val_{name}_accuracy"] = accuracy(y, predicted)
                metrics[f"val_{name}_fidelity"] = accuracy(served.argmax(axis=1), predicted)
        return metrics


def _size(model: Model) -> tuple[int, int]:
    return count_parameters(model), model.tree.n_leaves


def _timed_predictions(model: Model, x: Array) -> tuple[Array, float]:
    """Return the model's predictions for `x`, and the seconds that each took."""
    began = time.perf_counter()
    predictions = model.predict(x)
    return predictions, (time.perf_counter() - began) / len(predictions)


def _seconds_per_row_on_cpu(fold: _Fold) -> float:
    """Time a fold's model on a batch. Picks are scored and served on a CPU, so the model is moved there for good."""
    if device_of(fold.model.tree) == CPU:
        return fold.seconds_per_row
    model = fold.model.cpu()
    x = fold.validation.x
    sample = x[: chunk_size_for(x[0].size)]
    model.predict(sample[:1])  # a process's first pass on the CPU is slow
    started = time.perf_counter()
    model.predict(sample)
    return (time.perf_counter() - started) / len(sample)


def _latency_ms(model: Model, row: Array) -> float:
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
