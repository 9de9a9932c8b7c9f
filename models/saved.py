"""The saved format: `model.json` beside one safetensors file for each member. No pickle, and no torch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema, schema_from_json, schema_to_json

FORMAT_VERSION = 1
MANIFEST = "model.json"


@dataclass(frozen=True)
class SavedMember:
    """Named by family and config, never by class, so that code may move without breaking a saved model."""

    family: str
    config: dict[str, Any]
    structure: dict[str, Any]
    weights: bytes
    backbone: str | None = None
    """The key of the frozen backbone whose features are its input."""
    figures: dict[str, Any] = field(default_factory=dict, compare=False)
    """Totals over validation rows, for its explanation. How many rows were used depends on the clock."""
    sample_answers: list[list[float]] = field(default_factory=list, compare=False)
    """To `Dataset.sample_rows`, as the worker computed them."""


@dataclass(frozen=True)
class SavedModel:
    """A weighted mean of members."""

    schema: Schema
    problem: Problem
    members: tuple[SavedMember, ...]
    shares: tuple[float, ...]
    backbones: dict[str, bytes] = field(default_factory=dict)
    """Weights by key, held once however many members use them."""

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for number, member in enumerate(self.members):
            (folder / _weights_file(number)).write_bytes(member.weights)
        for number, weights in enumerate(self.backbones.values()):
            (folder / _weights_file(number, "backbone")).write_bytes(weights)
        manifest = {
            "format_version": FORMAT_VERSION,
            "schema": schema_to_json(self.schema),
            "problem": asdict(self.problem),
            "backbones": list(self.backbones),
            "members": [
                {
                    "family": m.family,
                    "share": share,
                    "config": m.config,
                    "structure": m.structure,
                    "backbone": m.backbone,
                    "sample_answers": m.sample_answers,
                    "figures": m.figures,
                }
                for m, share in zip(self.members, self.shares, strict=True)
            ],
        }
        (folder / MANIFEST).write_text(json.dumps(manifest))

    @staticmethod
    def read(folder: Path) -> "SavedModel":
        try:
            manifest = json.loads((folder / MANIFEST).read_text())
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"The model in {folder} has format version {manifest['format_version']}, and this "
                    f"treetune reads up to {FORMAT_VERSION}. Upgrade treetune."
                )
            members = tuple(
                SavedMember(
                    m["family"],
                    m["config"],
                    m["structure"],
                    (folder / _weights_file(n)).read_bytes(),
                    m.get("backbone"),
                    m.get("figures", {}),
                    m.get("sample_answers", []),
                )
                for n, m in enumerate(manifest["members"])
            )
            shares = tuple(member["share"] for member in manifest["members"])
            keys = enumerate(manifest.get("backbones", []))
            backbones = {key: (folder / _weights_file(n, "backbone")).read_bytes() for n, key in keys}
            problem = Problem.from_json(manifest["problem"])
            return SavedModel(schema_from_json(manifest["schema"]), problem, members, shares, backbones)
        except (OSError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{folder} holds no whole treetune model: {error}") from error


def _weights_file(number: int, kind: str = "member") -> str:
    return f"{kind}-{number}.safetensors"
