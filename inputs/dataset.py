"""The checked arrays that a search runs on."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.inputs.shards.files import load_rows, save_rows
from treetune.inputs.shards.rows import chunks_of, joined, take

_N_SAMPLES = 8


@dataclass(frozen=True)
class Examples:
    """Inputs and their targets, row for row."""

    x: NDArray[Any]
    """float32 [N, columns] for a table, uint8 [N, height, width, channels] for images. Many are `ShardedRows`."""
    y: NDArray[Any]
    """int64 [N] class indices, or float64 [N, targets]."""

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        """Return the rows at these indices, or those that a mask marks."""
        return Examples(take(self.x, rows), self.y[rows])

    def followed_by(self, other: "Examples") -> "Examples":
        """Return these rows, and then the others."""
        return Examples(joined(self.x, other.x), np.concatenate([self.y, other.y]))

    def save(self, folder: Path) -> None:
        """Write the arrays into `folder`, which must be new."""
        folder.mkdir(parents=True)
        save_rows(folder / "x.npy", self.x)
        np.save(folder / "y.npy", self.y, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote. The inputs stay in their file until they are used."""
        return cls(load_rows(folder / "x.npy"), np.load(folder / "y.npy"))


@dataclass(frozen=True)
class Features:
    """What a frozen network makes of the images: of all N of them, and then of all N in each further view."""

    x: NDArray[np.float16]
    weights: NDArray[np.uint8]
    """The network's safetensors file."""
    params: int


@dataclass(frozen=True)
class Dataset:
    """Everything that trials may see. Test data is never part of it."""

    problem: Problem
    examples: Examples
    folds: NDArray[np.int8]
    features: dict[str, Features] = field(default_factory=dict)
    """By backbone. They are computed for each run of a job, and not saved."""
    repeats: NDArray[np.int32] | None = None
    """Where rows have weights: how often each trains or validates."""
    validation_is_given: bool = False
    """Whether the validation rows are a table of the user's, on which no model may be fitted."""
    chosen_training_rows: NDArray[np.intp] | None = None
    """If given, every fold trains on these. They are for one training, and not saved."""
    positions: NDArray[np.intp] | None = None
    """Where rows of the user's table were left out: each row's position in it, counted from 0."""
    names: NDArray[np.str_] | None = None
    """Of images: each one's file and the folder that it is in, or its place in an array."""

    def seen_through(self, backbone: str) -> "Dataset":
        """Return the dataset with that backbone's features as inputs. A view trains when its original does."""
        x = self.features[backbone].x
        n_views = len(x) // len(self.folds)
        return replace(self, examples=Examples(x, np.concatenate([self.examples.y] * n_views)))

    def sampled(self, rows: NDArray[np.intp]) -> "Dataset":
        """Return the dataset of these images alone."""
        return replace(
            self,
            problem=replace(self.problem, n_rows=len(rows)),
            examples=self.examples.take(rows),
            folds=self.folds[rows],
            repeats=None if self.repeats is None else self.repeats[rows],
            names=None if self.names is None else self.names[rows],
        )

    @property
    def n_folds(self) -> int:
        """The number of validation sets."""
        return int(self.folds.max()) + 1

    def training_rows(self, fold: int) -> NDArray[np.intp]:
        """Return the rows that train the model of `fold`, each as often as its weight says."""
        if self.chosen_training_rows is not None:
            return self.chosen_training_rows
        return self._repeated(np.flatnonzero(np.resize(self.folds != fold, len(self.examples.y))))

    def validation_rows(self, fold: int) -> NDArray[np.intp]:
        """Return the rows that validate the model of `fold`, each as often as its weight says."""
        return self._repeated(np.flatnonzero(self.folds == fold))

    def all_rows(self) -> NDArray[np.intp]:
        """Return every row, each as often as its weight says."""
        return self._repeated(np.arange(len(self.examples.y)))

    def _repeated(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        return rows if self.repeats is None else np.repeat(rows, self.repeats[rows])

    def pooled_validation_rows(self) -> NDArray[np.intp]:
        """Return every fold's validation rows, fold after fold: the order of a trial's predictions."""
        return np.concatenate([self.validation_rows(fold) for fold in range(self.n_folds)])

    def validation_targets(self) -> NDArray[Any]:
        """Return the targets of `pooled_validation_rows`."""
        return np.asarray(self.examples.y[self.pooled_validation_rows()])

    def sample_rows(self) -> NDArray[np.intp]:
        """Return a few rows that are kept raw, with each model's answers to them, to check it once it is logged."""
        return np.arange(min(len(self.folds), _N_SAMPLES))

    def digest(self) -> str:
        """Hash the inputs and the targets.

        Codes count as gaps, and a category's words do not count, so that a model that reads them can be compared with
        one that does not.
        """
        features = self.problem.features
        left_out = [place for place, feature in enumerate(features) if feature.holds_codes]
        for text in self.problem.texts:
            if features[text.feature].n_categories:
                left_out += text.places
        x = np.delete(self.examples.x, left_out, axis=1) if left_out else self.examples.x
        digest = hashlib.sha256(repr(x.shape).encode())
        for chunk in chain(chunks_of(x), chunks_of(self.examples.y)):
            digest.update(chunk.data)
        return digest.hexdigest()

    def split_digest(self) -> str:
        """Hash the folds and the weights."""
        digest = hashlib.sha256(self.folds.tobytes())
        if self.repeats is not None:
            digest.update(self.repeats.tobytes())
        return digest.hexdigest()

    def save(self, folder: Path) -> None:
        """Write everything but the features into `folder`, which must be new."""
        self.examples.save(folder)
        split: dict[str, Any] = {"folds": self.folds, "validation_is_given": self.validation_is_given}
        if self.repeats is not None:
            split["repeats"] = self.repeats
        if self.positions is not None:
            split["positions"] = self.positions
        if self.names is not None:
            split["names"] = self.names
        np.savez(folder / "split.npz", **split)
        (folder / "problem.json").write_text(json.dumps(asdict(self.problem)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read what `save` wrote."""
        problem = Problem.from_json(json.loads((folder / "problem.json").read_text()))
        with np.load(folder / "split.npz") as split:
            return cls(
                problem,
                Examples.load(folder),
                split["folds"],
                repeats=split.get("repeats"),
                validation_is_given=bool(split.get("validation_is_given", False)),
                positions=split.get("positions"),
                names=split.get("names"),
            )
