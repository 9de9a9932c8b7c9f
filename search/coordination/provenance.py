"""Giving each pick the facts of its search, so that its page names them wherever the model goes."""

import re
from dataclasses import asdict
from datetime import UTC, datetime

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.preparing.splits import duplicate_groups
from treetune.models.base.held_out import distinct_test_rows
from treetune.models.explain.provenance import Provenance, Standing
from treetune.models.metrics import Metric
from treetune.models.registry import family_picks
from treetune.models.saved import SavedModel, add_provenance
from treetune.search.job.records import JobRecord, JobSummary, Pick
from treetune.search.job.remote_data import is_uri
from treetune.search.planning.judging import metric_for
from treetune.search.promotion.digest import model_digest
from treetune.search.results.comparing.baseline_models import BASELINE_WORDS
from treetune.search.results.leaderboard import Entry, Leaderboard, is_ensemble
from treetune.search.results.margins import Blocks
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.redaction import without_credentials
from treetune.search.system.workspace import JobFolder


def record_provenance(
    folder: JobFolder, record: JobRecord, summary: JobSummary, dataset: Dataset, test: Examples | None
) -> None:
    """Add its provenance to each of the summary's picks, which are saved in `folder`."""
    spec = record.spec
    board = Leaderboard.of(summary)
    baselines = [
        _standing(entry, BASELINE_WORDS[entry.name], True) for entry in sorted(board.baselines, key=board.error)
    ]
    test_rows, test_copies = _count_test_rows(dataset, test) if test else (0, 0)
    metric = metric_for(spec.metric, spec.cost_ratio, dataset.problem)
    blocks = Blocks(dataset)
    for name, pick in summary.picks.items():
        compared = {name, "best", *family_picks()}
        picks = [_standing(entry, entry.model, False) for entry in board.picks if entry.name in compared]
        is_small = not is_ensemble(pick) and summary.data.input_kind == "table"  # hashing the others takes a while
        provenance = Provenance(
            job=spec.name or "",
            pick=name,
            date=datetime.fromtimestamp(record.started, UTC).isoformat(timespec="seconds"),
            treetune_version=record.treetune_version,
            data=_public_name(spec.data),
            data_digest=record.data_digest,
            validation=_public_name(spec.validation) if dataset.validation_is_given else None,
            validation_rows=int((dataset.folds >= 0).sum()),
            folds=dataset.n_folds,
            test=_public_name(spec.test) if test else None,
            test_rows=test_rows,
            test_copies=test_copies,
            model_digest=model_digest(SavedModel.read(folder.pick(name))) if is_small else "",
            metric=summary.metric,
            standings=(*picks, *baselines),
            notes=tuple(pick.notes),
            time=spec.time,
            group=spec.group,
            weight=spec.weight,
            budget=spec.budget,
            max_params=spec.max_params,
            split_digest=record.split_digest,
            block_errors=() if metric.is_custom else _block_errors(blocks, StoredTrials(folder), pick, metric),
        )
        add_provenance(folder.pick(name), asdict(provenance))


def _block_errors(blocks: Blocks, stored: StoredTrials, pick: Pick, metric: Metric) -> tuple[float, ...]:
    return tuple(blocks.errors(stored.blended_predictions(pick.shares_by_trial), metric).by_block.tolist())


def _count_test_rows(dataset: Dataset, test: Examples) -> tuple[int, int]:
    """Count the test rows and, in a table, those that equal one of the search's own."""
    rows = distinct_test_rows(dataset, test)
    if dataset.problem.input_kind != "table":
        return len(rows), 0
    own = dataset.examples
    groups = duplicate_groups(Examples(np.concatenate([own.x, test.x[rows]]), np.concatenate([own.y, test.y[rows]])))
    return len(rows), int(np.isin(groups[len(own.y) :], groups[: len(own.y)]).sum())


def _standing(entry: Entry, model: str, is_baseline: bool) -> Standing:
    scores = entry.scores
    return Standing(
        name=entry.name,
        model=model,
        is_baseline=is_baseline,
        refitted=entry.refitted,
        is_ensemble=entry.is_ensemble,
        val_error=scores.val_error,
        val_accuracy=scores.val_accuracy,
        test_error=scores.test_error,
        test_accuracy=scores.test_accuracy,
    )


def _public_name(source: str | None) -> str:
    """Return a path as it is, and a URI without its user, query and fragment, any of which may be a secret."""
    if source and is_uri(source):
        return without_credentials(re.split("[?#]", source)[0])
    return source or ""
