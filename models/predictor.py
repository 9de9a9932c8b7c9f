"""Raw rows in, the user's own labels and units out."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors import SafetensorError

from treetune.inputs.errors import InputError
from treetune.inputs.tables import TableSource, read_table
from treetune.models.model import Model
from treetune.models.saved import SavedModel


class Predictor:
    """A saved model or ensemble.

    `data` is a DataFrame or the path of a table. `inference` names another way to answer than the one that the
    search scored: "single_path" for an ANT, "hard" for a DNDT.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.schema = saved.schema
        self.members = [Model.from_saved(member, saved.problem) for member in saved.members]

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        try:
            return cls(SavedModel.read(Path(folder)))
        except SafetensorError as error:
            raise InputError(f"The weights in {folder} are damaged: {error}") from error

    def save(self, folder: str | Path) -> None:
        self._saved.write(Path(folder))

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        labels = self.schema.target.labels
        return np.array(labels, dtype=object if labels and isinstance(labels[0], str) else None)

    def predict(self, data: TableSource, inference: str | None = None) -> NDArray[Any]:
        """Labels [N], values [N], or values [N, targets] if there are several targets."""
        return self._answers(self._outputs(data, inference))

    def predict_proba(self, data: TableSource, inference: str | None = None) -> NDArray[np.float64]:
        if not self.schema.target.labels:
            raise InputError("A regression model has no class probabilities. Use predict.")
        return self._outputs(data, inference)

    def predict_frame(self, data: TableSource, inference: str | None = None) -> pd.DataFrame:
        """`prediction` and `proba_LABEL` for each class, or `prediction_TARGET` for each of several targets."""
        target, outputs = self.schema.target, self._outputs(data, inference)
        index = data.index if isinstance(data, pd.DataFrame) else None
        if len(target.names) > 1:
            return pd.DataFrame(outputs, index, [f"prediction_{name}" for name in target.names])
        columns = {f"proba_{label}": outputs[:, code] for code, label in enumerate(target.labels)}
        return pd.DataFrame({"prediction": self._answers(outputs), **columns}, index)

    def predict_encoded(self, x: NDArray[Any], inference: str | None = None) -> NDArray[np.float64]:
        """Probabilities or values [N, outputs] for rows that the schema has already encoded."""
        total = np.zeros((len(x), self.schema.target.n_outputs))
        if len(x):
            for member, share in zip(self.members, self._saved.shares, strict=True):
                total += share * member.predict(x, inference)
        return total

    def _outputs(self, data: TableSource, inference: str | None) -> NDArray[np.float64]:
        return self.predict_encoded(self.schema.encode(read_table(data)), inference)

    def _answers(self, outputs: NDArray[np.float64]) -> NDArray[Any]:
        if self.schema.target.labels:
            return np.asarray(self.classes[outputs.argmax(axis=1)])
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
