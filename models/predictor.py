"""Raw rows or images in, the user's own labels and units out.

torch is imported only for a model that needs it, since that takes longer than all else that one row needs.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_texts
from treetune.inputs.errors import InputError
from treetune.inputs.monotone import positive_class
from treetune.inputs.preparing.labelled_rows import require_column
from treetune.inputs.profiles.references import reference_rows
from treetune.inputs.profiles.unfamiliar import UnfamiliarValuesWarning
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import TableSource
from treetune.inputs.targets import Label
from treetune.models import answer_frame
from treetune.models.answers.batching import SharedPasses
from treetune.models.answers.decision import Decision
from treetune.models.answers.effects import Effects, followed_outputs, owners_of
from treetune.models.answers.extras import Extras
from treetune.models.answers.shapley import shapley_effects
from treetune.models.base.point_scale import PointScale
from treetune.models.explanation import Explanation, counted
from treetune.models.outputs import ERROR, FILE, UNFAMILIAR
from treetune.models.reading import Data, FeatureCache, Reader, Reading, in_pieces
from treetune.models.registry import family_of
from treetune.models.saved import SavedModel

if TYPE_CHECKING:
    from treetune.models.explain.subject import Reasons
    from treetune.models.loading import LoadedModel
    from treetune.models.model import Model

_ROWS_WITH_REASONS = 200  # in a part, since each may take a tenth of a second


class Predictor:
    """A saved model or ensemble, which gives one answer for each row or image, in their order.

    Its methods take `data` in these forms. For a model of tables: a DataFrame, the path of a table or a `TableFile`.
    Columns are matched by name, and extra ones are ignored. For a model of images: a file, a folder, an `.npz`, an
    array, or a list of files, arrays, encoded images or Pillow images.

    `inference` names another way to answer than the one that the search scored: "single_path" for an ANT, "hard" for
    a DNDT, "greedy" or "likeliest_leaf" for a ProtoTree.

    New categories, and values outside training's range, are counted in one `treetune.UnfamiliarValuesWarning`.
    So are images that a pretrained backbone finds unlike all training images.

    Args:
        saved: The members' settings and weights, and how their training data was read.

    Attributes:
        schema: How data is read: the columns or the images' shape, and the target.

    Raises:
        InputError: The weights are damaged.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.schema = saved.schema
        self._shared_passes: SharedPasses | None = None
        first, *others = saved.members
        family = family_of(first.family, first.config)
        self._always_flags = not others and family.pick is not None and saved.knows_its_images
        self._printed = None if others else family.printed(first.structure, saved.problem)
        if self._printed is None:
            self._loaded  # noqa: B018 (damaged weights are told at once)

    def __repr__(self) -> str:
        members = self._saved.members
        kind = f"an ensemble of {len(members)}" if members[1:] else family_of(members[0].family, members[0].config).name
        inputs = counted(len(self.schema.inputs), "column") if isinstance(self.schema, TableSchema) else "images"
        return f"<Predictor of {', '.join(self.schema.target.names)} from {inputs}: {kind}>"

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
    def members(self) -> list["Model"]:
        """The trained models whose weighted mean is the answer."""
        return self._loaded.members

    @property
    def classes(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns. A regression has none."""
        return answer_frame.class_labels(self.schema.target)

    @property
    def positive(self) -> Label | None:
        """Of two classes, the one that a threshold and the reasons are about."""
        target = self.schema.target
        return target.labels[positive_class(target)] if len(target.labels) == 2 else None

    @property
    def threshold(self) -> float | None:
        """The least probability at which the label is the positive class, if the search chose one."""
        return self._saved.decision.threshold

    def predict(self, data: Data, inference: str | None = None, *, threshold: float | None = None) -> NDArray[Any]:
        """Predict the label or the values of each row or image.

        Args:
            data: The rows or images.
            inference: Another way to answer than the one that the search scored.
            threshold: Label a row as the positive class from this probability on, whatever the model's own rule.

        Returns:
            Labels [N], values [N], or values [N, targets]. An unreadable image gets None or NaN, and a warning.

        Raises:
            InputError: The data cannot be read or lacks a column, or an argument does not suit the model.
        """
        decision = self._decision(threshold)
        return answer_frame.answers_from(self.schema.target, self._all_outputs(data, inference), decision)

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
        return self._all_outputs(data, inference)

    def predict_frame(
        self,
        data: Data,
        inference: str | None = None,
        *,
        keep: Sequence[str] = (),
        threshold: float | None = None,
        reasons: int = 0,
        interval: float | None = None,
        unfamiliar: bool = False,
        heads: bool = False,
    ) -> pd.DataFrame:
        """Predict as a table, with the columns that `treetune predict` writes.

        Args:
            data: The rows or images. A DataFrame's index is kept.
            inference: Another way to answer than the one that the search scored.
            keep: Columns of a table to put first, untouched.
            threshold: As for `predict`.
            reasons: Add so many of each row's columns, ranked by their effect on its answer.
            interval: Add `lower` and `upper`, between which this share of a regression's true values lie.
            unfamiliar: Add a column that names each row's new categories and values outside training's range, or
                marks an image that matches nothing. A readable tree of images always has it.
            heads: Add each head's own answer, as `predict_heads` does.

        Returns:
            `prediction` and `proba_LABEL` for each class, or `prediction_TARGET` for each of several targets.
            Images have `file` first and, if any cannot be read, `error` last.

        Raises:
            InputError: For a reason that `predict` has.
        """
        return self._whole_frame(data, inference, Extras(keep, threshold, reasons, interval, unfamiliar, heads))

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
        return self._whole_frame(data, None, Extras(heads=True))

    def predict_parts(
        self,
        data: Data,
        inference: str | None = None,
        *,
        on_progress: Callable[[float], None] = lambda share: None,
        **extras: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows of `predict_frame` a part at a time, so that a file of any length takes the same memory.

        Args:
            data: The rows or images. Delimited text and Parquet are also read in parts.
            inference: Another way to answer than the one that the search scored.
            on_progress: Hears after each part what share of the data is done.
            **extras: The other arguments of `predict_frame`.

        Raises:
            InputError: For a reason that `predict` has, which may show only in a later part.
        """
        reader = Reader(self.schema, self._saved.profile)
        yield from self.frames_through(reader, data, inference, Extras(**extras), on_progress)
        _warn(reader, stacklevel=3)

    def predict_encoded(
        self, x: NDArray[Any], inference: str | None = None, cache: FeatureCache | None = None
    ) -> NDArray[np.float64]:
        """Predict for rows or images that are already encoded.

        Args:
            x: float32 [N, columns] as `schema.encode` gives it, or uint8 images [N, height, width, channels].
            inference: Another way to answer than the one that the search scored.
            cache: Keeps the backbones' features of `x`, for other calls or other models of the same job.

        Returns:
            Probabilities or values [N, outputs]. `schema.target.decode` brings a scaled target's to the user's units.
        """
        if not len(x):
            return np.zeros((0, self._saved.problem.n_outputs))
        if self._printed and inference is None:
            return self._printed.predict(x)
        if self._shared_passes and inference is None:
            return self._shared_passes(x)
        return self._loaded.predict(x, inference, cache)

    def share_passes(self) -> None:
        """Prepare for many calls of a few rows each, as a server's are.

        Those of threads that wait together are then answered in one pass, and an ensemble's like members as one.
        """
        if self._printed is None and isinstance(self.schema, TableSchema):
            self._loaded.stack_members(reference_rows(self.schema, self._saved.profile))
            self._shared_passes = SharedPasses(self._loaded.predict)

    def heads_encoded(self, x: NDArray[Any], cache: FeatureCache) -> NDArray[np.float64]:
        """Predict with each head for rows or images that are already encoded.

        Args:
            x: At least one row or image, as for `predict_encoded`.
            cache: Keeps the backbones' features of `x`. It may be empty.

        Returns:
            Probabilities or values [N, heads of all members, outputs].
        """
        return self._loaded.predict_heads(x, cache)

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

    @cached_property
    def _loaded(self) -> "LoadedModel":
        from treetune.models.loading import LoadedModel

        return LoadedModel(self._saved)

    def _explain(
        self, data: Data | None, row: int, measure: TableSource | None, scale: PointScale | None
    ) -> Explanation:
        from treetune.models.explain.request import explain_model

        if data is None:
            return explain_model(self._loaded, None, None, measure, scale)
        reader = Reader(self.schema, self._saved.profile)
        reading = reader.one(data, row)
        cache: FeatureCache = {}
        self._flag_images(reader, reading, cache)
        explanation = explain_model(self._loaded, reading.x, self._reasons_of_one(reading), measure, scale, cache)
        remarks = [str(warning) for warning in reader.warnings() if isinstance(warning, UnfamiliarValuesWarning)]
        return replace(explanation, notes=(*remarks, *explanation.notes))

    def _flag_images(self, reader: Reader, reading: Reading, cache: FeatureCache) -> list[str]:
        """Tell the reader of the images that match nothing, if the model can tell, and return a mark for each image."""
        if not self._saved.knows_its_images:
            return []
        unmatched = self._loaded.matches_nothing(reading.x, cache) if len(reading.x) else np.zeros(0, dtype=bool)
        return reader.note_unmatched(reading, unmatched)

    def _reasons_of_one(self, reading: Reading) -> "Reasons | None":
        from treetune.models.explain.subject import Reasons

        if reading.table is None or not isinstance(self.schema, TableSchema):
            return None
        followed = followed_outputs(self.schema.target, self._saved.decision.labels(self.predict_encoded(reading.x)))
        table = reading.table.cells
        cells = [as_texts(table[require_column(table, each.name, "column")]).iloc[0] for each in self.schema.inputs]
        effects = self._effects(reading.x, followed, None)
        return Reasons(reading.x[0], cells, followed[0].tolist(), effects, bool(self._saved.profile))

    def _member_alone(self, number: int) -> "Predictor":
        members = self._saved.members
        if not 0 <= number < len(members):
            raise InputError(f"There is no member {number}: this model has {len(members)}, counted from 0.")
        if len(members) == 1:
            return self
        # The provenance tells of the whole ensemble's performance, which is not this member's.
        return Predictor(replace(self._saved, members=(members[number],), shares=(1.0,), provenance=None))

    def _decision(self, threshold: float | None) -> Decision:
        return self._saved.decision if threshold is None else Decision.at(threshold, self.schema.target)

    def _all_outputs(self, data: Data, inference: str | None) -> NDArray[np.float64]:
        reader = Reader(self.schema, self._saved.profile)
        outputs = []
        for reading in reader.parts(data):
            cache: FeatureCache = {}
            outputs.append(reading.with_gaps(self.predict_encoded(reading.x, inference, cache)))
            self._flag_images(reader, reading, cache)
        _warn(reader, stacklevel=4)
        return np.concatenate(outputs)

    def _whole_frame(self, data: Data, inference: str | None, extras: Extras) -> pd.DataFrame:
        reader = Reader(self.schema, self._saved.profile)
        first, *others = self.frames_through(reader, data, inference, extras)
        _warn(reader, stacklevel=4)
        return pd.concat([first, *others]) if others else first

    def frames_through(
        self,
        reader: Reader,
        data: Data,
        inference: str | None,
        extras: Extras,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Iterator[pd.DataFrame]:
        """Do as `predict_parts`, but leave the warnings with a reader, which may serve many calls.

        Args:
            reader: One for this model's schema.
            data: The rows or images.
            inference: Another way to answer than the one that the search scored.
            extras: The other arguments of `predict_frame`.
            on_progress: Hears after each part what share of the data is done.
        """
        extras.check(self.schema, bool(self._saved.intervals), self._saved.knows_its_images)
        decision = self._decision(extras.threshold)
        readings = reader.parts(data)
        if extras.reasons and self._printed is None:
            readings = in_pieces(readings, _ROWS_WITH_REASONS)
        n_done = 0
        for reading in readings:
            rows = slice(n_done, n_done + len(reading.readable))
            index = data.index[rows] if isinstance(data, pd.DataFrame) else pd.RangeIndex(rows.start, rows.stop)
            kept = reading.columns_as_typed(extras.kept)
            yield answer_frame.join_columns(kept, self._columns(reader, reading, inference, extras, decision), index)
            n_done = rows.stop
            on_progress(reading.progress)

    def _columns(
        self, reader: Reader, reading: Reading, inference: str | None, extras: Extras, decision: Decision
    ) -> answer_frame.Columns:
        target = self.schema.target
        cache: FeatureCache = {}
        outputs = self.predict_encoded(reading.x, inference, cache)
        columns: answer_frame.Columns = {} if reading.files is None else {FILE: reading.files}
        columns |= answer_frame.prediction_columns(target, reading.with_gaps(outputs), decision)
        if extras.interval is not None:
            ends = self._interval_ends(reading.x, outputs, extras.interval)
            columns |= answer_frame.interval_columns(target, *map(reading.with_gaps, ends))
        if isinstance(self.schema, TableSchema):
            inputs = [column.name for column in self.schema.inputs]
            if extras.reasons:
                effects = self._effects(reading.x, followed_outputs(target, decision.labels(outputs)), inference)
                columns |= answer_frame.reason_columns(target, inputs, effects, extras.reasons)
            if extras.unfamiliar and reading.unfamiliar is not None:
                columns |= answer_frame.unfamiliar_column(inputs, reading.unfamiliar)
        marks = self._flag_images(reader, reading, cache)
        if self.takes_images and (extras.unfamiliar or self._always_flags):
            columns[UNFAMILIAR] = marks
        if reading.errors is not None:
            columns[ERROR] = reading.errors
        if extras.heads and len(reading.x):
            heads = reading.with_gaps(self.heads_encoded(reading.x, cache))
            columns |= answer_frame.head_columns(target, heads, decision)
        return columns

    def _interval_ends(
        self, x: NDArray[Any], outputs: NDArray[np.float64], coverage: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        pairs = zip(self._saved.intervals, outputs.T, strict=True)
        margins = np.column_stack([interval.margins(x, predicted, coverage) for interval, predicted in pairs])
        floors = np.where(self._saved.problem.never_negative, 0, -np.inf)
        return np.maximum(outputs - margins, floors), outputs + margins

    def _effects(self, x: NDArray[Any], followed: NDArray[np.intp], inference: str | None) -> Effects:
        schema = cast(TableSchema, self.schema)
        if self._printed:
            return self._printed.effects(x, followed, owners_of(schema))
        references = reference_rows(schema, self._saved.profile)
        return shapley_effects(
            partial(self.predict_encoded, inference=inference), x, followed, references, owners_of(schema)
        )


def _warn(reader: Reader, stacklevel: int) -> None:
    """Pass on what the reader has to say, as from the line that called a public method."""
    for warning in reader.warnings():
        warnings.warn(warning, stacklevel=stacklevel)
