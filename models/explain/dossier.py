"""What is said of a whole model beside how it decides: its origin, its performance and its guarantees."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.monotone import PROMISE_TERMS, Promise
from treetune.inputs.problem import Problem
from treetune.inputs.tables import TableFile, TableSource
from treetune.models.base.notation import name_text, quoted
from treetune.models.explain.performance import calibration_table, comparison_table, scores_table
from treetune.models.explain.provenance import Provenance
from treetune.models.explain.subject import Subject
from treetune.models.explanation import Dossier, Explanation, counted

_DIGEST_LENGTH = 16
_MOST_NAMED_CLASSES = 6
_SUMMARY_KEYS = ("source", "rows", "tallied_rows", "scores")


def describe_given(table: TableSource, problem: Problem, rows: Examples) -> dict[str, str]:
    """Return the name of a table that the user gave to measure on, and its digest as a search would have it."""
    source = table.path if isinstance(table, TableFile) else table
    digest = Dataset(problem, rows, folds=np.zeros(len(rows.y), np.int8)).digest()
    return {"name": str(source) if isinstance(source, str | Path) else "", "digest": digest}


def with_dossier(explanation: Explanation, subject: Subject) -> Explanation:
    """Add the dossier to the explanation of a whole model. One that is not exact gets it only if its job is known."""
    provenance = Provenance.from_json(subject.provenance) if subject.provenance else None
    promise = Promise.of(subject.schema, subject.problem, name_text, quoted)
    remarks = (*((PROMISE_TERMS, *promise.sentences) if promise else ()), *(provenance.notes if provenance else ()))
    if not (provenance or remarks or explanation.is_exact):
        return explanation
    figures = subject.members[0].figures if explanation.is_exact else {}
    held_out = figures.get("held_out")
    performance = [comparison_table(provenance)] if provenance else []
    if held_out:
        performance.append(scores_table(held_out, subject.problem.task))
        checks = explanation.checks()
        if checks and "bands" in held_out:
            performance.append(calibration_table(held_out["bands"], subject.schema.target, checks[0].output))
    evidence = _evidence(explanation, figures, provenance) if explanation.is_exact else []
    dossier = Dossier(tuple(_facts(subject, provenance)), tuple(performance), remarks, tuple(evidence))
    for_programs = {
        "provenance": subject.provenance,
        "monotone": {"columns": promise.columns, "positive": promise.positive} if promise else None,
        "held_out": {key: held_out[key] for key in _SUMMARY_KEYS} if held_out else None,
    }
    notes = tuple(note for note in explanation.notes if note not in remarks)
    return replace(explanation, notes=notes, dossier=dossier, figures={**explanation.figures, **for_programs})


def _facts(subject: Subject, provenance: Provenance | None) -> list[tuple[str, str]]:
    target = ("Target", _target_words(subject))
    noun = "row" if subject.problem.features else "image"
    rows = counted(subject.problem.n_rows, noun)
    if provenance is None:
        return [("Job", "Not recorded with this model"), target, ("Data", rows)]
    facts = [
        ("Job", f"{provenance.job or 'A search in Python'}, pick {provenance.pick}"),
        (
            "Date",
            f"{datetime.fromisoformat(provenance.date):%Y-%m-%d %H:%M} UTC, treetune {provenance.treetune_version}",
        ),
        target,
        ("Data", f"{_sources_words(provenance)}: {rows}, digest {provenance.data_digest[:_DIGEST_LENGTH]}"),
        ("Validation", _validation_words(provenance)),
    ]
    if provenance.weight is not None:
        facts.append(("Weights", f"{provenance.weight}. Counts of training rows repeat each row by its weight."))
    if provenance.test is None:
        facts.append(("Test data", "None"))
    else:
        facts.append(("Test data", f"{provenance.test or 'Given'}: {counted(provenance.test_rows, noun)}"))
    if provenance.model_digest:
        facts.append(("Model digest", provenance.model_digest[:_DIGEST_LENGTH]))
    return facts


def _sources_words(provenance: Provenance) -> str:
    """Name what the search's rows were read from, the validation rows among them."""
    sources = [provenance.data, *(() if provenance.validation is None else (provenance.validation,))]
    return " and ".join(dict.fromkeys(map(_data_words, sources)))


def _validation_words(provenance: Provenance) -> str:
    rows = f"{provenance.validation_rows:,} of those"
    if provenance.validation is not None:
        return f"{_data_words(provenance.validation)}: {rows}"
    if provenance.time is not None:
        return f"The latest {rows}, by {provenance.time}"
    split = f"{provenance.folds}-fold cross-validation" if provenance.folds > 1 else f"{rows}, as one fold"
    return split if provenance.group is None else f"{split}, keeping rows of one {provenance.group} together"


def _data_words(source: str) -> str:
    return source or "Data in memory"


def _target_words(subject: Subject) -> str:
    target = subject.schema.target
    names = ", ".join(target.names)
    if not target.labels:
        return f"{names} (regression)"
    if len(target.labels) > _MOST_NAMED_CLASSES:
        return f"{names} ({len(target.labels):,} classes)"
    return f"{names} ({', '.join(map(quoted, target.output_names))})"


def _evidence(explanation: Explanation, figures: Mapping[str, Any], provenance: Provenance | None) -> list[str]:
    """Say which rows the checks are of, how to read them, and how many of them are off."""
    place = "bin" if explanation.sheet else "leaf"
    held_out = figures.get("held_out")
    if not held_out:
        return [f"This model holds no held-out figures. `--measure DATA` adds them for each {place}."]
    sentences = [_source_words(held_out, figures.get("given", {}), provenance)]
    if held_out["tallied_rows"] < held_out["rows"]:
        sentences[0] += f" Each {place}'s figures are of a random {held_out['tallied_rows']:,} of them."
    if held_out["is_weighted"]:
        sentences[0] += " Rates and means are weighted as in the search."
    if figures.get("recurrence", {}).get("folds") == 1:
        can_have_folds = provenance is None or provenance.time is None
        remedy = ": `--folds 5` would say more" if can_have_folds else ""
        sentences[0] += f" The search had one fold, which says little of what recurs{remedy}."
    checks = [check for check in explanation.checks() if check.interval]
    if checks:
        n_off = sum(check.is_off for check in checks)
        observed = "rate, with Wilson's" if checks[0].is_rate else "mean, with Student's"
        sentences.append(
            f"Observed is the {observed} 95% interval, and Predicted the mean prediction for the same rows. "
            f"A * marks a prediction outside its interval, as chance does about once in 20. In the "
            f"{'bins' if explanation.sheet else 'leaves'}, {n_off:,} of {len(checks):,} have one."
        )
    return sentences


def _source_words(held_out: Mapping[str, Any], given: Mapping[str, str], provenance: Provenance | None) -> str:
    rows = f"{held_out['rows']:,}"
    source = held_out["source"]
    if source == "test" and provenance and provenance.test_copies:
        return (
            f"These figures are of the job's {rows} test rows, but {provenance.test_copies:,} of those equal a row "
            "that the search was given. Unless that is chance, they are NOT held out, and flatter the model."
        )
    if source == "test":
        return f"The held-out rows are the job's {rows} test rows, which had no part in fitting or choosing the model."
    if source == "validation":
        return f"The held-out rows are the {rows} validation rows. The model was chosen on them, but not fitted."
    if source == "cross_validation":
        return (
            f"This model was fitted on all rows, so its held-out figures are a cross-validated estimate: each of "
            f"{rows} validation rows is predicted by its fold's model, which was fitted without it. These rows also "
            "helped to choose and to fit the model shown here, so what they showed may be more extreme than what new "
            "rows will. `--measure DATA` checks the model on new rows."
        )
    table = name_text(given["name"]) if given["name"] else "the table that was given"
    if provenance and given["digest"] == provenance.data_digest:
        return f"The {rows} rows of {table} are NOT held out: they are the very rows that the search was given."
    return f"The held-out rows are the {rows} rows of {table}. They are a fair test only if the search never saw them."
