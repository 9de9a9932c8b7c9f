"""How far a word moves a model's answer: the answer for a row that has it, less that for the row without it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from treetune.inputs.preparing.relevance import group_sums
from treetune.inputs.problem import Problem, Text
from treetune.inputs.schema import TableSchema
from treetune.models.metrics import Array

Predict = Callable[[Array], Array]

_TRIED_WORDS = 60
_ROWS_A_WORD = 8
_LEAST_ROWS_A_WORD = 2
_COMPARED_OUTPUTS = 10
_CHANCE_OF_COMPANY = 1e-3


class WordEffect(NamedTuple):
    """What one word does to one output.

    Args:
        feature: The place of its column's own feature.
        code: Its place in that column's vocabulary.
        output: The class or target.
        effect: The mean change of its probability or value.
        share: The share of the rows that have the word.
    """

    feature: int
    code: int
    output: int
    effect: float
    share: float


def effects_in_row(predict: Predict, schema: TableSchema, row: Array, output: int) -> list[WordEffect]:
    """Measure what each known word of one encoded row does to `output`. A word is taken out with its pairs."""
    found = []
    versions = [row[None]]
    for text in schema.texts:
        vocabulary = schema.sources[text.feature].words
        codes = [int(code) for code in row[text.slots] if not np.isnan(code)]
        for code in codes:
            pairs = [other for other in codes if vocabulary[code] in vocabulary[other].split()]
            found.append((text.feature, code))
            versions.append(_without(row[None], text, np.array([code, *pairs])))
    served, *without = predict(np.concatenate(versions))[:, output].tolist()
    return [
        WordEffect(feature, code, output, served - answer, share=1.0)
        for (feature, code), answer in zip(found, without, strict=True)
    ]


def strongest_words(predict: Predict, problem: Problem, x: Array, served: Array) -> list[WordEffect]:
    """Measure the words that are likeliest to matter, each on a few rows.

    Args:
        predict: The model's way from encoded rows to probabilities or values.
        problem: Where the rows hold their words.
        x: Encoded rows, in a random order.
        served: The model's answers for them.

    Returns:
        For each word, its effect on the output that it raises most and on the one that it lowers most.
    """
    words = _suspects(problem, x, served)
    if not words:
        return []
    holders = [np.flatnonzero((x[:, text.slots] == code).any(axis=1)) for text, code in words]
    totals = {text: _counts(x, text) for text in problem.texts}
    versions = []
    for (text, code), rows in zip(words, holders, strict=True):
        # A trial has no vocabulary to tell it a word's pairs, but they never occur without the word.
        counts = _counts(x[rows], text)
        is_bound = (counts == totals[text]) & ((len(rows) / len(x)) ** counts < _CHANCE_OF_COMPANY)
        versions.append(_without(x[rows[:_ROWS_A_WORD]], text, np.append(np.flatnonzero(is_bound), code)))
    answers = np.split(predict(np.concatenate(versions)), np.cumsum(list(map(len, versions[:-1])), dtype=int))
    spreads = _spreads(problem, served)
    effects = []
    for (text, code), rows, without in zip(words, holders, answers, strict=True):
        changes = (served[rows[:_ROWS_A_WORD]] - without).mean(axis=0)
        outputs = {int((changes / spreads).argmax()), int((changes / spreads).argmin())}
        share = round(len(rows) / len(x), 5)
        effects += [WordEffect(text.feature, code, output, float(changes[output]), share) for output in sorted(outputs)]
    return effects


def _suspects(problem: Problem, x: Array, served: Array) -> list[tuple[Text, int]]:
    """Find the words whose rows' answers are furthest from the mean answer, in standard errors."""
    deviations = (served - served.mean(axis=0)) / _spreads(problem, served)
    deviations = deviations[:, np.argsort(-deviations.var(axis=0), kind="stable")[:_COMPARED_OUTPUTS]]
    suspects = []
    for text in problem.texts:
        rows, slots = np.nonzero(~np.isnan(x[:, text.slots]))
        codes = x[rows, text.first_slot + slots].astype(np.intp)
        counts = _counts(x, text)
        distances = np.abs(group_sums(codes, deviations[rows], text.n_words)).max(axis=1) / np.sqrt(counts + 1)
        suspects += [(distances[code], text, int(code)) for code in np.flatnonzero(counts >= _LEAST_ROWS_A_WORD)]
    suspects.sort(key=lambda suspect: -suspect[0])
    return [(text, code) for _, text, code in suspects[:_TRIED_WORDS]]


def _spreads(problem: Problem, served: Array) -> Array:
    """Return what makes the outputs comparable. Probabilities already are."""
    if problem.task == "classification":
        return np.ones(problem.n_outputs)
    return np.asarray(np.maximum(served.std(axis=0), 1e-30))


def _counts(x: Array, text: Text) -> Array:
    """Count the rows that have each of a text's words."""
    codes = x[:, text.slots]
    return np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=text.n_words)


def _without(x: Array, text: Text, codes: Array) -> Array:
    """Return a copy of the rows in which the slots of these words are empty."""
    emptied = x.copy()
    slots = emptied[:, text.slots]
    slots[np.isin(slots, codes)] = np.nan
    return emptied
