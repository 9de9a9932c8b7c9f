"""How a grown forest decides: which columns and cuts it leans on, and what moved one answer."""

import math
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.inputs.schema import TableSchema
from treetune.models.base.explainer import Explainer, effect_text, leading_output, output_words
from treetune.models.dndt.grown.forest import GrownForest
from treetune.models.dndt.grown.inputs import ColumnWording, Encoding
from treetune.models.explanation import Card, Cell, Explanation, Share, Table, counted
from treetune.models.model import Model

_TYPICAL_ROWS = 512
_MEASURED_SCORES = 200_000  # rows, times trees, times the scores of a leaf
_LEAST_MEASURED_ROWS = 16
_LISTED_COLUMNS = 25
_LISTED_CUTS = 3
_LONGEST_NAME = 100
_LISTED_EFFECTS = 12
_ORDERS = 4
_CHUNK_ROWS = 256
_NEVER = 1e37  # a tree of too few questions is filled up with a cut above this
_SD = "An sd is a standard deviation of the target, counted from its mean."


class GrownExplainer(Explainer[GrownForest]):
    """The explainer of a sum of many small trees, which are too many to draw."""

    @staticmethod
    @torch.no_grad()
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        """Find each column's typical value, and its share of the variance in the trees' scores."""
        forest = cast(GrownForest, model.tree)
        encoding = Encoding(model)
        columns = encoding.columns(torch.tensor(rows.x[:_TYPICAL_ROWS]))
        n_rows = max(_LEAST_MEASURED_ROWS, _MEASURED_SCORES // (forest.n_trees * len(forest.bias)))
        variances = _question_variances(forest, encoding.cutting(columns[:n_rows]).to(forest.weight.device))
        shares = torch.zeros(columns.shape[1]).index_add_(0, encoding.column_of[forest.inputs.cpu()], variances.cpu())
        return {
            "typical": _typical_values(columns, problem),
            "variance_shares": [round(share, 5) for share in (shares / shares.sum().clamp(min=1e-30)).tolist()],
        }

    def whole(self) -> Explanation:
        n_trees = self.tree.n_trees
        columns = self._used_columns()
        notes = [
            f"Each tree is a DNDT that asks up to {counted(len(self.tree.questions), 'question')}, of one column each, "
            "and has a leaf for each combination of answers. The trees were grown one after another, each on what "
            "the earlier ones had left. Their scores are added up, so no tree answers alone."
        ]
        first = [self._question_text(*question) for question in self._questions_of(self.tree.questions[:, 0])]
        if first:
            notes.append(f"The first tree asks: {'; '.join(first)}.")
        return Explanation(
            f"A grown DNDT forest of {counted(n_trees, 'tree')}",
            tuple(notes),
            tables=(self._cuts_table(columns),) if columns else (),
            figures={"trees": n_trees, "depth": len(self.tree.questions), "columns": columns},
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        if not self.figures:
            return Explanation("", ("The trees' scores are added up. `--measure DATA` shows what moved this answer.",))
        own = self._encoding.columns(row[None])[0]
        typical = torch.tensor([math.nan if value is None else value for value in self.figures["typical"]])
        start, answer = self._answers(torch.stack([typical, own])).tolist()
        output = leading_output(self.target, answer)
        effects = self._effects(typical, own, output)
        ranked = sorted(filter(effects.get, effects), key=lambda place: -abs(effects[place]))
        steps = [self.answer_card("A typical row gets", start)]
        steps += [self._effect_card(place, effects[place], own, typical) for place in ranked[:_LISTED_EFFECTS]]
        if others := ranked[_LISTED_EFFECTS:]:
            rest = math.fsum(effects[place] for place in others)
            title = f"{effect_text(self.target, rest)} from {counted(len(others), 'other column')}"
            steps.append(Card(title, figures={"column": None, "effect": rest}))
        note = (
            f"The steps add up to {output_words(self.target, output)}. They lead from a row of each column's median or "
            f"commonest value to this one, and each is the mean over {2 * _ORDERS} orders of changing the columns."
        )
        figures = {"output": self.target.output_names[output]}
        return Explanation("", (note, *self._units_note), steps=tuple(steps), figures=figures)

    @cached_property
    def _encoding(self) -> Encoding:
        return Encoding(self.model)

    @cached_property
    def _wording(self) -> ColumnWording:
        return ColumnWording(self._encoding, cast(TableSchema, self.schema), self.model.scaling.on_scale)

    @property
    def _units_note(self) -> list[str]:
        layout = self._encoding.deriving.layout if self._encoding.deriving else None
        return [_SD] if layout and (layout.has_word_score or layout.averaged or layout.n_crosses) else []

    def _questions_of(self, numbers: Tensor) -> list[tuple[int, float]]:
        """Look up the input and the cut of each of these questions, but for those that only fill a tree up."""
        questions = zip(self.tree.inputs[numbers].tolist(), self.tree.cuts[numbers].tolist(), strict=True)
        return [(place, cut) for place, cut in questions if cut < _NEVER]

    def _question_text(self, place: int, cut: float) -> str:
        name = self._wording.names[self._encoding.column_of[place]]
        question = self._wording.question(place, cut)
        return name if question == "yes" else f"{name} {question}"

    def _used_columns(self) -> list[dict[str, Any]]:
        """Describe each column that some tree asks about, the most important first."""
        asked: dict[int, Counter[str]] = defaultdict(Counter)
        column_of = self._encoding.column_of.tolist()
        for (place, cut), n_asked in Counter(self._questions_of(self.tree.questions.flatten())).items():
            asked[column_of[place]][self._wording.question(place, cut)] += n_asked
        shares = self.figures.get("variance_shares") or [None] * len(self._wording.names)
        return [
            {
                "column": self._wording.names[column],
                "importance": shares[column],
                "questions": asked[column].total(),
                "commonest": dict(asked[column].most_common(_LISTED_CUTS)),
            }
            for column in sorted(asked, key=lambda column: (-(shares[column] or 0), -asked[column].total()))
        ]

    def _cuts_table(self, columns: list[dict[str, Any]]) -> Table:
        rows: list[tuple[Cell, ...]] = [
            (
                column["column"][:_LONGEST_NAME] + ("…" if column["column"][_LONGEST_NAME:] else ""),
                None if column["importance"] is None else Share(column["importance"]),
                column["questions"],
                " | ".join(column["commonest"]),
            )
            for column in columns[:_LISTED_COLUMNS]
        ]
        sentences = ["Importance is a column's share of the variance in the trees' scores.", *self._units_note]
        if any(question.startswith("≥") for column in columns[:_LISTED_COLUMNS] for question in column["commonest"]):
            sentences.append("A ≥ compares a category's values by the alphabet.")
        if len(rows) < len(columns):
            sentences.append(f"These are the {len(rows)} most important of {len(columns):,} that the trees ask about.")
        return Table("Cuts", ("Column", "Importance", "Questions", "Asked most"), tuple(rows), " ".join(sentences))

    def _answers(self, columns: Tensor) -> Tensor:
        scores = [self.tree(self._encoding.cutting(chunk)) for chunk in columns.split(_CHUNK_ROWS)]
        return self.model.scaling.decode(torch.cat(scores))

    def _effects(self, start: Tensor, end: Tensor, output: int) -> dict[int, float]:
        """Share out the change of an output between two rows among the columns, as sampled Shapley values."""
        used = self._encoding.column_of[self.tree.inputs].unique()
        changed = used[~torch.isclose(start[used], end[used], rtol=0, atol=0, equal_nan=True)]
        generator = torch.Generator().manual_seed(0)
        orders = [changed[torch.randperm(len(changed), generator=generator)] for _ in range(_ORDERS)]
        effects = torch.zeros(len(start), dtype=torch.float64)
        for order in (*orders, *(order.flip(0) for order in orders)):
            turns = torch.zeros(len(start), dtype=torch.long)
            turns[order] = torch.arange(1, len(order) + 1)
            on_the_way = torch.where(turns <= torch.arange(len(order) + 1)[:, None], end, start)
            effects[order] += self._answers(on_the_way)[:, output].diff() / (2 * _ORDERS)
        return dict(zip(changed.tolist(), effects[changed].tolist(), strict=True))

    def _effect_card(self, place: int, effect: float, own: Tensor, typical: Tensor) -> Card:
        name = self._wording.names[place]
        value = self._wording.value(own.tolist(), place)
        line = f"here {value}, typically {self._wording.value(typical.tolist(), place)}"
        figures = {"column": name, "value": value, "effect": effect}
        return Card(f"{effect_text(self.target, effect)} from {name}", (line,), figures=figures)


def _question_variances(forest: GrownForest, x: Tensor) -> Tensor:
    """Total for each question how much the trees' scores would vary if its answer alone were drawn anew."""
    leaves = forest.leaves(x).long()
    trees = torch.arange(forest.n_trees, device=leaves.device)[:, None]
    scores = forest.weight[trees, leaves]
    variances = forest.cuts.new_zeros(len(forest.cuts))
    for level, questions in enumerate(forest.questions):
        yes_share = (leaves >> level & 1).float().mean(1)
        gaps = (scores - forest.weight[trees, leaves ^ 1 << level]).square().sum(-1).mean(1)
        variances.index_add_(0, questions, yes_share * (1 - yes_share) * gaps)
    return variances


def _typical_values(columns: Tensor, problem: Problem) -> list[float | None]:
    """Return each number's median and each category's commonest value, or None where most cells are gaps."""
    typical = columns.nanmedian(0).values
    for place, feature in enumerate(problem.features):
        if feature.n_categories and not typical[place].isnan():
            typical[place] = columns[:, place][~columns[:, place].isnan()].mode().values
    is_mostly_missing = columns.isnan().float().mean(0) > 0.5
    return [None if is_gap else value for value, is_gap in zip(typical.tolist(), is_mostly_missing, strict=True)]
