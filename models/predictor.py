"""Raw rows or images in, the user's own labels and units out."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.images import ImageSource, decode_all, find_pictures
from treetune.inputs.preparing.table_data import read_test_table
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import TableFile, TableSource
from treetune.models.explain.compose import Explaining, Member, Row
from treetune.models.explain.measuring import measure_anew
from treetune.models.explanation import Explanation
from treetune.models.loading import load_member
from treetune.models.model import Model
from treetune.models.saved import SavedModel
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.vision.pretrained import FeatureExtractor

Data: TypeAlias = TableSource | ImageSource
FeatureCache = dict[FrozenBackbone, NDArray[Any]]


class Predictor:
    """A saved model or ensemble.

    `data` is a DataFrame or the path of a table; or, for an image model, a file, a folder, an `.npz`, an array,
    or a list of files, arrays, encoded images or Pillow images. `inference` names another way to answer than the
    one that the search scored: "single_path" for an ANT, "hard" for a DNDT, "greedy" or "likeliest_leaf" for a
    ProtoTree.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.schema = saved.schema
        try:
            self.members = [load_member(member, saved.problem) for member in saved.members]
            used = {member.backbone for member in self.members if member.backbone}
            self._extractors = {
                backbone: FeatureExtractor(backbone, saved.backbones[backbone.key]) for backbone in used
            }
        except (SafetensorError, RuntimeError) as error:  # the second, if they do not fit the config
            raise InputError(f"The model's weights are damaged: {error}") from error

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(SavedModel.read(Path(folder)))

    def save(self, folder: str | Path) -> None:
        self._saved.write(Path(folder))

    @property
    def saved(self) -> SavedModel:
        return self._saved

    @property
    def takes_images(self) -> bool:
        return not isinstance(self.schema, TableSchema)

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        labels = self.schema.target.labels
        return np.array(labels, dtype=object if labels and isinstance(labels[0], str) else None)

    def predict(self, data: Data, inference: str | None = None) -> NDArray[Any]:
        """Labels [N], values [N], or values [N, targets]. An unreadable image gets None or NaN, and a warning."""
        return self._answers(self._outputs(data, inference)[0])

    def predict_proba(self, data: Data, inference: str | None = None) -> NDArray[np.float64]:
        if not self.schema.target.labels:
            raise InputError("A regression model has no class probabilities. Use predict.")
        return self._outputs(data, inference)[0]

    def predict_frame(self, data: Data, inference: str | None = None) -> pd.DataFrame:
        """`prediction` and `proba_LABEL` for each class, or `prediction_TARGET` for each of several targets.

        Images have `file` first and, if any cannot be read, `error` last.
        """
        return self._frame(data, *self._outputs(data, inference))

    def _frame(self, data: Data, outputs: NDArray[np.float64], notes: dict[str, list[str]]) -> pd.DataFrame:
        target = self.schema.target
        if len(target.names) > 1:
            columns = {f"prediction_{name}": outputs[:, place] for place, name in enumerate(target.names)}
        else:
            columns = {"prediction": self._answers(outputs)}
            columns |= {f"proba_{label}": outputs[:, code] for code, label in enumerate(target.labels)}
        first = {"file": notes.pop("file")} if notes else {}
        return pd.DataFrame({**first, **columns, **notes}, data.index if isinstance(data, pd.DataFrame) else None)

    def predict_heads(self, data: Data) -> pd.DataFrame:
        """`predict_frame`, and after it each head's own answer: `head_0`, `head_1`, and so on across all members."""
        x, readable, notes = self._encode(data)
        cache: FeatureCache = {}
        frame = self._frame(data, _spread(self.predict_encoded(x, cache=cache), readable), notes)
        if not len(x):
            return frame
        heads, names = _spread(self.heads_encoded(x, cache), readable), self.schema.target.names
        answers: dict[str, NDArray[Any]] = {}
        for number in range(heads.shape[1]):
            own = self._answers(heads[:, number]).reshape(len(heads), -1)
            answers |= {
                f"head_{number}{f'_{name}' if len(names) > 1 else ''}": own[:, n] for n, name in enumerate(names)
            }
        return frame.assign(**answers)

    def predict_encoded(
        self, x: NDArray[Any], inference: str | None = None, cache: FeatureCache | None = None
    ) -> NDArray[np.float64]:
        """Probabilities or values [N, outputs] for rows or images that are already encoded.

        `cache` keeps the backbones' features of `x`, for other calls or other models of the same job.
        """
        total, cache = np.zeros((len(x), self._saved.problem.n_outputs)), {} if cache is None else cache
        if len(x):
            for member, share in zip(self.members, self._saved.shares, strict=True):
                total += share * member.predict(self._inputs(member, x, cache), inference)
        return total

    def heads_encoded(self, x: NDArray[Any], cache: FeatureCache) -> NDArray[np.float64]:
        """[N, heads of all members, outputs]"""
        return np.concatenate([member.predict_heads(self._inputs(member, x, cache)) for member in self.members], axis=1)

    def explain(
        self,
        data: Data | None = None,
        row: int = 0,
        *,
        member: int | None = None,
        measure: TableSource | None = None,
    ) -> Explanation:
        """How the model decides: as a whole, or for the row or image of `data` at position `row`.

        `member` explains that one of an ensemble's models as if it stood alone. `measure` is a table with the
        target, on which traffic, agreement and importance are measured in place of the stored figures.
        """
        if member is not None:
            if not 0 <= member < len(self.members):
                raise InputError(f"There is no member {member}: this model has {len(self.members)}, counted from 0.")
            alone = replace(self._saved, members=(self._saved.members[member],), shares=(1.0,))
            return Predictor(alone).explain(data, row, measure=measure)
        explained = None
        if data is not None:
            x = self._one_row(data, row)
            cache: FeatureCache = {}
            outputs = [model.predict(self._inputs(model, x, cache))[0] for model in self.members]
            explained = Row(x[0], np.array(outputs))
        figures, importance = [saved.figures for saved in self._saved.members], None
        if measure is not None:
            figures, importance = measure_anew(
                self.members, self.predict_encoded, self._saved.problem, self._labelled(measure)
            )
        members = [
            Member(model, share, self._lens(model), own)
            for model, share, own in zip(self.members, self._saved.shares, figures, strict=True)
        ]
        return Explaining(self.schema, self._saved.problem, members, importance).explain(explained)

    def _one_row(self, data: Data, row: int) -> NDArray[Any]:
        """Only that row is read, so a fault in another does no harm."""
        if isinstance(self.schema, TableSchema):
            table = self.schema.read(cast(TableSource, data))
            _require_position(row, len(table.cells), "row")
            return self.schema.encode(table, rows=[row])
        if isinstance(data, pd.DataFrame | TableFile):
            raise InputError("This model takes images, not a table.")
        items = find_pictures(data, self.schema.shape).items
        _require_position(row, len(items), "image")
        return self._encode(list(items[row : row + 1]))[0]

    def _labelled(self, table: TableSource) -> Examples:
        if not isinstance(self.schema, TableSchema):
            raise InputError("Only a model of tables can be measured anew. Leave out --measure.")
        examples = read_test_table(table, self.schema, [])
        known = examples.y >= 0 if self.schema.target.labels else np.ones(len(examples.y), dtype=bool)
        if known.sum() < 2:
            raise InputError("To measure the model, the data needs at least two rows with a target that it knows.")
        return Examples(examples.x[known], examples.y[known])

    def _lens(self, member: Model) -> torch.nn.Module:
        frozen = [self._extractors[member.backbone]] if member.backbone else []
        return torch.nn.Sequential(*frozen, member.scaling.encoder)

    def _inputs(self, member: Model, x: NDArray[Any], cache: FeatureCache) -> NDArray[Any]:
        if member.backbone is None:
            return x
        if member.backbone not in cache:
            cache[member.backbone] = self._extractors[member.backbone].extract(x)
        return cache[member.backbone]

    def _outputs(self, data: Data, inference: str | None) -> tuple[NDArray[np.float64], dict[str, list[str]]]:
        x, readable, notes = self._encode(data)
        return _spread(self.predict_encoded(x, inference), readable), notes

    def _encode(self, data: Data) -> tuple[NDArray[Any], NDArray[np.bool_], dict[str, list[str]]]:
        """The readable rows, which those are, and the columns `file` and `error` where they apply."""
        if isinstance(self.schema, TableSchema):
            table = self.schema.read(cast(TableSource, data))
            x = self.schema.encode(table, notes := list(table.notes))
            for note in notes:
                warnings.warn(note, stacklevel=4)
            return x, np.ones(len(x), dtype=bool), {}
        if isinstance(data, pd.DataFrame | TableFile):
            raise InputError("This model takes images, not a table.")
        pictures = find_pictures(data, self.schema.shape)
        decoded, names = decode_all(pictures.items, self.schema.shape), pictures.names
        if not decoded.problems:
            return decoded.x, np.ones(len(names), dtype=bool), {"file": names}
        unreadable = listing([f"{names[place]} ({why})" for place, why in decoded.problems.items()], 5)
        if not len(decoded.x):
            raise InputError(f"This model takes images, and none could be read: {unreadable}.")
        warnings.warn(f"Images that cannot be read have no prediction: {unreadable}.", stacklevel=4)
        errors = [decoded.problems.get(place, "") for place in range(len(names))]
        return decoded.x, np.array(errors) == "", {"file": names, "error": errors}

    def _answers(self, outputs: NDArray[np.float64]) -> NDArray[Any]:
        if not self.schema.target.labels:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs
        labels: NDArray[Any] = self.classes[outputs.argmax(axis=1)]
        if (unanswered := np.isnan(outputs[:, 0])).any():
            labels = labels.astype(object)
            labels[unanswered] = None
        return labels


def _require_position(position: int, n: int, what: str) -> None:
    if not 0 <= position < n:
        raise InputError(f"There is no {what} number {position}: there are {n:,}, counted from 0.")


def _spread(outputs: NDArray[np.float64], readable: NDArray[np.bool_]) -> NDArray[np.float64]:
    """With rows of NaN for what could not be read."""
    spread = np.full((len(readable), *outputs.shape[1:]), np.nan)
    spread[readable] = outputs
    return spread
