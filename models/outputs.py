"""The names of the columns in which a model answers, the same in a frame, a CSV file and an MLflow signature."""

from treetune.inputs.targets import Target

PREDICTION = "prediction"
FILE = "file"
"""An image's name. It comes first."""
ERROR = "error"
"""Why an image cannot be read. It comes last, and only if some image cannot."""
LEAF = "leaf"
UNFAMILIAR = "unfamiliar"
MATCHES_NOTHING = "matches nothing"
"""In that column, for an image that is unlike all training images."""
SCORE_TIE = 1e-12
"""In a model of printed numbers, classes whose scores are this close tie. The first of them is the prediction."""


def prediction_columns(target: Target) -> list[str]:
    """Name the columns of the answer itself: `prediction`, or `prediction_TARGET` for each of several targets."""
    return for_each_target(PREDICTION, target)


def probability_columns(target: Target) -> list[str]:
    """Name the column of each class's probability. A regression has none."""
    return [f"proba_{label}" for label in target.labels]


def head_columns(target: Target, head: int) -> list[str]:
    """Name the columns of one head's own answer: `head_N`, or `head_N_TARGET` for each of several targets."""
    return for_each_target(f"head_{head}", target)


def for_each_target(stem: str, target: Target) -> list[str]:
    """Name a figure's columns: `stem` itself, or `stem_TARGET` for each of several targets."""
    if len(target.names) > 1:
        return [f"{stem}_{name}" for name in target.names]
    return [stem]
