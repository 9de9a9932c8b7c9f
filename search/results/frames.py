"""A job's leaderboard, and a pick's out-of-fold predictions, as DataFrames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from treetune.inputs.dataset import Dataset
from treetune.models import answer_frame
from treetune.models.metrics import Array
from treetune.models.outputs import for_each_target
from treetune.models.saved import SavedModel
from treetune.search.job.records import JobSummary, Scores, TrialRecord
from treetune.search.results.leaderboard import Entry, Leaderboard


def out_of_fold_frame(model: SavedModel, dataset: Dataset, predicted: Array) -> pd.DataFrame:
    """Tabulate `predicted`, which is in the order of `Dataset.validation_targets`, by each row's position."""
    target = model.schema.target
    rows, first = np.unique(dataset.pooled_validation_rows(), return_index=True)
    y = dataset.examples.y[rows]
    actual = answer_frame.class_labels(target)[y, None] if target.labels else y
    columns = {
        "fold": dataset.folds[rows].astype(int),
        **dict(zip(for_each_target("actual", target), actual.T, strict=True)),
        **answer_frame.prediction_columns(target, predicted[first], model.decision),
    }
    positions = rows if dataset.positions is None else dataset.positions[rows]
    return pd.DataFrame(columns, index=pd.Index(positions, name="row"))


def leaderboard_frame(summary: JobSummary, complete: Sequence[TrialRecord]) -> pd.DataFrame:
    """Tabulate the picks, the baselines and the complete trials. A figure that none of them has is left out."""
    board = Leaderboard.of(summary)
    trials = [_trial_entry(record) for record in sorted(complete, key=lambda record: record.rank)]
    rows = [
        {
            "name": entry.name,
            "kind": kind,
            "model": entry.model,
            **entry.scores.model_dump(include={*Scores.model_fields, "threshold"}),
            "params": entry.params,
            "leaves": entry.leaves,
            "latency_ms": entry.latency_ms,
        }
        for kind, entries in (("pick", board.picks), ("baseline", board.baselines), ("trial", trials))
        for entry in entries
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all").infer_objects()


def _trial_entry(record: TrialRecord) -> Entry:
    scores = Scores(val_error=record.rank[0], val_accuracy=record.scores.get("accuracy"))
    return Entry(str(record.number), record.title, scores, record.params, record.own_size[1], record.latency_ms)
