"""One member's explanation: what its family says, and how far a soft model's drawn path can be trusted."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import torch

from treetune.inputs.errors import listing
from treetune.inputs.problem import Task
from treetune.inputs.schema import TableSchema
from treetune.models.base.exact import ExactExplainer
from treetune.models.base.explainer import Explainer, no_points_error
from treetune.models.base.notation import name_text
from treetune.models.explain.lookup import explainer_type_of, used_columns
from treetune.models.explain.measuring import CLOSE, agree
from treetune.models.explain.subject import Row, Subject
from treetune.models.explanation import Explanation, Table, short_number
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.tabular.derived.encoder import DerivingEncoder
from treetune.models.tabular.derived.naming import DerivedNames
from treetune.models.training.neural_tree import count_parameters

_LISTED_DERIVED = 4
_DATE_PARTS = "Of a date, (year) has its fraction, so that 2020.5 is mid-2020, and (weekday) is 1 on a Monday."
_FLOOR = "A result below 0 is answered as 0, since training had no negative values, for: {names}."
_SCALES = {
    "log": "It was trained on the target's logarithm, which is straightened near zero.",
    "quantile": "It was trained on the target's rank, as a score of the normal distribution.",
}
_WAY_BACK = "Its parts are added or averaged on that scale, and a rising curve turns the result into the answer."
_TEXT_LENGTH = "Of a text, (length) is the count of its characters, without padding. This model reads no words."


def explain_member(subject: Subject, number: int, row: Row | None) -> Explanation:
    """Explain the member of that number: as a whole, or its own answer for `row`."""
    member = subject.members[number]
    model = member.model
    figures = {"family": model.family, "params": count_parameters(model), "leaves": model.tree.n_leaves}
    if model.scaling.curve is not None:
        figures["target_scale"] = model.scaling.curve.kind
    explainer_type = explainer_type_of(model, subject.problem)
    if subject.scale and (explainer_type is None or len(subject.members) > 1):
        raise no_points_error()
    if explainer_type is None:
        return Explanation(f"A {model.family} model", ("Its family draws no tree.",), figures=figures)

    # Checks are shown only with the dossier that says which rows they are of, and a part of an ensemble has none.
    measured = member.figures if len(subject.members) == 1 else {**member.figures, "held_out": None}
    explainer = explainer_type(model, subject.schema, member.lens, measured)
    if subject.scale:
        explainer.use_scale(subject.scale)
    explanation = explainer.whole() if row is None else explainer.one(torch.tensor(row.x))
    notes = explanation.notes
    if isinstance(explainer, ExactExplainer):
        notes = (*notes, *explainer.notes_on_gaps(), *_notes_on_columns(subject, model))
        floored = list(compress(subject.problem.outputs, subject.problem.never_negative))
        if floored:
            notes = (*notes, _FLOOR.format(names=", ".join(map(name_text, floored))))
            figures["never_negative"] = floored
    if model.scaling.curve is not None:
        notes = (*notes, f"{_SCALES[model.scaling.curve.kind]} {_WAY_BACK}")
    if explainer.drawn_inference is not None and model.tree.n_leaves != 1:
        if row is not None:
            figures["path_agrees"] = _path_agrees(explainer, row.x, row.outputs[number])
        for name in ("agreement", "median_gaps"):
            if name in explainer.figures:
                figures[name] = explainer.figures[name]
        notes = (_soft_model_note(explainer, subject.problem.task, figures), *notes)
    tables = explanation.tables if row is not None else (*explanation.tables, *_derived_tables(subject, model))
    return replace(explanation, notes=notes, tables=tables, figures={**figures, **explanation.figures})


def _derived_tables(subject: Subject, model: Model) -> list[Table]:
    """List what the model derives from the table's columns, if anything."""
    encoder = model.scaling.encoder
    if not isinstance(encoder, DerivingEncoder) or not isinstance(subject.schema, TableSchema):
        return []
    names = DerivedNames(encoder, subject.schema, model.scaling.on_scale).by_kind()
    rows = tuple((kind, len(of_kind), listing(of_kind, _LISTED_DERIVED)) for kind, of_kind in names.items())
    note = "The model reads these beside the table's own. They were fitted to its training rows alone."
    return [Table("Derived columns", ("Kind", "Columns", "Names"), rows, note)]


def _notes_on_columns(subject: Subject, model: Model) -> list[str]:
    """Say which numbers stand for the cells that are none, in the columns that the model uses."""
    sources = subject.schema.sources if isinstance(subject.schema, TableSchema) else []
    used = list(dict.fromkeys(sources[place] for place in used_columns(model, subject.problem)))
    notes = [_DATE_PARTS] if any(column.kind == "date" for column in used) else []
    if any(column.kind == "text" for column in used):
        notes.append(_TEXT_LENGTH)
    answers = [name_text(column.name) for column in used if column.spelling.is_yes_or_no]
    if answers:
        notes.append(f"A yes or true counts as 1, and a no or false as 0, in: {', '.join(answers)}.")
    return notes


@torch.no_grad()
def _path_agrees(explainer: Explainer[Any], x: Array, served: Array) -> bool:
    """Say whether following the drawn path gives the served answer for one row."""
    follow_path = explainer.tree.inferences()[explainer.drawn_inference]
    output = follow_path(explainer.lens(torch.tensor(x[None])))
    drawn = explainer.model.scaling.decode(output).numpy()
    return bool(agree(explainer.model, drawn, served[None])[0])


def _soft_model_note(explainer: Explainer[Any], task: Task, figures: Mapping[str, Any]) -> str:
    sentences = ["This is a soft model: its answer blends all paths."]
    if "agreement" in figures:
        sentences.append(_agreement_sentence(explainer, task, figures))
    if "path_agrees" not in figures:
        sentences.append(f"`predict --inference {explainer.drawn_inference}` follows it.")
    elif figures["path_agrees"]:
        sentences.append("Here it agrees.")
    else:
        sentences.append("Here it does NOT agree, so it does not explain this answer.")
    return " ".join(sentences)


def _agreement_sentence(explainer: Explainer[Any], task: Task, figures: Mapping[str, Any]) -> str:
    if task == "regression":
        agrees = f"comes within {CLOSE} standard deviations of the served value"
    else:
        agrees = "gives the served answer"
    gaps = figures.get("median_gaps", [])
    gap = f", and is typically {short_number(gaps[0], 2)} away" if len(gaps) == 1 else ""
    return f"The drawn path {agrees} for {figures['agreement']:.1%} of {explainer.measured_rows}{gap}."
