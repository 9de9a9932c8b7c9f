"""The search as scikit-learn estimators."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from treetune.inputs.cells import text_of
from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.preparing.splits import MIN_ROWS
from treetune.inputs.problem import Task
from treetune.inputs.targets import infer_target
from treetune.models.predictor import Predictor
from treetune.search.job.spec import make_spec
from treetune.search.local.in_process import search_in_process

_DEFAULT_TRIALS = 4  # one for each family of a table, and the readable tree
_CHOICES = {"pick": ("best", "single", "small", "readable"), "backend": ("process", "ray")}
_SETTINGS = ("budget", "trials", "families", "set", "space", "readable", "max_params", "max_latency_ms", "metric")


class _TreeSearch(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Task]
    job_: str | None

    def __init__(
        self,
        budget: str | float | None = None,
        *,
        trials: int | None = None,
        families: str | Sequence[str] | None = None,
        set: Mapping[str, Any] | None = None,
        space: Mapping[str, Any] | None = None,
        readable: bool = False,
        max_params: int | None = None,
        max_latency_ms: float | None = None,
        metric: str | None = None,
        columns: Mapping[str, str] | None = None,
        folds: int | None = None,
        pick: Literal["best", "single", "small", "readable"] = "best",
        backend: Literal["process", "ray"] = "process",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.budget, self.trials, self.families, self.set, self.space = budget, trials, families, set, space
        self.readable, self.max_params, self.max_latency_ms = readable, max_params, max_latency_ms
        self.metric, self.columns, self.folds = metric, columns, folds
        self.pick, self.backend, self.random_state = pick, backend, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.budget is not None or self.max_latency_ms is not None or self.backend == "ray"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __getstate__(self) -> dict[str, Any]:
        """The model is pickled as its saved weights, and not as torch modules."""
        state = dict(super().__getstate__())
        if "predictor_" in state:
            state["predictor_"] = state["predictor_"].saved
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "predictor_" in state:
            self.predictor_ = Predictor(state["predictor_"])

    def _inputs(self, x: ArrayLike, fitting: bool) -> pd.DataFrame:
        """A frame keeps its types, text included. Anything else must be numbers."""
        least = MIN_ROWS if fitting else 1
        if isinstance(x, pd.DataFrame):
            validate_data(self, x, reset=fitting, skip_check_array=True)
            table = x
        else:
            checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": least}
            table = pd.DataFrame(validate_data(self, x, reset=fitting, **checks))
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)])
        return table.set_axis(list(names), axis="columns").reset_index(drop=True)

    def _checked_targets(self, y: ArrayLike | None, dtype: Any) -> NDArray[Any]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self))

    def _search(self, table: pd.DataFrame, y: object, targets: NDArray[Any]) -> None:
        """`targets` is [rows, targets], and `y` is what the user gave for them, which may have names."""
        for name, options in _CHOICES.items():
            if getattr(self, name) not in options:
                raise unknown_name(name, getattr(self, name), options)
        check_consistent_length(table, targets)
        names = _target_names(y, targets.shape[1], list(table.columns))
        # The caller chose these columns, so none is left out for looking like a row number.
        kinds = dict.fromkeys(table.select_dtypes("number").columns, "number")
        settings: dict[str, Any] = {name: getattr(self, name) for name in _SETTINGS}
        settings |= {"task": self._task, "columns": kinds | dict(self.columns or {}), "folds": self.folds}
        state = self.random_state
        settings["seed"] = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31))
        if self.budget is None and self.trials is None:
            settings["trials"] = _DEFAULT_TRIALS
        table = pd.concat([table, pd.DataFrame(targets, columns=names)], axis="columns")
        if self.backend == "ray":
            from treetune.api import run

            result = run(table, names, progress=False, **settings)
            self.predictor_, self.job_ = result.load(self.pick), result.job
            pick, cautions = result.picks[self.pick], result.warnings
        else:
            found = search_in_process(make_spec(settings | {"target": names}), table, self.pick)
            self.predictor_, self.job_ = Predictor(found.model), None
            pick, cautions = found.pick, found.warnings
        self.family_, self.val_error_ = pick.family, pick.val_error
        for caution in cautions:
            warnings.warn(caution, stacklevel=3)


class TreeSearchClassifier(ClassifierMixin, _TreeSearch):  # type: ignore[misc]
    """Searches neural trees for the classes `y`, and predicts with one pick.

    The parameters are those of `treetune.run`, and:

    Args:
        pick: Which of the search's picks to keep.
        backend: "process" runs the trials here, one after another, and stores nothing. "ray" runs an ordinary job.
        random_state: The seed. Without a `budget`, a fit in the process repeats exactly.

    With neither `budget` nor `trials`, there are four trials. After `fit`, `predictor_` is the model.
    """

    _task = "classification"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:  # noqa: N803 (scikit-learn's name)
        table, labels = self._inputs(X, fitting=True), column_or_1d(self._checked_targets(y, None), warn=True)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        texts = _class_texts(classes)
        self._search(table, y, np.array(texts, dtype=object)[codes, None])
        self.classes_, known = classes, self.predictor_.classes.tolist()
        self._order = [known.index(text) for text in texts]
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:  # noqa: N803
        check_is_fitted(self)
        return self.predictor_.predict_proba(self._inputs(X, fitting=False))[:, self._order]

    def predict(self, X: ArrayLike) -> NDArray[Any]:  # noqa: N803
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class TreeSearchRegressor(RegressorMixin, _TreeSearch):  # type: ignore[misc]
    """As `TreeSearchClassifier`, for one numeric target or several."""

    _task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:  # noqa: N803
        table, values = self._inputs(X, fitting=True), self._checked_targets(y, np.float64)
        self._search(table, y, values.reshape(len(values), -1))
        self._target_shape = values.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:  # noqa: N803
        check_is_fitted(self)
        return self.predictor_.predict(self._inputs(X, fitting=False)).reshape((-1, *self._target_shape))


def _target_names(y: object, n_targets: int, taken: list[str]) -> list[str]:
    """The user's own where they have any, since explanations show them."""
    given = list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)] * n_targets
    names: list[str] = []
    for place, name in enumerate(given):
        text = name if isinstance(name, str) and name else f"y{place if n_targets > 1 else ''}"
        while text in (*taken, *names):
            text += "_"
        names.append(text)
    return names


def _class_texts(classes: NDArray[Any]) -> list[str]:
    """The labels as text, for explanations; or codes, if a table's reader would merge some or take one for a gap."""
    if len(classes) < 2:
        raise InputError(f"y has only one class, {text_of(classes[0])!r}. Classification needs at least two.")
    texts = [text_of(label) for label in classes]
    try:
        read = infer_target(pd.DataFrame({"y": texts}), "classification", from_text=False, verbatim=False).labels
    except InputError:
        read = ()
    return texts if sorted(map(str, read)) == sorted(texts) else [f"class {code}" for code in range(len(texts))]
