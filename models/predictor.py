"""Raw rows or images in, the user's own labels and units out."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from treetune.inputs.errors import InputError
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import TableSource
from treetune.inputs.targets import Label
from treetune.models.base.point_scale import PointScale
from treetune.models.explain.compose import compose_explanation
from treetune.models.explain.dossier import describe_given
from treetune.models.explain.measuring import measure_anew
from treetune.models.explain.subject import Member, Row, Subject
from treetune.models.explanation import Explanation
from treetune.models.loading import load_member
from treetune.models.model import Model
from treetune.models.outputs import ERROR, FILE, head_columns, prediction_columns, probability_columns
from treetune.models.reading import Data, Reading, read_all, read_one, read_to_measure
from treetune.models.saved import SavedModel
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.vision.pretrained import FeatureExtractor

FeatureCache = dict[FrozenBackbone, NDArray[Any]]
"""What each frozen backbone makes of one array of images."""


class Predictor:
    """A saved model or ensemble, which gives one answer for each row or image, in their order.

    Its methods take `data` in these forms. For a model of tables: a DataFrame, the path of a table or a `TableFile`.
    Columns are matched by name, and extra ones are ignored. For a model of images: a file, a folder, an `.npz`, an
    array, or a list of files, arrays, encoded images or Pillow images.

    `inference` names another way to answer than the one that the search scored: "single_path" for an ANT, "hard" for
    a DNDT, "greedy" or "likeliest_leaf" for a ProtoTree.

    Args:
        saved: The members' settings and weights, and how their training data was read.

    Attributes:
        schema: How data is read: the columns or the images' shape, and the target.
        members: The trained models whose weighted mean is the answer.

    Raises:
        InputError: The weights are damaged.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.schema = saved.schema
        try:
            self.members = [load_member(member, saved.problem) for member in saved.members]
            backbones = {member.backbone for member in self.members if member.backbone}
            self._extractors = {
                backbone: FeatureExtractor(backbone, saved.backbones[backbone.key]) for backbone in backbones
            }
        except (SafetensorError, RuntimeError) as error:  # the second, if they do not fit the config
            raise InputError(f"The model's weights are damaged: {error}") from error

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Load a model from a folder.

        Args:
            folder: Where `model.json` and the weights lie, as `save` writes them.

        Raises:
            InputError: The folder holds no whole model, or one of a newer format.
        """
        return cls(SavedModel.read(Path(folder)))

    def save(self, folder: str | Path) -> None:
        """Write the model as `model.json` and safetensors files.

        Args:
            folder: Where to write them. It is made if it does not exist.
        """
        self._saved.write(Path(folder))

    @property
    def saved(self) -> SavedModel:
        """The model as plain data, which needs no torch."""
        return self._saved

    @property
    def takes_images(self) -> bool:
        """Whether the model takes images, and not a table."""
        return not isinstance(self.schema, TableSchema)

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns. A regression has none."""
        labels = self.schema.target.labels
        are_text = bool(labels) and isinstance(labels[0], str)
        return np.array(labels, dtype=object if are_text else None)

    def predict(self, data: Data, inference: str | None = None) -> NDArray[Any]:
        """Predict the label or the values of each row or image.

        Args:
            data: The rows or images.
            inference: Another way to answer than the one that the search scored.

        Returns:
            Labels [N], values [N], or values [N, targets]. An unreadable image gets None or NaN, and a warning.

        Raises:
            InputError: The data cannot be read or lacks a column, or the model has no such inference.
        """
        return self._answers(self._outputs(self._read(data), inference))

    def predict_proba(self, data: Data, inference: str | None = None) -> NDArray[np.float64]:
        """Predict the probability of each class for each row or image.

        Args:
            data: The rows or images.
            inference: Another way to answer than the one that the search scored.

        Returns:
            Probabilities [N, classes], in the order of `classes`. An unreadable image gets NaN, and a warning.

        Raises:
            InputError: The model is a regression, or for a reason that `predict` has.
        """
        if not self.schema.target.labels:
            raise InputError("A regression model has no class probabilities. Use predict.")
        return self._outputs(self._read(data), inference)

    def predict_frame(self, data: Data, inference: str | None = None) -> pd.DataFrame:
        """Predict as a table, with the columns that `treetune predict` writes.

        Args:
            data: The rows or images. A DataFrame's index is kept.
            inference: Another way to answer than the one that the search scored.

        Returns:
            `prediction` and `proba_LABEL` for each class, or `prediction_TARGET` for each of several targets.
            Images have `file` first and, if any cannot be read, `error` last.

        Raises:
            InputError: For a reason that `predict` has.
        """
        reading = self._read(data)
        return self._frame(data, reading, self._outputs(reading, inference))

    def predict_heads(self, data: Data) -> pd.DataFrame:
        """Predict as a table that also has each head's own answer.

        Args:
            data: The rows or images. A DataFrame's index is kept.

        Returns:
            The columns of `predict_frame`, and then `head_0`, `head_1` and so on across all members. With several
            targets they are `head_0_TARGET` and so on. A model without heads counts as one.

        Raises:
            InputError: The data cannot be read or lacks a column.
        """
        reading = self._read(data)
        cache: FeatureCache = {}
        frame = self._frame(data, reading, self._outputs(reading, cache=cache))
        if not len(reading.x):
            return frame
        heads = reading.with_gaps(self.heads_encoded(reading.x, cache))
        columns: dict[str, NDArray[Any]] = {}
        for head in range(heads.shape[1]):
            columns |= self._answer_columns(head_columns(self.schema.target, head), heads[:, head])
        return frame.assign(**columns)

    def predict_encoded(
        self, x: NDArray[Any], inference: str | None = None, cache: FeatureCache | None = None
    ) -> NDArray[np.float64]:
        """Predict for rows or images that are already encoded.

        Args:
            x: float32 [N, columns] as `schema.encode` gives it, or uint8 images [N, height, width, channels].
            inference: Another way to answer than the one that the search scored.
            cache: Keeps the backbones' features of `x`, for other calls or other models of the same job.

        Returns:
            Probabilities or values [N, outputs].
        """
        if cache is None:
            cache = {}
        total = np.zeros((len(x), self._saved.problem.n_outputs))
        if len(x):
            for member, share in zip(self.members, self._saved.shares, strict=True):
                total += share * member.predict(self._inputs(member, x, cache), inference)
        return total

    def heads_encoded(self, x: NDArray[Any], cache: FeatureCache) -> NDArray[np.float64]:
        """Predict with each head for rows or images that are already encoded.

        Args:
            x: At least one row or image, as for `predict_encoded`.
            cache: Keeps the backbones' features of `x`. It may be empty.

        Returns:
            Probabilities or values [N, heads of all members, outputs].
        """
        heads = [member.predict_heads(self._inputs(member, x, cache)) for member in self.members]
        return np.concatenate(heads, axis=1)

    def explain(
        self,
        data: Data | None = None,
        row: int = 0,
        *,
        member: int | None = None,
        measure: TableSource | None = None,
        base_score: float | None = None,
        points_to_double: float | None = None,
        base_odds: float | None = None,
        favour: Label | None = None,
    ) -> Explanation:
        """Explain how the model decides: as a whole, or for one row or image.

        Args:
            data: The rows or images of which one is explained. Without them, the whole model is.
            row: The position in `data` of the one to explain, counted from 0.
            member: Explain this one of an ensemble's models, counted from 0, as if it stood alone.
            measure: A table with the target, on which traffic, agreement, importance and each leaf's or bin's
                observed rate are measured in place of the stored figures.
            base_score: Show a scorecard of two classes as whole points, with this score at the base odds. Any of
                the next three arguments does so too, and then this one is 600.
            points_to_double: How many points double the odds. By default 20.
            base_odds: The favoured class's odds at the base score. By default 50, for 50 to 1.
            favour: The class that a higher score favours. By default the likelier one of an average training row.

        Returns:
            What `as_text`, `as_json` and `as_html` in `treetune.reports` write out.

        Raises:
            InputError: There is no such row or member, or `data`, `measure` or the scale does not suit the model.
        """
        scale = PointScale.asked_for(base_score, points_to_double, base_odds, favour)
        explained = self if member is None else self._member_alone(member)
        return explained._explain(data, row, measure, scale)

    def _explain(
        self, data: Data | None, row: int, measure: TableSource | None, scale: PointScale | None
    ) -> Explanation:
        explained_row = None if data is None else self._row_to_explain(data, row)
        problem = self._saved.problem
        figures = [saved.figures for saved in self._saved.members]
        importance = None
        if measure is not None:
            examples = read_to_measure(self.schema, measure)
            measured, importance = measure_anew(self.members, self.predict_encoded, problem, examples)
            given = describe_given(measure, problem, examples)
            figures = [stored | anew | {"given": given} for stored, anew in zip(figures, measured, strict=True)]
        members = [
            Member(model, share, self._lens(model), own_figures)
            for model, share, own_figures in zip(self.members, self._saved.shares, figures, strict=True)
        ]
        subject = Subject(self.schema, problem, members, self._saved.provenance, scale)
        return compose_explanation(subject, explained_row, importance)

    def _member_alone(self, number: int) -> "Predictor":
        if not 0 <= number < len(self.members):
            raise InputError(f"There is no member {number}: this model has {len(self.members)}, counted from 0.")
        if len(self.members) == 1:
            return self
        # The provenance tells of the whole ensemble's performance, which is not this member's.
        return Predictor(replace(self._saved, members=(self._saved.members[number],), shares=(1.0,), provenance=None))

    def _row_to_explain(self, data: Data, position: int) -> Row:
        x = read_one(self.schema, data, position)
        cache: FeatureCache = {}
        outputs = [member.predict(self._inputs(member, x, cache))[0] for member in self.members]
        return Row(x[0], np.array(outputs))

    def _lens(self, member: Model) -> torch.nn.Module:
        if member.backbone is None:
            return torch.nn.Sequential(member.scaling.encoder)
        return torch.nn.Sequential(self._extractors[member.backbone], member.scaling.encoder)

    def _inputs(self, member: Model, x: NDArray[Any], cache: FeatureCache) -> NDArray[Any]:
        """Return what `member` takes: `x` itself, or its backbone's features of `x`."""
        if member.backbone is None:
            return x
        if member.backbone not in cache:
            cache[member.backbone] = self._extractors[member.backbone].extract(x)
        return cache[member.backbone]

    def _read(self, data: Data) -> Reading:
        """Encode `data`. Warnings point at the line that called the public method that calls this one."""
        reading = read_all(self.schema, data)
        for warning in reading.warnings:
            warnings.warn(warning, stacklevel=3)
        return reading

    def _outputs(
        self, reading: Reading, inference: str | None = None, cache: FeatureCache | None = None
    ) -> NDArray[np.float64]:
        return reading.with_gaps(self.predict_encoded(reading.x, inference, cache))

    def _answers(self, outputs: NDArray[np.float64]) -> NDArray[Any]:
        """Turn outputs [N, outputs] into what `predict` returns."""
        if not self.schema.target.labels:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs
        labels: NDArray[Any] = self.classes[outputs.argmax(axis=1)]
        unanswered = np.isnan(outputs[:, 0])
        if unanswered.any():
            labels = labels.astype(object)
            labels[unanswered] = None
        return labels

    def _answer_columns(self, names: list[str], outputs: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
        """Give each target's answers its name among `names`."""
        answers = self._answers(outputs).reshape(len(outputs), len(names))
        return dict(zip(names, answers.T, strict=True))

    def _frame(self, data: Data, reading: Reading, outputs: NDArray[np.float64]) -> pd.DataFrame:
        target = self.schema.target
        columns: dict[str, Any] = {}
        if reading.files is not None:
            columns[FILE] = reading.files
        columns |= self._answer_columns(prediction_columns(target), outputs)
        for code, name in enumerate(probability_columns(target)):
            columns[name] = outputs[:, code]
        if reading.errors is not None:
            columns[ERROR] = reading.errors
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(columns, index)
