"""The ranges and starting values that several families share."""

from typing import get_args

from treetune.inputs.problem import Problem
from treetune.models.settings.config import Augmentation, NumberEmbedding, NumberScale, TargetMeans, TargetScale
from treetune.models.settings.derived_layout import categories_of, crossable, groupable
from treetune.models.settings.space import Choice, Float, Int, Params, Space

_BATCH_SIZES = {32: 400, 64: 1_200, 128: 3_000, 256: 12_000, 384: 50_000}  # each for tables below so many rows
_LARGEST_BATCH_SIZE = 512
_EXACT_COLUMNS = 200  # with more, matching each cell to its common values would take a trial's whole time
_LEAST_STEPS_AN_EPOCH = 10
_LEAST_SKEW = 0.5


def likely_augmentation(problem: Problem) -> Augmentation:
    """Guess the augmentation that suits the images.

    Colour images are mostly photos, which may be mirrored. Grey ones are often writing, which may not.
    """
    return "shift_flip" if problem.image_shape and problem.image_shape[0] == 3 else "shift"


def has_long_tail(problem: Problem) -> bool:
    """Say whether some target has a long tail away from zero, which a log or quantile scale would shorten."""
    return any(
        (abs(shape.skew) if shape.has_negatives else shape.skew) >= _LEAST_SKEW for shape in problem.target_shapes
    )


def target_space(problem: Problem) -> Space:
    """Return the default range of `target_scale` under a squared error. Only a table with a long tail has one."""
    is_worth_trying = problem.input_kind == "table" and has_long_tail(problem)
    return {"target_scale": Choice(get_args(TargetScale))} if is_worth_trying else {}


def scales_that_suit(aim: str, problem: Problem) -> tuple[TargetScale, ...]:
    """List the scales to search under a metric of that `Metric.aim`, the starters' first. The mean needs none."""
    by_aim: dict[str, tuple[TargetScale, ...]] = {
        "median": ("quantile", "log") if has_long_tail(problem) else ("linear", "quantile"),
        "log_mean": ("log",),
        "relative_median": ("log", "quantile"),
    }
    return by_aim.get(aim, ())


def derived_space(problem: Problem) -> Space:
    """Return the default ranges of those fields of a `DerivingConfig` that the table has the columns for."""
    space: Space = {}
    if problem.texts:
        space |= {"word_score": Choice((True, False)), "word_flags": Choice((0, 50, 150, 400))}
    if categories_of(problem, least_values=3):
        space["target_means"] = Choice(get_args(TargetMeans))
    if len(crossable(problem)) > 1:
        space["crosses"] = Choice((0, 4, 12))
    if groupable(problem):
        space["group_numbers"] = Choice((0, 8))
    return space


def embedding_space(problem: Problem) -> Space:
    """Return the default ranges of an `EmbeddingConfig`'s own fields."""
    return {
        **target_space(problem),
        **derived_space(problem),
        "numbers": Choice(get_args(NumberScale)),
        "exact_values": Choice((False, True) if len(problem.features) <= _EXACT_COLUMNS else (False,)),
        "embedding": Choice(get_args(NumberEmbedding)),
        "frequency": Float(0.1, 8.0, log=True, when={"embedding": ("periodic",)}),
        "n_bins": Choice((8, 16, 32, 48), when={"embedding": ("bins",)}),
    }


def training_space(problem: Problem) -> Space:
    """Return the default ranges of the training loop's settings, for dense or convolutional layers."""
    if problem.image_shape:
        return {
            "learning_rate": Float(1e-3, 2e-2, log=True),
            "weight_decay": Float(1e-3, 1.0, log=True),
            "epochs": Int(20, 400, log=True),
        }
    usual = _table_batch_size(problem)
    return {
        "optimizer": Choice(("soap",)),
        "batch_size": sizes(problem, (usual // 2, usual, usual * 2), on_a_gpu=_large_batches(usual, problem)),
        "learning_rate": Float(3e-3, 5e-2, log=True),
        "weight_decay": Float(1e-2, 1.0, log=True),
        "epochs": Int(4, 120, log=True),
    }


def sizes(problem: Problem, usual: tuple[int, ...], on_a_gpu: tuple[int, ...]) -> Choice:
    """Return the choice of a batch's or a layer's size, which on a GPU goes on to larger ones."""
    return Choice(usual + on_a_gpu if problem.has_gpu else usual)


def seed_space(problem: Problem) -> Space:
    """Return the default range of `seeds`. Only on a GPU do several cost little more than one."""
    return {"seeds": Choice((1, 2, 4))} if problem.has_gpu and problem.input_kind == "table" else {}


def table_training(problem: Problem) -> Params:
    """Return a start that suits dense layers on most tables."""
    training = {"batch_size": _table_batch_size(problem), "learning_rate": 0.02, "weight_decay": 0.1, "epochs": 15}
    return training | ({"word_score": True} if problem.texts else {})


def _large_batches(usual: int, problem: Problem) -> tuple[int, ...]:
    return tuple(usual * factor for factor in (4, 8, 16) if usual * factor * _LEAST_STEPS_AN_EPOCH <= problem.n_rows)


def _table_batch_size(problem: Problem) -> int:
    for size, row_limit in _BATCH_SIZES.items():
        if problem.n_rows < row_limit:
            return size
    return _LARGEST_BATCH_SIZE
