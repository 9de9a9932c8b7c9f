"""Proof that a logged model works: a fresh process loads it, and must answer raw examples as the search did."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.preparing.prepared import Samples
from treetune.models.outputs import prediction_columns, probability_columns
from treetune.models.saved import SavedModel
from treetune.search.errors import ReplayError
from treetune.search.system.offline import offline_environment
from treetune.search.tracking.client import download_artifacts

if TYPE_CHECKING:
    from mlflow import MlflowClient

_PROGRAM = """
import json, sys, mlflow.pyfunc, pandas
answers = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame(json.load(sys.stdin)))
print(json.dumps(answers[json.loads(sys.argv[2])].to_numpy(float).tolist()))
"""
_TOLERANCE = 1e-3
# A backbone's features are rounded to half precision, after arithmetic that differs between machines.
_BACKBONE_TOLERANCE = 5e-2
_SECONDS = 600


def replay(
    client: "MlflowClient", location: str, saved: SavedModel, samples: Samples, expected: NDArray[np.float64]
) -> None:
    """Raise `ReplayError` unless a logged model answers as the saved one did in the search.

    Args:
        client: For the store that has the logged model.
        location: The artifact URI of its files.
        saved: The model that was logged.
        samples: Raw examples.
        expected: The probabilities or values that it gave them.
    """
    target = saved.schema.target
    columns = probability_columns(target) or prediction_columns(target)
    with tempfile.TemporaryDirectory() as scratch:
        model = download_artifacts(client, location, Path(scratch))
        answers = _answers_of_a_fresh_process(model, samples, columns, Path(scratch))
    expected = target.decode(expected)
    scale = 1.0 if target.labels else np.ptp(expected, axis=0) + 1e-3 * np.abs(expected).max(axis=0)
    tolerance = scale * (_BACKBONE_TOLERANCE if saved.backbones else _TOLERANCE)
    differences = np.abs(answers - expected)
    if not (differences <= tolerance).all():
        raise ReplayError(
            f"The logged model's answers to {len(expected)} stored examples differ from the search's by up to "
            f"{differences.max():.3g}, so it is not promoted. Its files in MLflow may be damaged."
        )


def _answers_of_a_fresh_process(
    model: Path, samples: Samples, columns: list[str], scratch: Path
) -> NDArray[np.float64]:
    done = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM, str(model), json.dumps(columns)],
        input=json.dumps(samples),
        capture_output=True,
        text=True,
        env=offline_environment() | {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch / 'unused.db'}"},
        cwd=scratch,
        timeout=_SECONDS,
        check=False,
    )
    if done.returncode:
        complaints = done.stderr.strip().splitlines()
        cause = complaints[-1] if complaints else f"exit status {done.returncode}"
        raise ReplayError(f"The logged model does not load and predict, so it is not promoted. {cause}")
    return np.array(json.loads(done.stdout.splitlines()[-1]))
