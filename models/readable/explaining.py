"""The readable tree's explanation, which is the tree itself."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from treetune.models.base.explainer import Explainer, cell_text
from treetune.models.explanation import Card, Explanation, Mix, Vertex, counted
from treetune.models.readable.naming import Json, leaves_below, named_rules
from treetune.models.readable.tree import ReadableTree
from treetune.models.readable.wording import answer_lines, question_text, reading_notes, rule_lines


class ReadableExplainer(Explainer[ReadableTree]):
    @cached_property
    def _rules(self) -> Json:
        return named_rules(self.tree.rules, self.columns, self.target)

    @property
    def _notes(self) -> tuple[str, ...]:
        exact = "These rules are the model: following them gives its answers exactly. Row counts are of training rows."
        return exact, *reading_notes(self._rules)

    def whole(self) -> Explanation:
        return Explanation(
            f"A readable tree of {counted(self.tree.n_leaves, 'leaf', 'leaves')}",
            self._notes,
            self._vertex(self._rules["root"], None),
            rules=tuple(rule_lines(self._rules)),
            figures={"rules": self._rules},
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        leaf = leaves_below(self._rules["root"])[int(self.tree.leaf_of(row[None]))]
        steps = tuple(self._steps(self._rules["root"], leaf, row))
        return Explanation("", self._notes, self._vertex(self._rules["root"], leaf), steps)

    def _steps(self, node: Json, leaf: Json, row: Tensor) -> Iterator[Card]:
        while node is not leaf:
            holds, question = leaf in leaves_below(node["then"]), node["if"]
            names = {part.get("condition", part)["column"] for part in question.get("all") or question["sum"]}
            cells = zip(self.columns, row.tolist(), strict=True)
            lines = tuple(
                f"{column.name} is {cell_text(column, cell)}" for column, cell in cells if column.name in names
            )
            title = f"{question_text(question)}? {'Yes' if holds else 'No'}"
            yield Card(title, lines, figures={"if": question, "holds": holds})
            node = node["then" if holds else "else"]
        yield self._leaf_card(leaf)

    def _vertex(self, node: Json, reached: Json | None) -> Vertex:
        traffic, on_path = node["rows"] / self._rules["root"]["rows"], reached in leaves_below(node)
        if "leaf" in node:
            return Vertex(self._leaf_card(node), (), traffic, on_path)
        edges = ("yes", self._vertex(node["then"], reached)), ("no", self._vertex(node["else"], reached))
        return Vertex(Card(question_text(node["if"])), edges, traffic, on_path)

    def _leaf_card(self, leaf: Json) -> Card:
        title = f"Leaf {leaf['leaf']}, {counted(leaf['rows'], 'row')}"
        return Card(title, tuple(answer_lines(leaf)), figures=leaf, mix=self._leaf_mix(leaf))

    def _leaf_mix(self, leaf: Json) -> Mix:
        if "classes" not in leaf:
            return ()
        percents = {given["label"]: given["percent"] for given in leaf["classes"]}
        each_other = leaf["other_classes_percent"] / max(len(self.target.labels) - len(percents), 1)
        return self.mix([percents.get(label, each_other) / 100 for label in self.target.labels])
