"""The readable tree's explanation, which is the tree itself."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any, cast

import torch
from torch import Tensor

from treetune.models.base.exact import ExactExplainer
from treetune.models.base.explainer import cell_in_row, encoded_chunks
from treetune.models.explanation import Card, Check, Explanation, Mix, Vertex, counted
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.readable.naming import Json, leaves_below, named_rules
from treetune.models.readable.rules import Rule, SplitRule, column_of, inputs_of, walk
from treetune.models.readable.tree import ReadableTree
from treetune.models.readable.wording import answer_lines, question_text, reading_notes, rule_lines, term_lines

_EXACTNESS = "These rules are the model: following them gives its answers exactly. Row counts are of training rows."
_LEAST_CORRELATION = 0.8
_RECURRENCE = (
    "A split recurs in a fold if that fold's tree, which was grown without the fold's rows, has a split anywhere that "
    f"parts this one's rows alike (a correlation of {_LEAST_CORRELATION} or more). Beside that stands how many have a "
    "split on the same columns."
)
_MOST_CHECKED_CLASSES = 3
_LEAST_CHECKED_SHARE = 0.1


class ReadableExplainer(ExactExplainer[ReadableTree]):
    """Shows the rules, or the path that one row takes through them."""

    @staticmethod
    def used_columns(model: Model) -> Iterable[int]:
        return map(column_of, inputs_of(_tree_of(model).rules.root))

    @staticmethod
    def leaves_reached(model: Model, x: Array) -> Array:
        return torch.cat([_tree_of(model).leaf_of(chunk) for chunk in encoded_chunks(model, x)])[:, None].numpy()

    @staticmethod
    def recurrence(model: Model, folds: Sequence[Model], x: Array) -> dict[str, Any]:
        tree = _tree_of(model)
        columns = _columns_of_splits(tree.rules.root)
        columns_of_folds = [_columns_of_splits(_tree_of(fold).rules.root) for fold in folds]
        rows = torch.cat([*encoded_chunks(model, x)])
        turns = tree.turns[: len(columns), tree.leaf_of(rows)]
        alike = [_has_alike(turns, _tree_of(fold).answers_of(rows)) for fold in folds]
        return {
            "same_columns": [sum(own in others for others in columns_of_folds) for own in columns],
            "alike": torch.stack(alike).sum(0).tolist(),
        }

    def whole(self) -> Explanation:
        shows_recurrence = self.figures.get("recurrence") and self.tree.n_leaves > 1
        return Explanation(
            f"A readable tree of {counted(self.tree.n_leaves, 'leaf', 'leaves')}",
            (*self._notes, *self.tree.rules.notes, *([_RECURRENCE] if shows_recurrence else [])),
            self._vertex(self._rules["root"], None, count()),
            rules=tuple(rule_lines(self._rules)),
            figures={"rules": self._rules},
            is_exact=True,
        )

    @torch.no_grad()
    def one(self, row: Tensor) -> Explanation:
        root = self._rules["root"]
        leaf = leaves_below(root)[int(self.tree.leaf_of(self.lens(row[None])))]
        steps = tuple(self._steps_to(leaf, row))
        return Explanation("", self._notes, self._vertex(root, leaf, count()), steps, is_exact=True)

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
        asked = [(place, column.name) for place, column in enumerate(self.columns) if column.name in names]
        return tuple(f"{name} is {cell_in_row(self.columns, row.tolist(), place)}" for place, name in asked)

    def _vertex(self, node: Json, reached_leaf: Json | None, split_indices: Iterator[int]) -> Vertex:
        """Draw a rule and all below it. The evidence is left out where one row's path is shown."""
        traffic = node["rows"] / self._rules["root"]["rows"]
        on_path = reached_leaf in leaves_below(node)
        if "leaf" in node:
            checks = () if reached_leaf else self._leaf_checks(node["leaf"] - 1)
            return Vertex(self._leaf_card(node), (), traffic, on_path, checks)
        index = next(split_indices)
        yes = self._vertex(node["then"], reached_leaf, split_indices)
        no = self._vertex(node["else"], reached_leaf, split_indices)
        edges = (("yes", yes), ("no", no))
        question = question_text(node["if"])
        counts = self.figures.get("recurrence")
        if reached_leaf or not counts:
            return Vertex(Card(question), edges, traffic, on_path)
        own = {"folds": counts["folds"], "alike": counts["alike"][index], "same_columns": counts["same_columns"][index]}
        words = f"recurs in {own['alike']} of {counted(own['folds'], 'fold')}; same columns in {own['same_columns']}"
        return Vertex(Card(question, figures={"recurrence": own}), edges, traffic, on_path, recurrence=words)

    def _leaf_checks(self, leaf: int) -> tuple[Check, ...]:
        """Check every target, the second of two classes, or the few of more classes that matter in this leaf."""
        n_classes = len(self.target.labels)
        outputs = [1] if n_classes == 2 else range(len(self.target.output_names))
        checks = [check for check in (self.check(leaf, output) for output in outputs) if check]
        if n_classes <= 2:
            return tuple(checks)

        def share(check: Check) -> float:
            return max(check.observed or 0, check.predicted or 0)

        ranked = sorted(checks, key=share, reverse=True)[:_MOST_CHECKED_CLASSES]
        return (*ranked[:1], *(check for check in ranked[1:] if share(check) >= _LEAST_CHECKED_SHARE))

    def _leaf_card(self, leaf: Json) -> Card:
        title = f"Leaf {leaf['leaf']}, {counted(leaf['rows'], 'row')}"
        lines = tuple(answer_lines(leaf))
        return Card(title, lines, figures=leaf, mix=self._leaf_mix(leaf), drawn_lines=tuple(term_lines(leaf)))

    def _leaf_mix(self, leaf: Json) -> Mix:
        if "classes" not in leaf:
            return ()
        percents = {listed["label"]: listed["percent"] for listed in leaf["classes"]}
        n_unlisted = len(self.target.labels) - len(percents)
        unlisted_percent = leaf["other_classes_percent"] / max(n_unlisted, 1)
        return self.mix([percents.get(label, unlisted_percent) / 100 for label in self.target.labels])


def _tree_of(model: Model) -> ReadableTree:
    return cast(ReadableTree, model.tree)


def _columns_of_splits(root: Rule) -> list[set[int]]:
    questions = [rule.question for rule in walk(root) if isinstance(rule, SplitRule)]
    terms = [[*question.conditions, *(summand.of for summand in question.summands)] for question in questions]
    return [set(map(column_of, of_question)) for of_question in terms]


def _has_alike(turns: Tensor, answers: Tensor) -> Tensor:
    """Say for each split whether some split of another tree parts its rows alike, whichever side it calls yes.

    Args:
        turns: [splits, rows]: 1 for a yes, -1 for a no, and 0 for a row that does not come to the split.
        answers: [rows, the other tree's splits]
    """
    reaches = turns.abs().double()
    yes = (turns > 0).double()
    n = reaches.sum(1, keepdim=True)
    n_yes = yes.sum(1, keepdim=True)
    n_other_yes = reaches @ answers.double()
    covariance = n * (yes @ answers.double()) - n_yes * n_other_yes
    spread = (n_yes * (n - n_yes) * n_other_yes * (n - n_other_yes)).sqrt()
    return (covariance.abs() >= _LEAST_CORRELATION * spread.clamp(min=1)).any(1)
