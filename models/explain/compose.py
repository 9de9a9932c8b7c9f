"""A saved model's explanation: what its family says, and what is said of every model and of ensembles."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema, TableSchema
from treetune.models.base.explainer import Explainer, Lens, answer_words, cell_text
from treetune.models.explain.measuring import CLOSE, agree
from treetune.models.explanation import Cell, Explanation, Picture, Share, Table, counted, short_number
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.registry import family_of
from treetune.models.training.neural_tree import count_parameters

_LISTED_COLUMNS = 20
_SLIGHT = 0.005
_FEW_ROWS = 300
_METRIC_WORDS = {"log_loss": "log loss", "rmse": "RMSE"}


@dataclass(frozen=True)
class Member:
    model: Model
    share: float
    lens: Lens
    figures: Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    x: Array
    """[columns], or [H, W, C]"""
    outputs: Array
    """[members, outputs]"""


@dataclass(frozen=True)
class Explaining:
    schema: Schema
    problem: Problem
    members: Sequence[Member]
    importance: Mapping[str, Any] | None = None
    """Of all the members as one model, if that was measured. Otherwise their own are averaged."""

    def explain(self, row: Row | None) -> Explanation:
        if len(self.members) == 1:
            core = self._of_member(0, row)
        else:
            core = self._of_ensemble() if row is None else self._of_ensemble_row(row)
        importance = self.importance or _mean_importance(self.members)
        if row is None and not importance and self.problem.features:
            return replace(
                core, notes=(*core.notes, "`--measure DATA` adds permutation importance, on a table of yours.")
            )
        if row is None:
            return self._with_importance(core, importance) if importance else core
        served = ([member.share for member in self.members] @ row.outputs).tolist()
        title = f"Answer: {', '.join(answer_words(self.schema.target, served))}"
        figures = {**core.figures, "answer": dict(zip(self.problem.outputs, served, strict=True))}
        if labels := self.schema.target.labels:
            figures["prediction"] = labels[served.index(max(served))]
        if not isinstance(self.schema, TableSchema):
            return replace(core, title=title, figures=figures, picture=Picture("the model's input", row.x))
        return replace(core, title=title, figures=figures, tables=(*core.tables, self._cells(row.x, importance)))

    def _explainer(self, number: int) -> Explainer[Any] | None:
        member = self.members[number]
        kind = (
            family_of(member.model.family, asdict(member.model.config))
            .learner(member.model.config, self.problem)
            .explainer
        )
        return kind(member.model, self.schema, member.lens, member.figures) if kind else None

    def _of_member(self, number: int, row: Row | None) -> Explanation:
        model, explainer = self.members[number].model, self._explainer(number)
        figures = {"family": model.family, "params": count_parameters(model), "leaves": model.tree.n_leaves}
        if explainer is None:
            return Explanation(f"A {model.family} model", ("Its family draws no tree.",), figures=figures)
        own = explainer.whole() if row is None else explainer.one(torch.tensor(row.x))
        if explainer.drawn_inference is None or model.tree.n_leaves == 1:
            return replace(own, figures={**figures, **own.figures})
        if row is not None:
            figures["path_agrees"] = self._path_agrees(explainer, row.x, row.outputs[number])
        figures |= {name: explainer.figures[name] for name in ("agreement", "median_gaps") if name in explainer.figures}
        return replace(own, notes=(self._softness(explainer, figures), *own.notes), figures={**figures, **own.figures})

    def _softness(self, explainer: Explainer[Any], figures: Mapping[str, Any]) -> str:
        sentences, agrees = ["This is a soft model: its answer blends all paths."], "gives the served answer"
        if self.problem.task == "regression":
            agrees = f"comes within {CLOSE} standard deviations of the served value"
        if "agreement" in figures:
            gaps = figures.get("median_gaps", [])
            gap = f", and is typically {short_number(gaps[0], 2)} away" if len(gaps) == 1 else ""
            sentences.append(
                f"The drawn path {agrees} for {figures['agreement']:.1%} of {explainer.measured_rows}{gap}."
            )
        if "path_agrees" not in figures:
            sentences.append(f"`predict --inference {explainer.drawn_inference}` follows it.")
        elif figures["path_agrees"]:
            sentences.append("Here it agrees.")
        else:
            sentences.append("Here it does NOT agree, so it does not explain this answer.")
        return " ".join(sentences)

    def _path_agrees(self, explainer: Explainer[Any], x: Array, served: Array) -> bool:
        with torch.no_grad():
            output = explainer.tree.inferences()[explainer.drawn_inference](explainer.lens(torch.tensor(x[None])))
        return bool(agree(explainer.model, explainer.model.scaling.decode(output).numpy(), served[None])[0])

    def _heaviest(self, row: Row | None) -> Explanation:
        number = max(range(len(self.members)), key=lambda n: self.members[n].share)
        part = self._of_member(number, row)
        title = part.title[:1].lower() + part.title[1:]
        if row is not None:
            title = ", ".join(answer_words(self.schema.target, row.outputs[number].tolist()))
        weight = f"Member {number}, with {self.members[number].share:.0%} of the weight"
        return replace(part, title=f"{weight}: {title}", figures={**part.figures, "member": number})

    def _ensemble_note(self) -> str:
        return (
            f"An ensemble is not a readable tree: its answer is a weighted mean of {len(self.members)} models, and no "
            "one path leads to it. For a model that a person can follow, "
            + ("use a job's `readable` pick" if self.problem.features else "use a single ProtoTree")
            + ". `--member N` explains one member; the heaviest is shown below."
        )

    def _of_ensemble(self) -> Explanation:
        rows: list[tuple[Cell, ...]] = []
        for numbers in _trials(self.members):
            group = [self.members[number] for number in numbers]
            sizes = [(count_parameters(member.model), member.model.tree.n_leaves) for member in group]
            share = Share(sum(member.share for member in group))
            rows.append((_span(numbers), group[0].model.family, share, *map(sum, zip(*sizes, strict=True))))
        rows.sort(key=lambda cells: -cells[2].value if isinstance(cells[2], Share) else 0)
        note = "Members in one line have the same settings, and were trained on different folds."
        header = ("Members", "Family", "Weight", "Parameters", "Leaves")
        table = Table("Members", header, tuple(rows), note if len(rows) < len(self.members) else "")
        return Explanation(
            f"An ensemble of {len(self.members)} models",
            (self._ensemble_note(),),
            tables=(table,),
            figures={"family": "ensemble", "members": self._members_json()},
            parts=(self._heaviest(None),),
        )

    def _of_ensemble_row(self, row: Row) -> Explanation:
        members, outputs = self._members_json(), row.outputs.tolist()
        for member, output in zip(members, outputs, strict=True):
            member["answer"] = dict(zip(self.problem.outputs, output, strict=True))
        rows = tuple(
            (number, member.model.family, Share(member.share), ", ".join(answer_words(self.schema.target, output)))
            for number, (member, output) in enumerate(zip(self.members, outputs, strict=True))
        )
        return Explanation(
            "",
            (self._ensemble_note(),),
            tables=(Table("Each member's answer", ("Member", "Family", "Weight", "Answer"), rows),),
            figures={"family": "ensemble", "members": members},
            parts=(self._heaviest(row),),
        )

    def _members_json(self) -> list[dict[str, Any]]:
        return [{"family": m.model.family, "share": m.share, "params": count_parameters(m.model)} for m in self.members]

    def _with_importance(self, core: Explanation, importance: Mapping[str, Any]) -> Explanation:
        names = [feature.name for feature in self.problem.features]
        measured = [(name, rise) for name, rise in zip(names, importance["rises"], strict=True) if rise is not None]
        measured.sort(key=lambda pair: -pair[1])
        total, metric = sum(max(rise, 0) for _, rise in measured) or 1, _METRIC_WORDS[importance["metric"]]
        rows = tuple(
            (name, Share(rise / total), rise) for name, rise in measured[:_LISTED_COLUMNS] if rise > _SLIGHT * total
        )
        source = f"{importance['rows']:,} {'given' if self.importance else 'validation'} rows"
        error = short_number(importance["error"])
        note = f"How far {metric} rises, from {error}, when one column is shuffled among {source}."
        if len(self.members) > 1 and not self.importance:
            note += " It is the weighted mean over the members, each on rows that it did not train on."
        if len(measured) > len(rows):
            note += f" {counted(len(measured) - len(rows), 'column adds', 'columns add')} less or nothing."
        if len(measured) < len(names):
            note += f" The search had no time to measure the {len(names) - len(measured):,} least relevant columns."
        if importance["rows"] < _FEW_ROWS:
            note += " On so few rows, the small shares are mostly noise."
        if not self.importance:
            note += " `--measure DATA` measures the whole model on a table of yours."
        table = Table("Permutation importance", ("Column", "Share", f"Rise in {metric}"), rows, note)
        figures = {**core.figures, "importance": {**importance, "rises": dict(measured)}}
        return replace(core, tables=(*core.tables, table), figures=figures)

    def _cells(self, x: Array, importance: Mapping[str, Any] | None) -> Table:
        columns = self.schema.used if isinstance(self.schema, TableSchema) else []
        rises = importance["rises"] if importance else [0.0] * len(columns)
        places = sorted(range(len(columns)), key=lambda place: -(rises[place] or 0))[:_LISTED_COLUMNS]
        rows = tuple((columns[place].name, cell_text(columns[place], float(x[place]))) for place in places)
        note = f"The {len(rows)} most important of {len(columns):,} columns." if len(rows) < len(columns) else ""
        return Table("The row, as the model reads it", ("Column", "Value"), rows, note)


def _span(numbers: Sequence[int]) -> str:
    is_run = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]} to {numbers[-1]}" if is_run else ", ".join(map(str, numbers))


def _mean_importance(members: Sequence[Member]) -> dict[str, Any] | None:
    """The folds of a trial that were measured stand for all its folds."""
    measured, weights, n_rows = [], [], 0
    for numbers in _trials(members):
        own = [importance for n in numbers if (importance := members[n].figures.get("importance"))]
        if not own:
            return None
        measured += own
        weights += [sum(members[n].share for n in numbers) / len(own)] * len(own)
        n_rows = max(n_rows, sum(importance["rows"] for importance in own))  # trials share rows, and folds do not

    def mean(values: Sequence[float | None]) -> float | None:
        known = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
        return statistics.fmean([value for value, _ in known], [weight for _, weight in known]) if known else None

    return {
        "metric": measured[0]["metric"],
        "rows": n_rows,
        "error": mean([importance["error"] for importance in measured]),
        "rises": [mean(rises) for rises in zip(*(importance["rises"] for importance in measured), strict=True)],
    }


def _trials(members: Sequence[Member]) -> list[list[int]]:
    """The members' numbers, grouped by their settings."""
    alike = defaultdict(list)
    for number, member in enumerate(members):
        alike[member.model.family, repr(member.model.config)].append(number)
    return [*alike.values()]
