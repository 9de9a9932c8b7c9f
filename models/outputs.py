"""The names of the columns in which a model answers, the same in a frame, a CSV file and an MLflow signature."""

from treetune.inputs.targets import Target

PREDICTION = "prediction"


def prediction_columns(target: Target) -> list[str]:
    """Name the columns of the answer itself: `prediction`, or `prediction_TARGET` for each of several targets."""
    if len(target.names) > 1:
        return [f"{PREDICTION}_{name}" for name in target.names]
    return [PREDICTION]


def probability_columns(target: Target) -> list[str]:
    """Name the column of each class's probability. A regression has none."""
    return [f"proba_{label}" for label in target.labels]
