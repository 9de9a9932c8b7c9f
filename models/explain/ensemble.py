"""An ensemble's explanation: a table of its members, and the heaviest one's own explanation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treetune.models.explain.member import explain_member
from treetune.models.explain.subject import Member, Row, Subject
from treetune.models.explanation import Cell, Explanation, Share, Table
from treetune.models.training.neural_tree import count_parameters


def explain_ensemble(subject: Subject, row: Row | None) -> Explanation:
    """Explain a model of several members: as a whole, or its answer for `row`, which the caller gives a title."""
    members = [_member_json(member) for member in subject.members]
    if row is None:
        title = f"An ensemble of {len(subject.members)} models"
        tables = [_members_table(subject)]
    else:
        title = ""
        tables = [] if row.reasons else [_answers_table(subject, row)]  # an image has no columns to rank
        for member, output in zip(members, row.outputs.tolist(), strict=True):
            member["answer"] = subject.answer_json(output)
    return Explanation(
        title,
        (_not_readable_note(subject),),
        tables=tuple(tables),
        figures={"family": "ensemble", "members": members},
        parts=(_explain_heaviest(subject, row),),
    )


def _member_json(member: Member) -> dict[str, Any]:
    return {"family": member.model.family, "share": member.share, "params": count_parameters(member.model)}


def _not_readable_note(subject: Subject) -> str:
    remedy = "use a job's `readable` or `scorecard` pick" if subject.problem.features else "use a job's `readable` pick"
    return (
        f"An ensemble is not a readable tree: its answer is a weighted mean of {len(subject.members)} models, and no "
        f"one path leads to it. For a model that a person can follow, {remedy}. `--member N` explains one member; "
        "the heaviest is shown below."
    )


def _members_table(subject: Subject) -> Table:
    """Return a line for each trial among the members, the heaviest first."""

    def weight(numbers: list[int]) -> float:
        return sum(subject.members[number].share for number in numbers)

    rows: list[tuple[Cell, ...]] = []
    for numbers in sorted(subject.trials(), key=weight, reverse=True):
        models = [subject.members[number].model for number in numbers]
        n_parameters = sum(count_parameters(model) for model in models)
        n_leaves = sum(model.tree.n_leaves for model in models)
        rows.append((_numbers_text(numbers), models[0].family, Share(weight(numbers)), n_parameters, n_leaves))
    note = ""
    if len(rows) < len(subject.members):
        note = "Members in one line have the same settings, and were trained on different folds."
    return Table("Members", ("Members", "Family", "Weight", "Parameters", "Leaves"), tuple(rows), note)


def _numbers_text(numbers: Sequence[int]) -> str:
    is_run = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]} to {numbers[-1]}" if is_run else ", ".join(map(str, numbers))


def _answers_table(subject: Subject, row: Row) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for number, member in enumerate(subject.members):
        answer = subject.answer_text(row.outputs[number].tolist())
        rows.append((number, member.model.family, Share(member.share), answer))
    return Table("Each member's answer", ("Member", "Family", "Weight", "Answer"), tuple(rows))


def _explain_heaviest(subject: Subject, row: Row | None) -> Explanation:
    shares = [member.share for member in subject.members]
    number = shares.index(max(shares))
    part = explain_member(subject, number, row)
    if row is None:
        summary = part.title[:1].lower() + part.title[1:]
    else:
        summary = subject.answer_text(row.outputs[number].tolist())
    title = f"Member {number}, with {shares[number]:.0%} of the weight: {summary}"
    return replace(part, title=title, figures={**part.figures, "member": number})
