"""A saved model as one ONNX graph, from encoded rows or pixels to probabilities or values."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from onnxscript import opset18
from torch import Tensor, nn

from treetune.models.loading import load_member
from treetune.models.saved import SavedModel
from treetune.models.vision.image_encoding import ImageEncoder
from treetune.models.vision.pretrained import FeatureExtractor, in_half_precision

OPSET = 18
INPUT = "x"
op: Any = opset18


class WholeModel(nn.Module):
    """What `Predictor.predict_encoded` does, in tensor operations alone."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        models = [load_member(member, saved.problem) for member in saved.members]
        self.members, self._shares = nn.ModuleList(models), saved.shares
        self.lenses = nn.ModuleDict()
        self._lens_names: list[str] = []
        shape = saved.problem.image_shape
        for model in models:
            encoder, backbone = model.scaling.encoder, model.backbone
            name = "as_given"
            if shape and backbone:
                name = f"backbone_{backbone.key}"
                if name not in self.lenses:
                    resize = Resize(shape[1:], (backbone.side,) * 2, mode="bilinear", antialias=True)
                    extractor = FeatureExtractor(backbone, saved.backbones[backbone.key])
                    self.lenses[name] = nn.Sequential(resize, extractor, Rounded())
            elif shape and isinstance(encoder, ImageEncoder) and encoder.shape != shape:
                name = "shrunk_{}_{}".format(*encoder.shape[1:])
                self.lenses[name] = Resize(shape[1:], encoder.shape[1:], mode="area")
            else:
                self.lenses[name] = nn.Identity()
            self._lens_names.append(name)
        self.requires_grad_(False).eval()

    def forward(self, x: Tensor) -> Tensor:
        seen = {name: lens(x) for name, lens in self.lenses.items()}
        parts = zip(self.members, self._lens_names, strict=True)
        outputs = torch.stack([member(seen[name]) for member, name in parts])
        return (torch.tensor(self._shares, dtype=torch.float64)[:, None, None] * outputs).sum(0)


class Resize(nn.Module):
    """torch's resizing of [B, H, W, C] as one matrix for each axis. ONNX's own has no `area`, and filters otherwise."""

    down: Tensor
    across: Tensor

    def __init__(self, old: tuple[int, ...], new: tuple[int, ...], **how: Any) -> None:
        super().__init__()
        for name, before, after in zip(("down", "across"), old, new, strict=True):
            matrix = F.interpolate(torch.eye(before)[None, None], (after, before), **how)[0, 0]
            self.register_buffer(name, matrix)

    def forward(self, pixels: Tensor) -> Tensor:
        return (self.down @ pixels.permute(0, 3, 1, 2).float() @ self.across.T).permute(0, 2, 3, 1)


class Rounded(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return in_half_precision(features).float()


def to_onnx(saved: SavedModel, example: Tensor, output: str) -> torch.onnx.ONNXProgram:
    """`example` is a batch of at least two inputs. The graph takes any number."""
    with _quietly():
        program = torch.onnx.export(
            WholeModel(saved),
            (example,),
            input_names=[INPUT],
            output_names=[output],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            custom_translation_table=_TRANSLATIONS,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("torch gave no ONNX program.")
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program


def _log_sigmoid(x: Any) -> Any:
    """The stock Log(Sigmoid(x)) is minus infinity where a fork is sure."""
    return op.Neg(op.Softplus(op.Neg(x)))


def _expm1(x: Any) -> Any:
    """The stock Exp(x) - 1 is 0 where a patch is its prototype, and the logarithm of that follows."""
    half, small = (op.CastLike(op.Constant(value_float=value), x) for value in (0.5, 1e-2))
    series = op.Add(x, op.Mul(half, op.Mul(x, x)))
    return op.Where(op.Less(op.Abs(x), small), series, op.Sub(op.Exp(x), op.Add(half, half)))


_TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten.expm1.default: _expm1,
}


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of much that a user can do nothing about. The graph is checked by its answers instead."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
