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
from treetune.inputs.schema import ImageSchema, TableSchema
from treetune.models.predictor import Predictor
from treetune.models.saved import SavedModel
from treetune.models.tabular.encoders import QuantileRanks

GRAPH = "model.onnx"
DESCRIPTION = "interface.json"
TOLERANCE = 2e-3
"""In probability, or in standard deviations of a target."""
_PROBE_ROWS, _PROBE_IMAGES = 400, 16
_FLIPPED_SHARE = 0.01  # rounding may put a row on the other side of a hard split, or turn a vote


class OnnxError(Exception):
    pass


def require_onnx() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime starts; by default it reports to its maker
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError(
            "--onnx needs treetune's extra 'onnx'. Install it with: pip install onnx onnxscript onnxruntime"
        )


def write_onnx(saved: SavedModel, folder: Path) -> float:
    """Returns the largest gap between onnxruntime's answers and treetune's, in the units of `TOLERANCE`."""
    require_onnx()
    from treetune.models.onnx.graph import INPUT, to_onnx

    predictor, description = Predictor(saved), describe(saved, INPUT)
    probes = _probes(predictor)
    try:
        program = to_onnx(saved, torch.from_numpy(probes[:3].copy()), description["output"]["name"])
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise OnnxError(f"torch cannot write this model as ONNX: {cause}") from error
    text = json.dumps(description, indent=1, ensure_ascii=False)
    program.model.metadata_props["treetune.interface"] = text
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / GRAPH)
    (folder / DESCRIPTION).write_text(text, encoding="utf-8")
    return _check(folder / GRAPH, INPUT, predictor, probes)


def describe(saved: SavedModel, input_name: str) -> dict[str, Any]:
    schema, target = saved.schema, saved.schema.target
    given: dict[str, Any]
    if isinstance(schema, ImageSchema):
        channels, height, width = schema.shape
        given = {"type": "uint8", "shape": ["batch", height, width, channels]}
    else:
        columns = [
            {"name": column.name, "kind": column.kind}
            | ({"categories": column.levels} if column.kind == "category" else {"subtract": column.origin})
            for column in schema.used
        ]
        given = {"type": "float32", "shape": ["batch", len(columns)], "columns": columns}
    name, meaning = ("probabilities", "labels") if target.labels else ("values", "targets")
    outputs = target.labels or target.names
    answer = {"name": name, "type": "float64", "shape": ["batch", len(outputs)], meaning: outputs}
    return {"format_version": 1, "input": {"name": input_name, **given}, "output": answer}


def _check(graph: Path, input_name: str, predictor: Predictor, probes: NDArray[Any]) -> float:
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    answers = np.concatenate([session.run(None, {input_name: batch})[0] for batch in (probes[:1], probes[1:])])
    expected = predictor.predict_encoded(probes)
    least_spread = 1e-3 * predictor.members[0].scaling.std.numpy()  # for a model whose answer hardly varies
    unit = 1.0 if predictor.schema.target.labels else np.maximum(expected.std(axis=0), least_spread)
    gaps = (np.abs(answers - expected) / unit).max(axis=1)
    n_wrong = int((~(gaps <= TOLERANCE)).sum())
    if n_wrong > _FLIPPED_SHARE * len(probes) or not np.isfinite(answers).all():
        raise OnnxError(f"onnxruntime answers otherwise than treetune for {n_wrong} of {len(probes)} made-up inputs.")
    return float(gaps.max())


def _probes(predictor: Predictor) -> NDArray[Any]:
    """Made-up inputs, since a saved model holds no rows. They include gaps and new categories."""
    rng, schema = np.random.default_rng(0), predictor.schema
    if not isinstance(schema, TableSchema):
        channels, height, width = schema.shape
        blocks = rng.integers(0, 200, (_PROBE_IMAGES, 4, 4, channels))
        patches = blocks[:, np.arange(height) * 4 // height][:, :, np.arange(width) * 4 // width]
        return (patches + rng.integers(0, 56, patches.shape)).astype(np.uint8)
    ranks = next((m for model in predictor.members for m in model.modules() if isinstance(m, QuantileRanks)), None)
    x = np.empty((_PROBE_ROWS, len(schema.used)), dtype=np.float32)
    numbers = [place for place, column in enumerate(schema.used) if column.kind != "category"]
    for place, column in enumerate(schema.used):
        if column.kind == "category":
            x[:, place] = rng.integers(-1, len(column.levels), _PROBE_ROWS)
        elif ranks is None:
            x[:, place] = rng.choice([-1, 1, 1, 1], _PROBE_ROWS) * 10 ** rng.uniform(-2, 5, _PROBE_ROWS)
        else:  # spread as the training rows were
            number = numbers.index(place)
            pieces = rng.integers(int(ranks.n_pieces[number]), size=_PROBE_ROWS)
            starts, widths = ranks.starts[number].numpy()[pieces], ranks.widths[number].numpy()[pieces]
            x[:, place] = np.clip(starts + widths * rng.random(_PROBE_ROWS), -1e30, 1e30)
    x[rng.random(x.shape) < 0.05] = np.nan
    return x
