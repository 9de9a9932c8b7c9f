"""The saved format: `model.json` beside one safetensors file for each member. No pickle, and no torch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.inputs.profiles.profile import Marginal, Profile
from treetune.inputs.schema import Schema, schema_from_json, schema_to_json
from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.answers.intervals import Interval
from treetune.models.answers.likeness import Likeness

FORMAT_VERSION = 2
MANIFEST = "model.json"


@dataclass(frozen=True)
class SavedMember:
    """One trained model as plain data.

    It is named by family and config, never by class, so that code may move without breaking a saved model.
    """

    family: str
    config: dict[str, Any]
    structure: dict[str, Any]
    weights: bytes
    """The content of a safetensors file."""
    backbone: str | None = None
    """The key of the frozen backbone whose features are its input."""
    figures: dict[str, Any] = field(default_factory=dict, compare=False)
    """Totals over validation rows, for its explanation. How many rows were used depends on the clock."""
    sample_answers: list[list[float]] = field(default_factory=list, compare=False)
    """Its answers to `Dataset.sample_rows`, as the worker computed them."""


@dataclass(frozen=True)
class SavedModel:
    """A weighted mean of members, with the way in which their training data was read."""

    schema: Schema
    problem: Problem
    members: tuple[SavedMember, ...]
    shares: tuple[float, ...]
    """Each member's weight in the mean."""
    backbones: dict[str, bytes] = field(default_factory=dict)
    """Weights by key, held once however many members use them."""
    provenance: dict[str, Any] | None = field(default=None, compare=False)
    """The job that made it, and how it compared with that job's other models. It changes no answer."""
    decision: Decision = LIKELIEST
    """How its probabilities become a label."""
    intervals: tuple[Interval, ...] = field(default=(), compare=False)
    """For each target of a pick's regression."""
    profile: Profile = field(default=(), compare=False)
    """How its training columns' values lay."""
    likeness: dict[str, Likeness] | None = field(default=None, compare=False)
    """How its training images look to each backbone, by that one's key."""

    @property
    def knows_its_images(self) -> bool:
        """Whether it can tell an image that matches nothing."""
        return any(member.backbone in (self.likeness or {}) for member in self.members)

    def write(self, folder: Path) -> None:
        """Write the weights and then the manifest into `folder`, which is made if it does not exist."""
        folder.mkdir(parents=True, exist_ok=True)
        for number, member in enumerate(self.members):
            _member_file(folder, number).write_bytes(member.weights)
        for number, weights in enumerate(self.backbones.values()):
            _backbone_file(folder, number).write_bytes(weights)
        manifest = {
            "format_version": FORMAT_VERSION,
            "schema": schema_to_json(self.schema),
            "problem": asdict(self.problem),
            "backbones": list(self.backbones),
            "provenance": self.provenance,
            "decision": asdict(self.decision),
            "intervals": list(map(asdict, self.intervals)),
            "profile": list(map(vars, self.profile)),
            "likeness": {key: vars(likeness) for key, likeness in (self.likeness or {}).items()},
            "members": [_member_entry(member, share) for member, share in zip(self.members, self.shares, strict=True)],
        }
        (folder / MANIFEST).write_text(json.dumps(manifest))

    @staticmethod
    def read(folder: Path) -> "SavedModel":
        """Read what `write` put into `folder`.

        Raises:
            InputError: The folder holds no whole model, or one of a newer format.
        """
        try:
            return _read_model(folder)
        except (OSError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{folder} holds no whole treetune model: {error}") from error


def add_provenance(folder: Path, provenance: dict[str, Any]) -> None:
    """Give the model in `folder` its provenance. Whoever reads the model meanwhile finds it whole."""
    manifest = json.loads((folder / MANIFEST).read_text())
    draft = folder / f".{MANIFEST}"
    draft.write_text(json.dumps({**manifest, "provenance": provenance}))
    draft.replace(folder / MANIFEST)


def _member_entry(member: SavedMember, share: float) -> dict[str, Any]:
    return {
        "family": member.family,
        "share": share,
        "config": member.config,
        "structure": member.structure,
        "backbone": member.backbone,
        "sample_answers": member.sample_answers,
        "figures": member.figures,
    }


def _read_model(folder: Path) -> SavedModel:
    manifest = json.loads((folder / MANIFEST).read_text())
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model in {folder} has format version {manifest['format_version']}, and this "
            f"treetune reads up to {FORMAT_VERSION}. Upgrade treetune."
        )
    entries = manifest["members"]
    members = tuple(_read_member(entry, _member_file(folder, number)) for number, entry in enumerate(entries))
    shares = tuple(entry["share"] for entry in entries)
    keys = manifest.get("backbones", [])
    backbones = {key: _backbone_file(folder, number).read_bytes() for number, key in enumerate(keys)}
    problem = Problem.from_json(manifest["problem"])
    schema = schema_from_json(manifest["schema"])
    return SavedModel(
        schema,
        problem,
        members,
        shares,
        backbones,
        manifest.get("provenance"),
        Decision.from_json(manifest.get("decision", {})),
        tuple(map(Interval.from_json, manifest.get("intervals", ()))),
        tuple(map(Marginal.from_json, manifest.get("profile", ()))),
        {key: Likeness(**fields) for key, fields in manifest.get("likeness", {}).items()},
    )


def _read_member(entry: dict[str, Any], weights_file: Path) -> SavedMember:
    return SavedMember(
        family=entry["family"],
        config=entry["config"],
        structure=entry["structure"],
        weights=weights_file.read_bytes(),
        backbone=entry.get("backbone"),
        figures=entry.get("figures", {}),
        sample_answers=entry.get("sample_answers", []),
    )


def _member_file(folder: Path, number: int) -> Path:
    return folder / f"member-{number}.safetensors"


def _backbone_file(folder: Path, number: int) -> Path:
    return folder / f"backbone-{number}.safetensors"
