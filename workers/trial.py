"""One trial: train a config on each fold, and score it."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.base.held_out import HeldOutRows
from treetune.models.base.learner import Fit
from treetune.models.base.precedent import Precedent
from treetune.models.base.refitting import RefittingLearner
from treetune.models.explain.measuring import measure_shipped
from treetune.models.loading import load_member
from treetune.models.metrics import ORACLE_ACCURACY, get_metric
from treetune.models.model import Model
from treetune.models.registry import FAMILIES
from treetune.models.saved import SavedMember
from treetune.models.training.deadline import Deadline
from treetune.models.training.device import CPU, Device, device_of
from treetune.models.training.neural_tree import count_parameters
from treetune.workers.folds.encodings import Encodings
from treetune.workers.folds.fold import Fold, validation_examples
from treetune.workers.folds.scoring import fold_error, inference_scores, model_error, pooled_predictions, pooled_scores
from treetune.workers.folds.timing import latency_ms, seconds_per_row_on_cpu
from treetune.workers.folds.trainer import FoldTrainer, MakeMapper, serial_mapper
from treetune.workers.messages import (
    BEST_EPOCHS,
    CUT_SHORT,
    FIRST_FOLD_ERROR,
    SHORT_RUN_SHARE,
    Heat,
    Refit,
    Rung,
    TrialOrder,
    TrialResult,
)
from treetune.workers.predictions import compact

_RUNGS = (0.35, 0.65)  # as shares of the training


class Trial:
    """The training and scoring of one config. However it ends, its memory on the device is given back.

    Args:
        order: What to train, and within which limits.
        dataset: The rows, with their folds and any frozen backbone's features.
        on_rung: Hears the trial's standing at each rung, and may end the trial by raising.
        make_mapper: Makes the `map` of each fold. By default all jobs run in this process.
        device: Where to train. By default, the order's share of the first GPU, or the CPU.
        encodings: What earlier trials on this same dataset have encoded.
    """

    def __init__(
        self,
        order: TrialOrder,
        dataset: Dataset,
        on_rung: Callable[[Rung], None] = lambda rung: None,
        make_mapper: MakeMapper = serial_mapper,
        device: Device | None = None,
        encodings: Encodings | None = None,
    ) -> None:
        self._order = order
        self._on_rung = on_rung
        self._metric = get_metric(order.metric)
        self._trainer = FoldTrainer(order, dataset, make_mapper, device, self._pass_rungs_within_fold, encodings)
        self._device = self._trainer.device
        self._dataset = self._trainer.dataset
        self._best_epochs = self._trainer.best_epochs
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
        refits_itself = isinstance(self._trainer.learner, RefittingLearner)
        return self._device.run(self._train_across_folds if refits_itself else self._train_folds)

    def _deadline(self) -> Deadline:
        order = self._order
        return Deadline().within(max(min(order.seconds, order.deadline.seconds_left), order.least_seconds))

    def _run_heat(self) -> Heat:
        """Train the first fold. What only an explanation needs is left to the few trials that go on."""
        is_short_run = self._dataset.n_folds == 1
        if is_short_run:
            rows = np.random.default_rng(0).permutation(self._dataset.training_rows(0))
            self._trainer.use_training_rows(np.sort(rows[: math.ceil(SHORT_RUN_SHARE * len(rows))]))
        fold = self._train_fold(0, self._deadline())
        standing = self._standing(fold_error(fold, self._metric), fold.model)
        member = None if is_short_run else fold.model.to_saved()
        metrics = fold.fit.metrics | self._epoch_metrics()
        predictions = compact(fold.validation.y, fold.predictions, self._metric)
        return Heat(standing, predictions, member, metrics, fold.fit.notes, fold.trained_seconds)

    def _refit(self, precedent: Precedent) -> Refit:
        self._trainer.use_training_rows(self._dataset.all_rows())
        fold = self._train_fold(0, self._deadline())
        figures = fold.measure(self._dataset.problem) | {"source": "training"}
        if precedent.importance:  # on its own training rows, a column that it has memorised would look important
            figures["importance"] = precedent.importance
        return Refit(self._member(fold.model, figures), _size(fold.model), self._latency_ms(fold.model))

    def _earlier_folds(self) -> list[Fold]:
        """Take up the fold that the trial's heat trained, if it did."""
        heat = self._order.earlier
        if heat is None or heat.member is None:
            return []
        self._trainer.curve += heat.standing.curve
        self._trainer.artifacts |= heat.standing.artifacts
        if BEST_EPOCHS in heat.metrics:
            self._best_epochs[0] = heat.metrics[BEST_EPOCHS]
        model = load_member(heat.member, self._dataset.problem)
        fit = Fit(model.tree, heat.metrics, notes=heat.notes)
        return [Fold.scored(0, model, fit, self._dataset, heat.trained_seconds)]

    def _train_folds(self) -> TrialResult:
        deadline = self._deadline()
        n_folds = self._dataset.n_folds
        folds = self._earlier_folds()
        for number in range(min(len(self._rungs), n_folds - 1)):
            folds.append(self._train_fold(number, deadline.share(1 / (n_folds - number))))
            self._pass_rung(statistics.mean(fold_error(fold, self._metric) for fold in folds), folds[0].model)
        folds += self._trainer.train_several(range(len(folds), n_folds), deadline)
        result = self._result(folds, folds[0].fit)
        return replace(result, metrics=result.metrics | {CUT_SHORT: 1.0}) if deadline.has_cut_work_short else result

    def _train_fold(self, number: int, deadline: Deadline) -> Fold:
        return self._trainer.train(number, deadline)

    def _train_across_folds(self) -> TrialResult:
        """Have one learner fit all folds and the model that ships. It stops by itself, so there are no rungs."""
        dataset = self._dataset
        folds, shipped, model = self._trainer.train_across(self._deadline())
        result = self._result(folds, shipped)
        were_fitted = not dataset.validation_is_given
        held_out = HeldOutRows.of_validation(dataset, pooled_predictions(folds), were_fitted)
        held_out = replace(held_out, decision=result.decision)
        fold_models = [fold.model for fold in folds]
        figures = measure_shipped(model, fold_models, dataset.problem, held_out, folds[0].seconds_per_row)
        member = self._member(model, figures)
        if dataset.validation_is_given:
            return replace(result, members=(member, *result.members[1:]))
        return replace(result, refit=Refit(member, _size(model)))

    def _pass_rungs_within_fold(self, model: Model, progress: float) -> None:
        if self._dataset.n_folds > 1:  # whole folds are the rungs
            return
        while self._rungs_passed < len(self._rungs) and self._rungs[self._rungs_passed] <= progress < 1:
            validation = validation_examples(self._dataset, 0)
            model.calibrate(validation)
            self._pass_rung(model_error(model, validation, self._metric), model)

    def _pass_rung(self, error: float, model: Model) -> None:
        self._on_rung(self._standing(error, model))
        self._rungs_passed += 1

    def _standing(self, error: float, model: Model) -> Rung:
        return Rung(
            step=self._rungs_passed,
            error=error,
            params=count_parameters(model.tree) + self._trainer.frozen_params,
            curve=tuple(self._trainer.curve),
            artifacts=self._trainer.artifacts,
            latency_ms=self._latency_ms(model),
        )

    def _latency_ms(self, model: Model) -> float:
        return latency_ms(model, self._dataset.examples.x[:1])

    def _epoch_metrics(self) -> dict[str, float]:
        return {BEST_EPOCHS: statistics.fmean(self._best_epochs.values())} if self._best_epochs else {}

    def _result(self, folds: list[Fold], shipped: Fit) -> TrialResult:
        first = folds[0]
        figures = [fold.measure(self._dataset.problem) for fold in folds]
        scores = pooled_scores(
            folds, self._metric, FAMILIES[self._order.family].has_heads or self._metric.name == ORACLE_ACCURACY
        )
        metrics = shipped.metrics | inference_scores(folds, self._metric) | self._device.metrics()
        metrics |= {FIRST_FOLD_ERROR: fold_error(first, self._metric), **self._epoch_metrics()}
        if self._trainer.n_stacked:
            metrics["stacked_folds"] = self._trainer.n_stacked
        seconds_per_row = sum(map(_seconds_per_row, folds))
        return TrialResult(
            members=tuple(self._member(fold.model, own) for fold, own in zip(folds, figures, strict=True)),
            predictions=compact(self._dataset.validation_targets(), pooled_predictions(folds), self._metric),
            scores=scores,
            decision=self._metric.decision_for(self._dataset.validation_targets(), pooled_predictions(folds)),
            fold_sizes=tuple(_size(fold.model) for fold in folds),
            frozen_params={first.model.backbone.key: self._trainer.frozen_params} if first.model.backbone else {},
            latency_ms=self._latency_ms(first.model),
            seconds_per_row=seconds_per_row,
            curve=tuple(self._trainer.curve),
            metrics=metrics,
            artifacts=self._trainer.artifacts,
            notes=shipped.notes,
        )

    def _member(self, model: Model, figures: dict[str, Any]) -> SavedMember:
        answers = model.predict(self._dataset.examples.x[self._dataset.sample_rows()])
        return replace(model.to_saved(), figures=figures, sample_answers=answers.tolist())


def _size(model: Model) -> tuple[int, int]:
    return count_parameters(model), model.tree.n_leaves


def _seconds_per_row(fold: Fold) -> float:
    """Return the time that a CPU takes for each row of a batch."""
    if device_of(fold.model.tree) == CPU:
        return fold.seconds_per_row
    return seconds_per_row_on_cpu(fold.model, fold.validation.x)
