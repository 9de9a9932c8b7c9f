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

_EXACTNESS = "These rules are the model: following them gives its answers exactly. Row counts are of training rows."


class ReadableExplainer(Explainer[ReadableTree]):
    """Shows the rules, or the path that one row takes through them."""

    def whole(self) -> Explanation:
        return Explanation(
            f"A readable tree of {counted(self.tree.n_leaves, 'leaf', 'leaves')}",
            self._notes,
            self._vertex(self._rules["root"], reached_leaf=None),
            rules=tuple(rule_lines(self._rules)),
            figures={"rules": self._rules},
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        root = self._rules["root"]
        leaf = leaves_below(root)[int(self.tree.leaf_of(row[None]))]
        return Explanation("", self._notes, self._vertex(root, leaf), tuple(self._steps_to(leaf, row)))

    @cached_property
    def _rules(self) -> Json:
        return named_rules(self.tree.rules, self.columns, self.target)

    @property
    def _notes(self) -> tuple[str, ...]:
        return _EXACTNESS, *reading_notes(self._rules)

    def _steps_to(self, leaf: Json, row: Tensor) -> Iterator[Card]:
        """Yield a card for each question on the way from the root, and then the leaf's."""
        node = self._rules["root"]
        while node is not leaf:
            question = node["if"]
            holds = leaf in leaves_below(node["then"])
            title = f"{question_text(question)}? {'Yes' if holds else 'No'}"
            yield Card(title, self._cells_asked_about(question, row), figures={"if": question, "holds": holds})
            node = node["then" if holds else "else"]
        yield self._leaf_card(leaf)

    def _cells_asked_about(self, question: Json, row: Tensor) -> tuple[str, ...]:
        parts = question.get("all") or question["sum"]
        names = {part.get("condition", part)["column"] for part in parts}
        cells = zip(self.columns, row.tolist(), strict=True)
        return tuple(f"{column.name} is {cell_text(column, cell)}" for column, cell in cells if column.name in names)

    def _vertex(self, node: Json, reached_leaf: Json | None) -> Vertex:
        traffic = node["rows"] / self._rules["root"]["rows"]
        on_path = reached_leaf in leaves_below(node)
        if "leaf" in node:
            return Vertex(self._leaf_card(node), (), traffic, on_path)
        yes = self._vertex(node["then"], reached_leaf)
        no = self._vertex(node["else"], reached_leaf)
        return Vertex(Card(question_text(node["if"])), (("yes", yes), ("no", no)), traffic, on_path)

    def _leaf_card(self, leaf: Json) -> Card:
        title = f"Leaf {leaf['leaf']}, {counted(leaf['rows'], 'row')}"
        return Card(title, tuple(answer_lines(leaf)), figures=leaf, mix=self._leaf_mix(leaf))

    def _leaf_mix(self, leaf: Json) -> Mix:
        if "classes" not in leaf:
            return ()
        percents = {listed["label"]: listed["percent"] for listed in leaf["classes"]}
        n_unlisted = len(self.target.labels) - len(percents)
        unlisted_percent = leaf["other_classes_percent"] / max(n_unlisted, 1)
        return self.mix([percents.get(label, unlisted_percent) / 100 for label in self.target.labels])
