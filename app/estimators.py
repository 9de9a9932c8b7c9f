"""The search as scikit-learn estimators."""

import inspect
import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api.types import is_any_real_numeric_dtype
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from treetune.arguments import naming_settings
from treetune.inputs.cells import text_of
from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.frames.conversion import as_pandas, is_frame, with_usual_types
from treetune.inputs.monotone import Promise
from treetune.inputs.preparing.splits import MIN_ROWS
from treetune.inputs.problem import Task
from treetune.inputs.targets import infer_target
from treetune.models.answers.decision import Decision
from treetune.models.outputs import for_each_target
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES, family_picks
from treetune.sample_weights import weighted_rows
from treetune.search.job.spec import SETTINGS, make_spec
from treetune.search.local.in_process import search_in_process
from treetune.search.results.selection import COMMON_PICKS

_SETTINGS = {name: setting for name, setting in SETTINGS.items() if setting.for_estimators}
_CHOICES = {"pick": (*COMMON_PICKS, *family_picks()), "backend": ("process", "ray")}
_DEFAULT_TRIALS = sum("table" in family.input_kinds for family in FAMILIES.values())  # one for each


class _TreeSearch(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]
    job_: str | None

    @naming_settings(_SETTINGS, switch_default=False)
    def __init__(
        self,
        budget: str | float | None = None,
        *,
        pick: str = "best",
        backend: Literal["process", "ray"] = "process",
        random_state: int | np.random.RandomState | None = None,
        **settings: Any,
    ) -> None:
        """Set up a search. With neither `budget` nor `trials`, each family of a table gets one trial.

        Args:
            budget: Wall time for `fit`: "60s", "10m", or a number of seconds.
            pick: Which of the search's picks to keep.
            backend: "process" runs the trials here, one after another, and stores nothing. "ray" runs an ordinary job.
            random_state: The seed. Without a `budget`, a fit in the process repeats exactly.
            **settings: Those of `treetune.run` that make sense here.
        """
        unknown = sorted(settings.keys() - _SETTINGS.keys())
        if unknown:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {unknown[0]!r}")
        self._set_settings({"budget": budget, **settings})
        self.pick = pick
        self.backend = backend
        self.random_state = random_state

    def _set_settings(self, given: Mapping[str, Any]) -> None:
        """Set an attribute for each setting, to its default if it is not given."""
        parameters = inspect.signature(_TreeSearch.__init__).parameters
        for name in _SETTINGS:
            setattr(self, name, given.get(name, parameters[name].default))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.budget is not None or self.max_latency_ms is not None or self.backend == "ray"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as its saved weights, and not as torch modules."""
        state = dict(super().__getstate__())
        if "predictor_" in state:
            state["predictor_"] = state["predictor_"].saved
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_settings({})  # a pickle lacks those that are newer than it
        super().__setstate__(state)
        if "predictor_" in state:
            self.predictor_ = Predictor(state["predictor_"])

    def _inputs(self, x: ArrayLike, fitting: bool) -> pd.DataFrame:
        """Return `x` as a checked frame. A frame keeps its types, text included, and anything else must be numbers."""
        least = MIN_ROWS if fitting else 1
        if is_frame(x):
            table = as_pandas(x)
            validate_data(self, table, reset=fitting, skip_check_array=True)
        else:
            checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": least}
            table = pd.DataFrame(validate_data(self, x, reset=fitting, **checks))
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)])
        return table.set_axis(list(names), axis="columns").reset_index(drop=True)

    def _checked_targets(self, y: ArrayLike | None, dtype: Any) -> NDArray[Any]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = as_pandas(y) if is_frame(y) else y
        if isinstance(y, pd.Series | pd.DataFrame):
            y = _plain_targets(y)
        return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self))

    def reasons(self, X: ArrayLike, n: int = 3) -> pd.DataFrame:  # noqa: N803
        """Return each row's answer with the `n` columns that have the most effect on it, as `predict --reasons` does.

        Args:
            X: Rows with the columns that `fit` saw.
            n: How many reasons.
        """
        check_is_fitted(self)
        answers = self.predictor_.predict_frame(self._inputs(X, fitting=False), reasons=n)
        return answers.set_axis(X.index) if isinstance(X, pd.DataFrame) else answers

    def _search(
        self, table: pd.DataFrame, y: object, targets: NDArray[Any], sample_weight: ArrayLike | None, **fixed: Any
    ) -> None:
        """Run the search, and keep the pick.

        Args:
            table: The inputs.
            y: What the user gave for the targets, which may have names.
            targets: [rows, targets]
            sample_weight: How much each row counts.
            **fixed: Settings that take the place of the estimator's own.
        """
        for name, options in _CHOICES.items():
            if getattr(self, name) not in options:
                raise unknown_name(name, getattr(self, name), options)
        check_consistent_length(table, targets)
        names = _target_names(y, targets.shape[1], list(table.columns))
        labelled = pd.concat([table, pd.DataFrame(targets, columns=names)], axis="columns")
        labelled, weight_column = weighted_rows(labelled, sample_weight)
        settings = self._search_settings(table) | fixed | {"weight": weight_column}
        if self.backend == "ray":
            from treetune.api import run

            result = run(labelled, names, progress=False, **settings)
            self.predictor_ = result.load(self.pick)
            self.job_ = result.job
            pick = result.picks[self.pick]
            messages = result.warnings
        else:
            found = search_in_process(make_spec(settings | {"target": names}), labelled, self.pick)
            self.predictor_ = Predictor(found.model)
            self.job_ = None
            pick = found.pick
            messages = found.warnings
        self.monotone_ = Promise.of(self.predictor_.schema, self.predictor_.saved.problem)
        self.family_ = pick.family
        self.val_error_ = pick.val_error
        for message in messages:
            warnings.warn(message, stacklevel=3)

    def _search_settings(self, table: pd.DataFrame) -> dict[str, Any]:
        settings: dict[str, Any] = {name: getattr(self, name) for name in _SETTINGS}
        settings["task"] = self._task
        # The caller chose these columns, so none is left out for looking like a row number.
        numbers = {name: "number" for name, dtype in table.dtypes.items() if is_any_real_numeric_dtype(dtype)}
        settings["columns"] = numbers | dict(self.columns or {})
        state = self.random_state
        settings["seed"] = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31))
        if self.budget is None and self.trials is None:
            settings["trials"] = _DEFAULT_TRIALS
        return settings


class TreeSearchClassifier(ClassifierMixin, _TreeSearch):  # type: ignore[misc]
    """A classifier that searches neural trees in `fit`, and predicts with one pick, which is its `predictor_`."""

    _task = "classification"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803 (scikit-learn's name)
        """Search for a model of the classes.

        Args:
            X: A numeric array, or a DataFrame with columns of any kind. NaN is a missing value.
            y: Each row's label.
            sample_weight: How much each row counts, in training and in validation.
        """
        table = self._inputs(X, fitting=True)
        labels = column_or_1d(self._checked_targets(y, None), warn=True)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        texts = _class_texts(classes)
        positive = dict(zip(classes.tolist(), texts, strict=True)).get(self.positive, self.positive)
        self._search(table, y, np.array(texts, dtype=object)[codes, None], sample_weight, positive=positive)
        self.threshold_ = self.predictor_.threshold
        self.classes_ = classes
        known = self.predictor_.classes.tolist()
        self._order = [known.index(text) if text in known else -1 for text in texts]  # a class may weigh nothing
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:  # noqa: N803
        """Return each row's probabilities, in the order of `classes_`.

        Args:
            X: Rows with the columns that `fit` saw.
        """
        check_is_fitted(self)
        probabilities = self.predictor_.predict_proba(self._inputs(X, fitting=False))
        return np.pad(probabilities, ((0, 0), (0, 1)))[:, self._order]

    def predict(self, X: ArrayLike, threshold: float | None = None) -> NDArray[Any]:  # noqa: N803
        """Return each row's label: the likeliest, unless the search chose a threshold or class weights.

        Args:
            X: Rows with the columns that `fit` saw.
            threshold: Label a row as the positive class from this probability on.
        """
        check_is_fitted(self)
        saved = self.predictor_.saved
        decision = saved.decision if threshold is None else Decision.at(threshold, saved.schema.target)
        votes = decision.votes(self.predictor_.predict_proba(self._inputs(X, fitting=False)))
        return np.asarray(self.classes_[np.pad(votes, ((0, 0), (0, 1)))[:, self._order].argmax(axis=1)])


class TreeSearchRegressor(RegressorMixin, _TreeSearch):  # type: ignore[misc]
    """A regressor that searches neural trees in `fit`, and predicts with one pick, which is its `predictor_`."""

    _task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803
        """Search for a model of the targets.

        Args:
            X: A numeric array, or a DataFrame with columns of any kind. NaN is a missing value.
            y: One numeric target [rows], or several [rows, targets].
            sample_weight: How much each row counts, in training and in validation.
        """
        table = self._inputs(X, fitting=True)
        values = self._checked_targets(y, np.float64)
        self._search(table, y, values.reshape(len(values), -1), sample_weight)
        self._target_shape = values.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:  # noqa: N803
        """Return each row's values, in the shape that `y` had.

        Args:
            X: Rows with the columns that `fit` saw.
        """
        check_is_fitted(self)
        return self.predictor_.predict(self._inputs(X, fitting=False)).reshape((-1, *self._target_shape))

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> NDArray[np.float64]:  # noqa: N803
        """Return each row's lower and upper end: the shape of `predict`, with a last axis of two.

        Args:
            X: Rows with the columns that `fit` saw.
            coverage: The share of true values that lie between the ends.
        """
        check_is_fitted(self)
        answers = self.predictor_.predict_frame(self._inputs(X, fitting=False), interval=coverage)
        ends = [answers[for_each_target(end, self.predictor_.schema.target)].to_numpy() for end in ("lower", "upper")]
        return np.stack(ends, axis=-1).reshape((-1, *self._target_shape, 2))


def _plain_targets(y: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Give targets pandas' usual types, and durations as seconds."""
    frame = with_usual_types(pd.DataFrame(y).reset_index(drop=True))
    frame = frame.apply(lambda cells: cells.dt.total_seconds() if cells.dtype.kind == "m" else cells)
    return frame if isinstance(y, pd.DataFrame) else frame.iloc[:, 0]


def _target_names(y: object, n_targets: int, taken: list[str]) -> list[str]:
    """Name the targets: as the user did where they have names, since explanations show them."""
    given = list(as_pandas(y).columns) if is_frame(y) else [getattr(y, "name", None)] * n_targets
    names: list[str] = []
    for place, name in enumerate(given):
        text = name if isinstance(name, str) and name else f"y{place if n_targets > 1 else ''}"
        while text in (*taken, *names):
            text += "_"
        names.append(text)
    return names


def _class_texts(classes: NDArray[Any]) -> list[str]:
    """Spell the labels as text, or as codes if a table's reader would merge some or take one for a gap."""
    if len(classes) < 2:
        raise InputError(f"y has only one class, {text_of(classes[0])!r}. Classification needs at least two.")
    texts = [text_of(label) for label in classes]
    try:
        read = infer_target(pd.DataFrame({"y": texts}), "classification", from_text=False, verbatim=False).labels
    except InputError:
        read = ()
    return texts if sorted(map(str, read)) == sorted(texts) else [f"class {code}" for code in range(len(texts))]
