"""Growing a forest with CatBoost, and reading its trees into our own module. Nothing else needs that library."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from catboost import CatBoost, Pool
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.dndt.config import DNDTConfig
from treetune.models.dndt.grown.forest import GrownForest
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import Checkpoint

_PATIENCE = 5.0  # trees without a gain, times the shrinkage
_TIMED_TREES = 8
_MOST_SHRINKAGE = 0.5
_NEVER = 3e38
_CURVE_POINTS = 15


@dataclass(frozen=True)
class Pace:
    """The most trees to grow, and the share of its fitted scores that each tree keeps."""

    rounds: int
    shrinkage: float


class _Clock:
    """CatBoost's callback, which ends the growth at the deadline, or at once if it is far too slow to get anywhere.

    Attributes:
        affordable_rounds: If it was far too slow, how many trees there is time for.
    """

    def __init__(self, deadline: Deadline, least_rounds: float) -> None:
        self.affordable_rounds: int | None = None
        self._deadline = deadline
        self._least_rounds = least_rounds
        self._first_tree_at = 0.0

    def after_iteration(self, info: Any) -> bool:
        if info.iteration == 1:
            self._first_tree_at = time.time()
        elif info.iteration == 1 + _TIMED_TREES:
            seconds_a_tree = max(time.time() - self._first_tree_at, 1e-9) / _TIMED_TREES
            rounds_left = self._deadline.seconds_left / seconds_a_tree
            if 4 * _TIMED_TREES < rounds_left < self._least_rounds:
                self.affordable_rounds = int(rounds_left)
                return False
        return self._deadline.seconds_left > 0


class Booster:
    """The grower of one forest.

    Args:
        config: The trees' depth, and how they are held back.
        problem: The task, and the features with which the inputs begin.
        training: Encoded rows and scaled targets.
        validation: The rows by which growth ends. Without them it goes on for all its rounds.
    """

    def __init__(self, config: DNDTConfig, problem: Problem, training: Examples, validation: Examples | None) -> None:
        self._config = config
        self._problem = problem
        self._bias = _prior_scores(training.y, problem)
        self._has_cuts = bool((training.x != training.x[0]).any())
        self._training = self._training_pool(training)
        self._validation = None if validation is None else self._pool(validation)
        self._seed = int(torch.randint(2**31, ()))
        self.curve: list[Checkpoint] = []

    def grow(self, pace: Pace, deadline: Deadline) -> GrownForest:
        """Grow trees until they stop paying. If time allows far fewer than `pace` has, each is made to count more."""
        if not self._has_cuts:
            return self._forest([{"splits": [], "leaf_values": []}], pace.shrinkage)
        clock = _Clock(deadline, least_rounds=0.6 * pace.rounds)
        model = self._fit(pace, clock)
        if clock.affordable_rounds:
            faster = pace.shrinkage * (0.6 * pace.rounds / clock.affordable_rounds) ** 0.7
            pace = Pace(pace.rounds, max(min(faster, _MOST_SHRINKAGE), pace.shrinkage))
            model = self._fit(pace, _Clock(deadline, least_rounds=0))
        if clock.affordable_rounds or not deadline.seconds_left:
            deadline.note_work_cut_short()
        self.curve = self._curve(model)
        return self._forest(_trees_of(model), pace.shrinkage)

    def _training_pool(self, rows: Examples) -> Pool:
        """CatBoost must see every class, so one that the rows lack gets a row that weighs next to nothing."""
        classes = range(self._problem.n_outputs) if self._problem.task == "classification" else ()
        absent = np.setdiff1d(classes, rows.y).astype(rows.y.dtype)
        if not len(absent):
            return self._pool(rows)
        x = np.concatenate([rows.x, rows.x[:1].repeat(len(absent), axis=0)])
        weights = np.repeat([1.0, 1e-9], [len(rows.y), len(absent)])
        return self._pool(Examples(x, np.concatenate([rows.y, absent])), weights)

    def _pool(self, rows: Examples, weights: NDArray[np.float64] | None = None) -> Pool:
        x = np.asfortranarray(rows.x)
        if self._problem.task == "regression":  # CatBoost takes no baseline for several targets
            return Pool(x, rows.y - self._bias, thread_count=1)
        baseline = np.tile(self._bias, (len(rows.y), 1))
        return Pool(x, rows.y, weight=weights, baseline=baseline, thread_count=1)

    def _fit(self, pace: Pace, clock: _Clock) -> CatBoost:
        config = self._config
        options = {
            "iterations": pace.rounds,
            "learning_rate": pace.shrinkage,
            "depth": config.depth,
            "border_count": config.candidate_cuts,
            "l2_leaf_reg": config.leaf_penalty,
            "rsm": config.column_share,
            "random_strength": config.cut_noise,
            "leaf_estimation_iterations": 1,
            "boost_from_average": False,
            "allow_const_label": True,
            "random_seed": self._seed,
            "thread_count": 1,
            "allow_writing_files": False,
            "logging_level": "Silent",
            **self._objective(),
        }
        patience = None if self._validation is None else round(_PATIENCE / pace.shrinkage)
        model = CatBoost(options)
        model.fit(self._training, eval_set=self._validation, early_stopping_rounds=patience, callbacks=[clock])
        return model

    def _objective(self) -> dict[str, Any]:
        is_regression = self._problem.task == "regression"
        if len(self._bias) > 1:
            of_classes = {"loss_function": "MultiClass", "classes_count": len(self._bias)}
            return {"loss_function": "MultiRMSE"} if is_regression else of_classes
        objective: dict[str, Any] = {"loss_function": "RMSE" if is_regression else "Logloss"}
        if self._problem.is_constrained:
            signs = {place: feature.monotone for place, feature in enumerate(self._problem.features)}
            objective |= {"monotone_constraints": signs, "model_shrink_rate": 0.0}
        return objective

    def _curve(self, model: CatBoost) -> list[Checkpoint]:
        history = {rows: np.array(next(iter(losses.values()))) for rows, losses in model.evals_result_.items()}
        if "validation" not in history:
            return []
        if self._problem.task == "regression":
            history = {rows: losses**2 / len(self._bias) for rows, losses in history.items()}
        n_rounds = len(history["validation"])
        shown = np.unique(np.linspace(0, n_rounds - 1, _CURVE_POINTS).astype(int)).tolist()
        return [
            Checkpoint((tree + 1) / n_rounds, float(history["learn"][tree]), float(history["validation"][tree]))
            for tree in shown
        ]

    @torch.no_grad()
    def _forest(self, trees: list[dict[str, Any]], shrinkage: float) -> GrownForest:
        """Build the module. A tree of too few questions is filled up with one that is never true."""
        depth = self._config.depth
        never = (0, _NEVER)
        asked = [[(split["float_feature_index"], split["border"]) for split in tree["splits"] or ()] for tree in trees]
        asked = [questions + [never] * (depth - len(questions)) for questions in asked]
        distinct = sorted({question for questions in asked for question in questions})
        numbers = {question: number for number, question in enumerate(distinct)}
        forest = GrownForest(len(trees), depth, len(distinct), len(self._bias), self._problem.task, shrinkage)
        forest.inputs.copy_(torch.tensor([place for place, _ in distinct]))
        forest.cuts.copy_(torch.tensor([cut for _, cut in distinct]))
        forest.questions.copy_(torch.tensor([[numbers[question] for question in questions] for questions in asked]).T)
        forest.bias.copy_(torch.from_numpy(self._bias))
        scores = forest.weight.detach().flatten(1).numpy()
        for own_scores, tree in zip(scores, trees, strict=True):
            own_scores[: len(tree["leaf_values"])] = tree["leaf_values"]
        return forest.eval()


def _prior_scores(y: NDArray[Any], problem: Problem) -> NDArray[np.float64]:
    """Return the scores that the forest starts from."""
    if problem.task == "regression":
        return np.asarray(y.mean(axis=0, dtype=np.float64))
    log_counts = np.log(np.bincount(y, minlength=problem.n_outputs) + 1.0)
    return np.diff(log_counts) if problem.n_outputs == 2 else np.asarray(log_counts - log_counts.mean())


def _trees_of(model: CatBoost) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "forest.json")
        model.save_model(str(file), format="json")
        trees: list[dict[str, Any]] = json.loads(file.read_bytes())["oblivious_trees"]
    return trees
