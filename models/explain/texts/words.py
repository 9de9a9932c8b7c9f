"""The words that raise and lower a model's answer most, as an explanation shows them."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import cast

from treetune.inputs.schema import TableSchema
from treetune.models.base.explainer import effect_text, leading_output, output_words
from treetune.models.explain.subject import Row, Subject
from treetune.models.explain.texts.word_effects import WordEffect, effects_in_row
from treetune.models.explanation import Cell, Explanation, Share, Table
from treetune.models.tabular.derived.encoder import reads_words

_LISTED_EACH_WAY = 10
_IN_A_ROW = "A word's effect is this answer less that for the row without the word and its pairs."
_OVERALL = (
    "A word's effect is the mean, over a few rows that have it, of the answer less that without it and without the "
    "words and pairs that occur only beside it. A rare word may be missing here."
)


def with_words(explanation: Explanation, subject: Subject, row: Row | None) -> Explanation:
    """Add a table of the words that matter most to the whole model, or to its answer for `row`, if it reads any."""
    if not any(reads_words(member.model.scaling.encoder) for member in subject.members):
        return explanation
    schema = cast(TableSchema, subject.schema)
    effects, note = _of_whole_model(subject) if row is None else _of_row(subject, row)
    if not effects:
        return replace(explanation, notes=(*explanation.notes, note), figures={**explanation.figures, "words": []})
    columns = schema.sources
    outputs = schema.target.output_names
    listed = [
        {
            "column": columns[word.feature].name,
            "word": columns[word.feature].words[word.code],
            "output": outputs[word.output],
            "effect": word.effect,
            **({"share_of_rows": word.share} if row is None else {}),
        }
        for word in effects
    ]
    tables = (*explanation.tables, _table(schema, effects, note, is_of_row=row is not None))
    return replace(explanation, tables=tables, figures={**explanation.figures, "words": listed})


def _of_row(subject: Subject, row: Row) -> tuple[list[WordEffect], str]:
    output = leading_output(subject.schema.target, subject.predict(row.x[None])[0].tolist())
    effects = effects_in_row(subject.predict, cast(TableSchema, subject.schema), row.x, output)
    if not effects:
        return [], "The row has no word that the model knows."
    listed = _strongest([(abs(word.effect), word) for word in effects])
    return listed, _IN_A_ROW if listed else "None of the row's words moves the answer."


def _of_whole_model(subject: Subject) -> tuple[list[WordEffect], str]:
    """Average what was measured of the members. A word that few of them found to matter ranks lower for that."""
    readers = [member for member in subject.members if reads_words(member.model.scaling.encoder)]
    target = subject.schema.target
    findings = defaultdict(list)
    for member in readers:
        for word in map(WordEffect._make, member.figures.get("words", {}).get("effects", ())):
            if len(target.labels) != 2 or word.output == leading_output(target):
                findings[word.feature, word.code, word.output].append((word, member.share))
    ranked = []
    for found in findings.values():
        words, weights = zip(*found, strict=True)
        effect = statistics.fmean([word.effect for word in words], weights) * sum(member.share for member in readers)
        share = statistics.fmean([word.share for word in words], weights)
        ranked.append((abs(effect) * sum(weights), words[0]._replace(effect=effect, share=share)))
    listed = _strongest(ranked)
    if not listed:
        return [], "No word was found to move the answer. `--measure DATA` looks again, in a table of yours."
    note = _OVERALL
    if len(subject.members) > 1:
        note += " Of an ensemble it is estimated from the members for which the word was measured."
    return listed, note


def _strongest(ranked: Sequence[tuple[float, WordEffect]]) -> list[WordEffect]:
    """Keep the words of the highest rank that raise an output, and those that lower one. The outputs take turns."""
    kept: list[WordEffect] = []
    for sign in (1, -1):
        by_output = defaultdict(list)
        for _, word in sorted(ranked, key=lambda pair: -pair[0]):
            if sign * word.effect > 0:
                by_output[word.output].append(word)
        in_turns = [word for word in chain.from_iterable(zip_longest(*by_output.values())) if word is not None]
        kept += in_turns[: _LISTED_EACH_WAY * min(len(by_output), 2)]
    return sorted(kept, key=lambda word: (word.output, -word.effect))


def _table(schema: TableSchema, effects: Sequence[WordEffect], note: str, is_of_row: bool) -> Table:
    target = schema.target
    columns = schema.sources
    cells: dict[str, list[Cell]] = {
        "Column": [columns[word.feature].name for word in effects],
        "Word": [columns[word.feature].words[word.code] for word in effects],
        "Effect": [effect_text(target, word.effect) for word in effects],
    }
    if not is_of_row:
        cells["Rows"] = [Share(word.share) for word in effects]
    if len({word.output for word in effects}) == 1:
        moved = output_words(target, effects[0].output)
    else:
        moved = "each class" if target.labels else "each target"
        cells = {
            "Class" if target.labels else "Target": [target.output_names[word.output] for word in effects],
            **cells,
        }
    title = f"The {'words of the row' if is_of_row else 'words'} that raise and lower {moved} most"
    return Table(title, tuple(cells), tuple(zip(*cells.values(), strict=True)), note)
