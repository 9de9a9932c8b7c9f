"""Proof that a logged model works: a fresh process loads it, and must answer raw examples as the search did."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from treetune.inputs.preparing.prepared import Samples
from treetune.models.saved import SavedModel
from treetune.search.errors import ReplayError
from treetune.search.system.offline import offline_environment

if TYPE_CHECKING:
    from mlflow import MlflowClient

_PROGRAM = """
import json, sys, mlflow.pyfunc, pandas
answers = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame(json.load(sys.stdin)))
print(json.dumps(answers[json.loads(sys.argv[2])].to_numpy(float).tolist()))
"""
# A backbone's features are rounded to half precision, after arithmetic that differs between machines.
_TOLERANCE, _BACKBONE_TOLERANCE = 1e-3, 5e-2
_SECONDS = 600


def replay(client: "MlflowClient", location: str, saved: SavedModel, samples: Samples) -> None:
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as scratch:
        folder = download_artifacts(location, dst_path=scratch, tracking_uri=client.tracking_uri)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM, folder, json.dumps(_output_columns(saved))],
            input=json.dumps(samples),
            capture_output=True,
            text=True,
            env=offline_environment() | {"MLFLOW_TRACKING_URI": f"sqlite:///{Path(scratch, 'unused.db')}"},
            cwd=scratch,
            timeout=_SECONDS,
            check=False,
        )
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise ReplayError(f"The logged model does not load and predict, so it is not promoted. {cause}")
    answers = np.array(json.loads(done.stdout.splitlines()[-1]))
    expected = np.average([member.sample_answers for member in saved.members], axis=0, weights=saved.shares)
    scale = 1.0 if saved.schema.target.labels else np.ptp(expected, axis=0) + 1e-3 * np.abs(expected).max(axis=0)
    tolerance = scale * (_BACKBONE_TOLERANCE if saved.backbones else _TOLERANCE)
    if not (np.abs(answers - expected) <= tolerance).all():
        raise ReplayError(
            f"The logged model's answers to {len(expected)} stored examples differ from the search's by up to "
            f"{np.abs(answers - expected).max():.3g}, so it is not promoted. Its files in MLflow may be damaged."
        )


def _output_columns(saved: SavedModel) -> list[str]:
    target = saved.schema.target
    if target.labels:
        return [f"proba_{label}" for label in target.labels]
    return [f"prediction_{name}" for name in target.names] if len(target.names) > 1 else ["prediction"]
