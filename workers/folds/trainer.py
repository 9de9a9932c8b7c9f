"""Trains one config's models on its folds."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from treetune.inputs.dataset import Dataset
from treetune.models.base.learner import Fit, FitContext, Mapper, SerialMapper, StagedLearner
from treetune.models.base.refitting import RefittingLearner
from treetune.models.metrics import Array, get_metric
from treetune.models.model import Model
from treetune.models.registry import FAMILIES
from treetune.models.settings.config import SeededConfig
from treetune.models.training.deadline import Deadline
from treetune.models.training.device import Device, is_out_of_memory
from treetune.models.training.loop import Checkpoint, Run
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import TrainingData
from treetune.models.training.scaling import Scaling
from treetune.models.training.stacked.payoff import stacking_pays
from treetune.models.training.stacked.stack import CannotStackError, train_stacked
from treetune.workers.folds.encodings import Encodings
from treetune.workers.folds.fold import Fold, validation_examples
from treetune.workers.folds.images import TrainingImages
from treetune.workers.messages import CurvePoint, TrialOrder

logger = logging.getLogger(__name__)

MakeMapper = Callable[[TrainingData, Scaling, int], Mapper]
"""Given a fold's rows, the scaling that made them, and the fold's number."""

_SCORING_PASSES = 2


def serial_mapper(data: TrainingData, scaling: Scaling, fold: int) -> Mapper:
    """Make the `map` that runs all jobs in this process."""
    return SerialMapper(data)


class FoldTrainer:
    """The trainer of one order's folds.

    `FoldTrainer(order, dataset).train(0).predictions` is the cheapest way to try a config.

    Args:
        order: What to train, and within which limits.
        dataset: The rows, with their folds and any frozen backbone's features.
        make_mapper: Makes the `map` of each fold.
        device: Where to train. By default, the order's share of the first GPU, or the CPU.
        on_progress: Hears, after each validation, the model so far and the share of its training that is done.
        encodings: What earlier trials on this same dataset have encoded.

    Attributes:
        dataset: The rows as the config sees them.
        frozen_params: The size of the backbone that the folds share.
        curve: The first fold's learning curve.
        artifacts: The first fold's documents, by file name.
        best_epochs: By fold, how many passes over the rows its best weights had.
        n_stacked: How many folds were trained as one batched model.
    """

    def __init__(
        self,
        order: TrialOrder,
        dataset: Dataset,
        make_mapper: MakeMapper = serial_mapper,
        device: Device | None = None,
        on_progress: Callable[[Model, float], None] = lambda model, progress: None,
        encodings: Encodings | None = None,
    ) -> None:
        self._order = order
        self._make_mapper = make_mapper
        self._on_progress = on_progress
        self._encodings = encodings or Encodings()
        self._family = FAMILIES[order.family]
        self._backbone = self._family.frozen_backbone(order.config)
        self._original_dataset = dataset
        self._features = dataset.features[self._backbone.key] if self._backbone else None
        self.device = device or Device.find(order.gpus)
        self.dataset = dataset.seen_through(self._backbone.key) if self._backbone else dataset
        self.frozen_params = self._features.params if self._features else 0
        self.curve: list[CurvePoint] = []
        self.artifacts: dict[str, Any] = {}
        self.best_epochs: dict[int, float] = {}
        self.n_stacked = 0
        self.learner = self._family.learner(order.config, dataset.problem)

    def use_training_rows(self, rows: Array) -> None:
        """Train on these rows in place of the fold's. Other workers know only the folds, so nothing is mapped."""
        self.dataset = replace(self.dataset, chosen_training_rows=rows)
        self._make_mapper = serial_mapper

    def train(self, number: int, deadline: Deadline | None = None) -> Fold:
        """Fit the scaling and the tree of fold `number`, and predict its validation rows."""
        return self.train_several([number], deadline)[0]

    def _train_alone(self, number: int, deadline: Deadline) -> Fold:
        began = time.perf_counter()
        scaling, data = self._encode(number)
        context = self._fit_context(number, data, scaling, deadline)
        order = self._order
        self._seed(number)
        if order.precedent is not None:
            fit = self.learner.refit(data, order.precedent, context)
        elif order.structure is not None:
            fit = self.learner.fit_like(order.structure, data, context)
        else:
            fit = self.learner.fit(data, context)
        return self._fold(number, scaling, fit, time.perf_counter() - began)

    def train_several(self, numbers: Sequence[int], deadline: Deadline | None = None) -> list[Fold]:
        """Train these folds as one batched model if that is faster and works, and otherwise one after another."""
        deadline = deadline or Deadline()
        try:
            if self._stacking_pays(numbers):
                return self.train_stacked(numbers, deadline)
        except (CannotStackError, RuntimeError, MemoryError) as error:
            if not (isinstance(error, CannotStackError) or is_out_of_memory(error)):
                raise
            logger.info("Trial %d trains its folds one by one: %s", self._order.number, str(error))
            if 0 in numbers:
                self.curve.clear()
        if self.device.is_gpu and len(numbers) * self._n_seeds > 1:
            self.device.release()
        return [
            self._train_alone(number, deadline.share(1 / (len(numbers) - place)))
            for place, number in enumerate(numbers)
        ]

    def train_stacked(self, numbers: Sequence[int], deadline: Deadline | None = None) -> list[Fold]:
        """Train these folds of a `StagedLearner` as one batched model, each with its seeds, as they would apart."""
        began = time.perf_counter()
        learner = self.learner
        assert isinstance(learner, StagedLearner)
        deadline = deadline or Deadline()
        started = []
        runs = []
        for number in numbers:
            scaling, data = self._encode(number)
            context = self._fit_context(number, data, scaling, deadline)
            for seed in range(self._n_seeds):
                self._seed(number, seed)
                start = learner.start(data, context)
                started.append((number, scaling, start))
                runs.append(Run(start.tree, start.data, None if seed else partial(context.observe, start.tree)))
        losses = train_stacked(runs, start.config, deadline, context.rows_to_score)
        kept = self._n_seeds * np.arange(len(numbers)) + np.reshape(losses, (len(numbers), -1)).argmin(axis=1)
        started = [started[place] for place in kept]
        seconds = (time.perf_counter() - began) / len(numbers)
        folds = [self._fold(number, scaling, learner.finish(start), seconds) for number, scaling, start in started]
        self.n_stacked = len(folds)
        return folds

    def train_across(self, deadline: Deadline) -> tuple[list[Fold], Fit, Model]:
        """Have a `RefittingLearner` fit all folds and the model that ships. Return the folds, and that model."""
        began = time.perf_counter()
        dataset = self.dataset
        assert isinstance(self.learner, RefittingLearner)
        self._seed(0)
        scaling = self.learner.scaling()  # it keeps the user's units, so it has nothing to fit
        data = [scaling.training_data(dataset, number) for number in range(dataset.n_folds)]
        whole = None if dataset.validation_is_given else scaling.all_rows(dataset)
        context = self._fit_context(0, data[0], scaling, deadline)
        context = replace(context, observe=lambda tree, checkpoint: self._extend_curve(checkpoint))
        if dataset.repeats is not None:
            origins = [*map(dataset.training_rows, range(dataset.n_folds)), dataset.all_rows()]
            context = replace(context, origins=list(map(torch.from_numpy, origins)))
        if self._order.structure is None:
            fitted = self.learner.fit_across(data, whole, context)
        else:
            fitted = self.learner.refresh_across(self._order.structure, data, whole)
        self.artifacts.update(fitted.shipped.artifacts)

        seconds_a_fold = (time.perf_counter() - began) / dataset.n_folds
        folds = [self._fold(number, scaling, Fit(tree), seconds_a_fold) for number, tree in enumerate(fitted.folds)]
        return folds, fitted.shipped, self._model(scaling, fitted.shipped.tree)

    def _encode(self, number: int) -> tuple[Scaling, TrainingData]:
        aim = get_metric(self._order.metric).aim
        return self._encodings.encode(self.learner.scaling(), self.dataset, number, aim, self.device)

    def _stacking_pays(self, numbers: Sequence[int]) -> bool:
        """Start one of the folds, to see how large its steps are."""
        learner = self.learner
        if len(numbers) * self._n_seeds < 2 or not (isinstance(learner, StagedLearner) and learner.can_stack):
            return False
        if self._n_seeds > 1:
            return True
        scaling, data = self._encode(numbers[0])
        start = learner.start(data, self._fit_context(numbers[0], data, scaling, Deadline()))
        return stacking_pays(start.tree, start.data.train, start.config.batch_size, len(numbers))

    @property
    def _n_seeds(self) -> int:
        """How many models each fold trains. A refit has no validation rows by which to choose among them."""
        order = self._order
        is_refit = order.precedent is not None or order.structure is not None
        return order.config.seeds if isinstance(order.config, SeededConfig) and not is_refit else 1

    def _seed(self, fold: int, seed: int = 0) -> None:
        torch.manual_seed(int(np.random.SeedSequence([self._order.seed, fold]).generate_state(seed + 1)[seed]))

    def _fold(self, number: int, scaling: Scaling, fit: Fit, trained_seconds: float) -> Fold:
        if number == 0:
            self.artifacts.update(fit.artifacts)
            for checkpoint in fit.curve:
                self._extend_curve(checkpoint)
        model = self._model(scaling, fit.tree)
        self._aim_way_back(model, number)
        return Fold.scored(number, model, fit, self.dataset, trained_seconds)

    def _aim_way_back(self, model: Model, number: int) -> None:
        """Calibrate a log or quantile scale. A refit's errors on its own rows would be too small for that."""
        curve = model.scaling.curve
        if curve is None:
            return
        if self._order.precedent is None:
            model.calibrate(validation_examples(self.dataset, number))
        else:
            curve.adopt(self._order.precedent.ways_back)

    def _model(self, scaling: Scaling, tree: NeuralTree) -> Model:
        return Model(self._family.public_name, self._order.config, scaling, tree, self._backbone, self.device)

    def _extend_curve(self, checkpoint: Checkpoint) -> None:
        self.curve.append((checkpoint.progress, checkpoint.train_loss, checkpoint.val_loss))

    def _fit_context(self, number: int, data: TrainingData, scaling: Scaling, deadline: Deadline) -> FitContext:
        """Gather what a learner gets for a fold. Only the first fold's curve and artifacts are kept."""

        def observe(tree: NeuralTree, checkpoint: Checkpoint) -> None:
            self.best_epochs[number] = checkpoint.best_epochs
            if number == 0:
                self._extend_curve(checkpoint)
            self._on_progress(self._model(scaling, tree), checkpoint.progress)

        images = TrainingImages(self._original_dataset, self.dataset.training_rows(number), self._backbone)
        max_params = self._order.max_params
        if max_params:
            max_params -= self.frozen_params
        return FitContext(
            self._make_mapper(data, scaling, number),
            deadline,
            observe,
            max_params=max_params,
            rows_to_score=_SCORING_PASSES * data.validation.n + self._order.n_test_rows,
            artifacts=self.artifacts if number == 0 else {},
            backbone_weights=self._features.weights.tobytes() if self._features else None,
            training_images=images.pictures,
            image_numbers=images.numbers if self._backbone else None,
            image_names=images.names,
        )
