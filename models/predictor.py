"""Raw rows or images in, the user's own labels and units out."""

import warnings
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import SafetensorError

from treetune.inputs.errors import InputError, listing
from treetune.inputs.images import ImageSource, decode_all, find_pictures
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import TableSource, read_table
from treetune.models.model import Model
from treetune.models.saved import SavedModel

Data: TypeAlias = TableSource | ImageSource


class Predictor:
    """A saved model or ensemble.

    `data` is a DataFrame or the path of a table; or, for an image model, a file, a folder, an `.npz`, an array,
    or a list of files, arrays, encoded images or Pillow images. `inference` names another way to answer than the
    one that the search scored: "single_path" for an ANT, "hard" for a DNDT.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.schema = saved.schema
        try:
            self.members = [Model.from_saved(member, saved.problem) for member in saved.members]
        except SafetensorError as error:
            raise InputError(f"The model's weights are damaged: {error}") from error

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(SavedModel.read(Path(folder)))

    def save(self, folder: str | Path) -> None:
        self._saved.write(Path(folder))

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
        target, (outputs, notes) = self.schema.target, self._outputs(data, inference)
        if len(target.names) > 1:
            columns = {f"prediction_{name}": outputs[:, place] for place, name in enumerate(target.names)}
        else:
            columns = {"prediction": self._answers(outputs)}
            columns |= {f"proba_{label}": outputs[:, code] for code, label in enumerate(target.labels)}
        first = {"file": notes.pop("file")} if notes else {}
        return pd.DataFrame({**first, **columns, **notes}, data.index if isinstance(data, pd.DataFrame) else None)

    def predict_encoded(self, x: NDArray[Any], inference: str | None = None) -> NDArray[np.float64]:
        """Probabilities or values [N, outputs] for rows or images that are already encoded."""
        total = np.zeros((len(x), self._saved.problem.n_outputs))
        if len(x):
            for member, share in zip(self.members, self._saved.shares, strict=True):
                total += share * member.predict(x, inference)
        return total

    def _outputs(self, data: Data, inference: str | None) -> tuple[NDArray[np.float64], dict[str, list[str]]]:
        """With the columns `file` and `error`, where they apply."""
        if isinstance(self.schema, TableSchema):
            return self.predict_encoded(self.schema.encode(read_table(cast(TableSource, data))), inference), {}
        if isinstance(data, pd.DataFrame):
            raise InputError("This model takes images, not a table.")
        pictures = find_pictures(data, self.schema.shape)
        decoded, names = decode_all(pictures.items, self.schema.shape), pictures.names
        if not decoded.problems:
            return self.predict_encoded(decoded.x, inference), {"file": names}
        unreadable = listing([f"{names[place]} ({why})" for place, why in decoded.problems.items()], 5)
        if not len(decoded.x):
            raise InputError(f"This model takes images, and none could be read: {unreadable}.")
        warnings.warn(f"Images that cannot be read have no prediction: {unreadable}.", stacklevel=3)
        errors = [decoded.problems.get(place, "") for place in range(len(names))]
        outputs = np.full((len(names), self._saved.problem.n_outputs), np.nan)
        outputs[np.array(errors) == ""] = self.predict_encoded(decoded.x, inference)
        return outputs, {"file": names, "error": errors}

    def _answers(self, outputs: NDArray[np.float64]) -> NDArray[Any]:
        if not self.schema.target.labels:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs
        labels: NDArray[Any] = self.classes[outputs.argmax(axis=1)]
        if (unanswered := np.isnan(outputs[:, 0])).any():
            labels = labels.astype(object)
            labels[unanswered] = None
        return labels
