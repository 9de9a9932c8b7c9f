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
from treetune.models.model import Model
from treetune.models.saved import SavedModel
from treetune.models.vision.image_encoding import ImageEncoder
from treetune.models.vision.pretrained import FeatureExtractor, in_half_precision

OPSET = 18
INPUT = "x"
op: Any = opset18


class WholeModel(nn.Module):
    """A module that does what `Predictor.predict_encoded` does, in tensor operations alone."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        models = [load_member(member, saved.problem) for member in saved.members]
        self.members = nn.ModuleList(models)
        self._shares = saved.shares
        self.lenses = nn.ModuleDict()  # members that see the input alike share one
        self._lens_names = [self._add_lens(model, saved) for model in models]
        self.requires_grad_(False)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        """Return the weighted mean of the members' probabilities or values, [B, outputs]."""
        seen = {name: lens(x) for name, lens in self.lenses.items()}
        outputs = torch.stack([member(seen[name]) for member, name in zip(self.members, self._lens_names, strict=True)])
        shares = torch.tensor(self._shares, dtype=torch.float64)
        return (shares[:, None, None] * outputs).sum(0)

    def _add_lens(self, model: Model, saved: SavedModel) -> str:
        """Add the step from the graph's input to what `model` takes, and return its name."""
        shape = saved.problem.image_shape
        encoder = model.scaling.encoder
        backbone = model.backbone
        if shape and backbone:
            name = f"backbone_{backbone.key}"
            if name not in self.lenses:
                resize = Resize(shape[1:], (backbone.side, backbone.side), mode="bilinear", antialias=True)
                extractor = FeatureExtractor(backbone, saved.backbones[backbone.key])
                self.lenses[name] = nn.Sequential(resize, extractor, Rounded())
        elif shape and isinstance(encoder, ImageEncoder) and encoder.shape != shape:
            _, height, width = encoder.shape
            name = f"shrunk_{height}_{width}"
            self.lenses[name] = Resize(shape[1:], (height, width), mode="area")
        else:
            name = "as_given"
            self.lenses[name] = nn.Identity()
        return name


class Resize(nn.Module):
    """torch's resizing as one matrix for each axis. ONNX's own has no `area`, and filters otherwise.

    Args:
        old: The height and width of the input.
        new: The height and width of the output.
        **options: Those of `F.interpolate`.
    """

    down: Tensor
    across: Tensor

    def __init__(self, old: tuple[int, ...], new: tuple[int, ...], **options: Any) -> None:
        super().__init__()
        for name, before, after in zip(("down", "across"), old, new, strict=True):
            matrix = F.interpolate(torch.eye(before)[None, None], (after, before), **options)[0, 0]
            self.register_buffer(name, matrix)

    def forward(self, pixels: Tensor) -> Tensor:
        """Resize a batch. [B, H, W, C] -> [B, h, w, C]"""
        images = pixels.permute(0, 3, 1, 2).float()
        return (self.down @ images @ self.across.T).permute(0, 2, 3, 1)


class Rounded(nn.Module):
    """The rounding that a backbone's features undergo when they are kept in half precision."""

    def forward(self, features: Tensor) -> Tensor:
        """Round to float16, and return float32."""
        return in_half_precision(features).float()


def to_onnx(saved: SavedModel, example: Tensor, output: str) -> torch.onnx.ONNXProgram:
    """Trace a saved model into a graph that takes a batch of any size.

    Args:
        saved: The model.
        example: A batch of at least two inputs.
        output: The name of the graph's output.
    """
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
    """Translate log_sigmoid. The stock Log(Sigmoid(x)) is minus infinity where a fork is sure."""
    return op.Neg(op.Softplus(op.Neg(x)))


def _expm1(x: Any) -> Any:
    """Translate expm1. The stock Exp(x) - 1 is 0 where a patch is its prototype, and its logarithm follows."""
    half = op.CastLike(op.Constant(value_float=0.5), x)
    small = op.CastLike(op.Constant(value_float=1e-2), x)
    series = op.Add(x, op.Mul(half, op.Mul(x, x)))
    return op.Where(op.Less(op.Abs(x), small), series, op.Sub(op.Exp(x), op.Add(half, half)))


_TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten.expm1.default: _expm1,
}


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which warns of much that a user cannot help. The graph is checked by its answers."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
