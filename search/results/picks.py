"""Saving the picks, and the one use of the test data: scoring them as saved, after they are chosen."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.profiles.profile import profile_of
from treetune.inputs.shards.files import load_rows
from treetune.models.answers.intervals import calibrate_intervals
from treetune.models.base.held_out import HeldOutRows
from treetune.models.metrics import ORACLE_ACCURACY, Array, Metric, all_scores, error_name
from treetune.models.saved import SavedModel
from treetune.models.settings.backbone import FrozenBackbone
from treetune.search.job.records import ENSEMBLE, GUESSING, Pick, Scores, TrialRecord, total_size
from treetune.search.planning.limits import Limits
from treetune.search.planning.refit_plan import RefitPlan
from treetune.search.results.selection import Selection, given_selection, select_picks, total_latency_ms
from treetune.search.results.verdicts.guessing import Guessing
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import FIRST_FOLD_ERROR


def save_picks(
    folder: JobFolder,
    complete: Sequence[TrialRecord],
    dataset: Dataset,
    test: Examples | None,
    metric: Metric,
    limits: Limits,
    refit: RefitPlan | None = None,
    earlier: Mapping[str, Pick] | None = None,
) -> dict[str, Pick]:
    """Select the picks, write each to its folder, and score it there on the test data.

    Args:
        folder: The job's, which holds its trials.
        complete: The complete trials.
        dataset: What they were validated on.
        test: The rows that no trial has seen, if there are any.
        metric: What the picks are judged by.
        limits: What every pick must stay within.
        refit: For a refit, what settles `best`.
        earlier: The picks from before the job was extended. Each stays unless the new one validates better.

    Returns:
        The picks by name, or none if no trial is within `limits`. A `model_uri` is a folder until the pick is logged.
    """
    stored = StoredTrials(folder)
    by_number = {record.number: record for record in complete}
    y = dataset.validation_targets()
    selections = select_picks(complete, stored.predictions, y, dataset.n_folds, metric, limits)
    given = partial(given_selection, complete=complete, predictions=stored.predictions, y=y, metric=metric)
    if refit and selections:
        selections["best"] = given(refit.shares(complete), refit.is_ensemble)
    for name, pick in (earlier or {}).items():
        if name in selections and by_number.keys() >= set(pick.trials):
            before = given(pick.shares_by_trial, pick.family == ENSEMBLE)
            selections[name] = min(before, selections[name], key=lambda each: metric.as_error(each.scores[metric.name]))
    refit_sizes = stored.refit_sizes()
    guessing = Guessing(dataset, metric)
    picks: dict[str, Pick] = {}
    features: dict[FrozenBackbone, Array] = {}
    for name, selection in selections.items():
        trials = [by_number[number] for number in sorted(selection.shares)]
        path = folder.pick(name)
        same_model = next((other for other in picks if selections[other] == selection), None)
        if same_model:
            shutil.copytree(folder.pick(same_model), path, dirs_exist_ok=True)
            picks[name] = picks[same_model].model_copy(update={"model_uri": str(path)})
            continue
        may_take_refits = limits.are_none or not selection.all_folds
        refits = {
            number: refit_sizes[number] for number in selection.shares if may_take_refits and number in refit_sizes
        }
        predicted = stored.blended_predictions(selection.shares)
        saved = _calibrated(_saved_model(stored, selection, refits), dataset, predicted, metric)
        saved.write(path)
        with_heads = ORACLE_ACCURACY in selection.scores
        test_scores = _test_scores(folder, path, dataset, test, metric, with_heads, features) if test else None
        is_refitted = bool(refits) or (not selection.all_folds and trials[0].refit_size is not None)
        beats_guessing = guessing.is_beaten_by(predicted)
        notes = [f"It {GUESSING}."] if beats_guessing is False else []
        if not selection.all_folds:
            notes += trials[0].notes
            notes += [] if is_refitted else _notes_on_a_fold(trials[0], dataset, metric)
        picks[name] = Pick(
            model_uri=str(path),
            family=ENSEMBLE if selection.all_folds else trials[0].family,
            **_costs(trials, selection.all_folds, refits),
            trials=[trial.number for trial in trials],
            shares=[selection.shares[trial.number] for trial in trials],
            refitted=is_refitted,
            refits=len(refits) if selection.all_folds else 0,
            beats_guessing=beats_guessing,
            threshold=saved.decision.threshold,
            class_weights=list(saved.decision.class_weights) or None,
            notes=notes,
            **({} if selection.all_folds else _printed_size(trials[0])),
            **_scores(metric, selection.scores, test_scores).model_dump(),
        )
    return picks


def _saved_model(stored: StoredTrials, selection: Selection, refits: Collection[int]) -> SavedModel:
    if selection.all_folds:
        return stored.ensemble(selection.shares, refits)
    [number] = selection.shares
    return stored.refit(number) if refits else stored.one_model(number)


def _calibrated(saved: SavedModel, dataset: Dataset, predicted: Array, metric: Metric) -> SavedModel:
    """Give a pick what follows from its out-of-fold predictions: its decision, or its intervals."""
    problem = dataset.problem
    x = dataset.examples.x
    y = dataset.validation_targets()
    saved = replace(saved, profile=saved.profile or profile_of(problem, x))  # a trial of an earlier release has none
    if problem.task == "classification":
        return replace(saved, decision=metric.decision_for(y, predicted))
    return replace(saved, intervals=calibrate_intervals(problem, x, dataset.pooled_validation_rows(), y, predicted))


def _costs(trials: Sequence[TrialRecord], all_folds: bool, refits: Mapping[int, tuple[int, int]]) -> dict[str, Any]:
    """Add up a pick's size and latency. A refit joins its trial's folds in an ensemble, and otherwise stands alone."""
    sizes = list(refits.values())
    latency_ms = sum(trial.latency_ms for trial in trials if trial.number in refits)
    if all_folds or not refits:
        sizes.append(total_size(trials, all_folds))
        latency_ms += total_latency_ms(trials, all_folds)
    else:
        sizes.append((sum(trials[0].frozen_params.values()), 0))
    params, leaves = map(sum, zip(*sizes, strict=True))
    return {"params": params, "leaves": leaves, "latency_ms": latency_ms}


def _printed_size(trial: TrialRecord) -> dict[str, Any]:
    return {name: int(trial.metrics[name]) for name in ("terms", "cells") if name in trial.metrics}


def _notes_on_a_fold(trial: TrialRecord, dataset: Dataset, metric: Metric) -> list[str]:
    """Say of a pick that is its trial's first fold which rows it never trained on, and whose its error is."""
    is_table = dataset.problem.input_kind == "table"
    if dataset.validation_is_given or not (is_table or dataset.n_folds > 1):
        return []
    share = len(dataset.training_rows(0)) / len(dataset.all_rows())
    if not is_table:
        note = f"It is the first fold's model, trained on {share:.0%} of the images."
    else:
        note = f"The search ended without refitting it, so it is trained on {share:.0%} of the rows."
    if dataset.n_folds > 1:
        note += f" Its validation error is that of all {dataset.n_folds} folds' models"
        own = trial.metrics.get(FIRST_FOLD_ERROR)
        note += "." if own is None else f"; its own {error_name(metric.name)}, on the first fold, is {own:.4g}."
    return [note]


def _test_scores(
    folder: JobFolder,
    path: Path,
    dataset: Dataset,
    test: Examples,
    metric: Metric,
    with_heads: bool,
    features: dict[FrozenBackbone, Array],
) -> dict[str, float]:
    """Score the model in `path`. If it is printed exactly, also store there how its leaves or bins did."""
    from treetune.models.explain.measuring import check_leaves
    from treetune.models.predictor import Predictor

    predictor = Predictor.load(path)
    for backbone in {member.backbone for member in predictor.members if member.backbone}:
        if folder.test_features(backbone.key).exists():
            features[backbone] = load_rows(folder.test_features(backbone.key))
    heads = predictor.heads_encoded(test.x, features) if with_heads else None
    predicted = predictor.predict_encoded(test.x, cache=features)
    saved = predictor.saved
    if len(saved.members) == 1:
        held_out = replace(HeldOutRows.of_test(dataset, test, predicted), decision=saved.decision)
        checks = check_leaves(predictor.members[0], saved.problem, held_out)
        if checks:
            member = replace(saved.members[0], figures=saved.members[0].figures | checks)
            replace(saved, members=(member,)).write(path)
    return all_scores(metric, test.y, predicted, heads, saved.decision)


def _scores(metric: Metric, validation: dict[str, float], test: dict[str, float] | None) -> Scores:
    return Scores(
        val_error=metric.as_error(validation[metric.name]),
        val_accuracy=validation.get("accuracy"),
        val_oracle_accuracy=validation.get(ORACLE_ACCURACY),
        test_error=metric.as_error(test[metric.name]) if test else None,
        test_accuracy=test.get("accuracy") if test else None,
        test_oracle_accuracy=test.get(ORACLE_ACCURACY) if test else None,
    )
