"""A saved model's explanation: its member's or its ensemble's, with what is said of every model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treetune.inputs.columns import Column
from treetune.inputs.schema import TableSchema
from treetune.models.base.explainer import cell_in_row
from treetune.models.base.notation import quoted
from treetune.models.explain.dossier import with_dossier
from treetune.models.explain.ensemble import explain_ensemble
from treetune.models.explain.importance import Importance, mean_importance, with_importance
from treetune.models.explain.member import explain_member
from treetune.models.explain.rows.reasons import with_reasons
from treetune.models.explain.subject import Row, Subject
from treetune.models.explain.texts.words import with_words
from treetune.models.explanation import Explanation, Picture, Table, short_number
from treetune.models.metrics import Array

_MOST_LISTED_CELLS = 20


def compose_explanation(subject: Subject, row: Row | None, measured: Importance | None = None) -> Explanation:
    """Explain a saved model.

    Args:
        subject: The model.
        row: The row or image whose answer is explained. Without one, the whole model is.
        measured: The importance to all the members as one model, if that was measured. Otherwise their own are
            averaged.
    """
    is_single = len(subject.members) == 1
    explanation = explain_member(subject, 0, row) if is_single else explain_ensemble(subject, row)
    explanation = with_words(explanation, subject, row)
    explanation = _with_decision(explanation, subject)
    importance = measured or mean_importance(subject)
    if row is not None:
        explanation = _with_served_answer(explanation, subject, row)
        if row.reasons and isinstance(subject.schema, TableSchema):
            explanation = with_reasons(explanation, subject.schema, row.reasons)
        return _with_input(explanation, subject, row, importance)
    explanation = with_dossier(explanation, subject)
    if importance:
        return with_importance(explanation, subject, importance, is_stored=not measured)
    if subject.problem.features:
        hint = "`--measure DATA` adds permutation importance, on a table of yours."
        return replace(explanation, notes=(*explanation.notes, hint))
    return explanation


def _with_decision(explanation: Explanation, subject: Subject) -> Explanation:
    rule = subject.decision.sentence(list(map(quoted, subject.problem.outputs)))
    if not rule:
        return explanation
    figures = {**explanation.figures, "decision": subject.decision.as_json(subject.schema.target)}
    return replace(explanation, notes=(rule, *explanation.notes), figures=figures)


def _with_served_answer(explanation: Explanation, subject: Subject, row: Row) -> Explanation:
    shares = [member.share for member in subject.members]
    served = (shares @ row.outputs).tolist()
    figures = {**explanation.figures, "answer": subject.answer_json(served)}
    labels = subject.schema.target.labels
    answer = subject.answer_text(served)
    if labels:
        [label] = subject.decision.labels(np.array([served]))
        figures["prediction"] = labels[label]
        if not subject.decision.is_likeliest:
            answer = f"{subject.problem.outputs[label]}, with a probability of {short_number(100 * served[label], 3)}%"
    return replace(explanation, title=f"Answer: {answer}", figures=figures)


def _with_input(explanation: Explanation, subject: Subject, row: Row, importance: Importance | None) -> Explanation:
    if not isinstance(subject.schema, TableSchema):
        return replace(explanation, picture=Picture("the model's input", row.x))
    table = _cells_table(subject.schema.used, row.x, importance)
    return replace(explanation, tables=(*explanation.tables, table))


def _cells_table(columns: Sequence[Column], x: Array, importance: Importance | None) -> Table:
    """Return a row's cells, the most important first."""
    rises = importance["rises"] if importance else [0.0] * len(columns)
    own = [place for place in range(len(columns)) if not (place and columns[place - 1].codes)]
    places = sorted(own, key=lambda place: -(rises[place] or 0))[:_MOST_LISTED_CELLS]
    rows = tuple((columns[place].name, cell_in_row(columns, x.tolist(), place)) for place in places)
    note = f"The {len(rows)} most important of {len(own):,} columns." if len(rows) < len(own) else ""
    return Table("The row, as the model reads it", ("Column", "Value"), rows, note)
