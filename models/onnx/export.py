"""Writing a model's ONNX graph, with all that a consumer needs to feed it, and checking its answers."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from treetune.inputs.errors import InputError
from treetune.models.onnx.description import describe
from treetune.models.onnx.probes import make_probes
from treetune.models.predictor import Predictor
from treetune.models.saved import SavedModel
from treetune.models.tabular.derived.encoder import reads_words

GRAPH = "model.onnx"
DESCRIPTION = "interface.json"
TOLERANCE = 2e-3
"""How far the graph's answer may be off: in probability, or in standard deviations of a target."""
_FLIPPED_SHARE = 0.01  # rounding may put a row on the other side of a hard split, or turn a vote


class OnnxError(Exception):
    """The model cannot be written as an ONNX graph that gives its answers."""


def require_onnx() -> None:
    """Switch onnxruntime's telemetry off, and raise an `InputError` unless the extra `onnx` is installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime starts; by default it reports to its maker
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError(
            "--onnx needs treetune's extra 'onnx'. Install it with: pip install onnx onnxscript onnxruntime"
        )


def write_onnx(saved: SavedModel, folder: Path) -> float:
    """Write the model's graph and its description into `folder`, and check the graph's answers.

    Returns:
        The largest gap between onnxruntime's answers and treetune's, in the units of `TOLERANCE`.

    Raises:
        OnnxError: torch cannot export the model, or the graph answers otherwise.
    """
    require_onnx()
    from treetune.models.onnx.graph import INPUT, to_onnx  # it needs the extra

    predictor = Predictor(saved)
    takes_words = any(reads_words(member.scaling.encoder) for member in predictor.members)
    description = describe(saved, INPUT, takes_words)
    probes = make_probes(predictor, takes_words)
    example = torch.from_numpy(probes[:3].copy())
    try:
        program = to_onnx(saved, example, description["output"]["name"])
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise OnnxError(f"torch cannot write this model as ONNX: {cause}") from error
    text = json.dumps(description, indent=1, ensure_ascii=False)
    program.model.metadata_props["treetune.interface"] = text
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / GRAPH)
    (folder / DESCRIPTION).write_text(text, encoding="utf-8")
    return _check(folder / GRAPH, INPUT, predictor, probes)


def _check(graph: Path, input_name: str, predictor: Predictor, probes: NDArray[Any]) -> float:
    """Compare onnxruntime's answers to `probes` with treetune's, and return the largest gap."""
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    batches = [probes[:1], probes[1:]]  # a batch of one may take a path of its own
    answers = np.concatenate([session.run(None, {input_name: batch})[0] for batch in batches])
    expected = predictor.predict_encoded(probes)
    gaps = np.abs(answers - expected)
    if not predictor.schema.target.labels:
        least_spread = 1e-3 * predictor.members[0].scaling.std.numpy()  # for a model whose answer hardly varies
        gaps /= np.maximum(expected.std(axis=0), least_spread)
    row_gaps = gaps.max(axis=1)
    n_wrong = int((~(row_gaps <= TOLERANCE)).sum())  # NaN is wrong too
    if n_wrong > _FLIPPED_SHARE * len(probes) or not np.isfinite(answers).all():
        raise OnnxError(f"onnxruntime answers otherwise than treetune for {n_wrong} of {len(probes)} made-up inputs.")
    return float(row_gaps.max())
