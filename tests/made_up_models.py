"""Readable trees and scorecards that no training made, so that they use every column in every way."""

import math

import numpy as np
import pandas as pd

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.model import Model
from treetune.models.predictor import Predictor
from treetune.models.readable.rules import Condition, Formula, LeafRule, Question, Rules, SplitRule, Summand
from treetune.models.readable.tree import ReadableTree
from treetune.models.registry import FAMILIES
from treetune.models.saved import SavedModel
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.models.scorecard.forest import ScorecardForest

CODES = ("-999", "-1", "refused")
TARGETS = {"binary": ["bad"], "multiclass": ["grade"], "regression": ["loss"], "several": ["loss", "days"]}


def loans(kind="binary", n_rows=300, seed=0):
    """Every kind of column: with gaps, declared codes, an origin, dates, and categories that are not words."""
    rng = np.random.default_rng(seed)

    def among(*values):
        return pd.Series(np.array(values, dtype=object)[rng.integers(len(values), size=n_rows)]).infer_objects()

    def with_gaps(values):
        return pd.Series(values).mask(rng.random(n_rows) < 0.1)

    inputs = {
        "rate": with_gaps(rng.integers(-20, 20, n_rows) / 10),
        "months": among(-999, -1, *range(12)),
        "amount": 2**24 + rng.integers(-8, 8, n_rows) + 2**24 * rng.integers(2, size=n_rows),
        "stamp": 1_700_000_000 + rng.integers(0, 500, n_rows) / 4,
        "home": among("Own", "rent", "With parents", "Zürich", "Москва", "refused", None),
        "branch": pd.Categorical(among("1", "2", "10", "2.5", "-999")),
        "insured": among(True, False),
        "phone": among("yes", "no", None),
        "opened": with_gaps(pd.to_datetime(rng.integers(1.5e9, 1.7e9, n_rows), unit="s")),
    }
    targets = {
        "bad": among("no", "yes"),
        "grade": among("007", "A", "B", "it's"),
        "loss": rng.normal(size=n_rows),
        "days": rng.normal(size=n_rows),
    }
    return pd.DataFrame(inputs | {name: targets[name] for name in TARGETS[kind]})


def with_codes(frame, targets, missing=CODES, **options):
    return prepare_table(frame, targets, missing=missing, n_folds=1, **options)


def as_predictor(data, model):
    """Wrap rules or a card as a model that was saved and loaded again."""
    problem = data.dataset.problem
    is_tree = isinstance(model, Rules)
    family = FAMILIES["readable" if is_tree else "scorecard"]
    tree = (ReadableTree if is_tree else ScorecardForest)(model, problem)
    config = family.configure({})
    member = Model(family.public_name, config, family.learner(config, problem).scaling(), tree).to_saved()
    return Predictor(SavedModel(data.schema, problem, (member,), (1.0,)))


class Inventor:
    """Draws the parts of a model. Its cuts are values of the table, and its points have one decimal, so both tie."""

    def __init__(self, data, seed=0):
        self.rng = np.random.default_rng(seed)
        self.problem = data.dataset.problem
        self.features = self.problem.features
        self.x = data.dataset.examples.x
        self.columns = [column for column, feature in enumerate(self.features) if not feature.holds_codes]
        self.numbers = [column for column in self.columns if not self.features[column].n_categories]
        self.is_binary = self.problem.task == "classification" and self.problem.n_outputs == 2

    def card(self, n_pairs=3):
        pairs = [self.rng.choice(self.columns, 2, replace=False).tolist() for _ in range(n_pairs)]
        return Scorecard(self._points(), tuple(map(self.term, [*([column] for column in self.columns), *pairs])))

    def term(self, columns):
        axes = tuple(map(self._axis, columns))
        n_leaves = math.prod(axis.n_bins for axis in axes)
        support = tuple(self.rng.integers(1, 50, n_leaves).tolist())
        return Term(axes, tuple(self._points() for _ in range(n_leaves)), support)

    def rules(self, depth=5, linear=True):
        def grow(depth):
            return SplitRule(self._question(), grow(depth - 1), grow(depth - 1)) if depth else self._leaf(linear)

        return Rules(grow(depth), tuple((column, self._value(column)) for column in self.numbers))

    def _tenth(self):
        return int(self.rng.integers(-5, 6)) / 10

    def _points(self):
        return tuple(self._tenth() for _ in range(1 if self.is_binary else self.problem.n_outputs))

    def _value(self, column):
        values = self.x[:, column]
        return float(str(self.rng.choice(values[~np.isnan(values)])))

    def _axis(self, column):
        n_codes = sum(each.n_categories for each in self.features[column + 1 : column + 2] if each.holds_codes)
        n_categories = self.features[column].n_categories
        if n_categories:
            codes = self.rng.permutation(n_categories).tolist()
            values = {"groups": (tuple(codes[::2]), tuple(codes[1::2])), "other_bin": int(self.rng.integers(2))}
            n_bins = 2
        else:
            values = {"cuts": tuple(sorted({self._value(column) for _ in range(4)}))}
            n_bins = len(values["cuts"]) + 1
        return Axis(column, n_bins, code_bins=tuple(range(n_bins + 1, n_bins + 1 + n_codes)), **values)

    def _condition(self):
        column = int(self.rng.integers(len(self.features)))
        negated, missing = (self.rng.random(2) < 0.5).tolist()
        n_categories = self.features[column].n_categories
        if self.rng.random() < 0.15:
            return Condition(column, "missing", negated)
        if n_categories:
            codes = self.rng.permutation(n_categories)[: max(1, n_categories // 2)]
            return Condition(column, "among", negated, codes=tuple(codes.tolist()), missing=missing)
        return Condition(column, "at_most", negated, cut=self._value(column))

    def _summands(self):
        number = int(self.rng.choice(self.numbers))
        return (Summand(self._tenth() or 1.0, number), Summand(self._tenth(), self._condition()))

    def _question(self):
        if self.rng.random() < 0.6:
            return Question(tuple(self._condition() for _ in range(self.rng.integers(1, 3))))
        summands = self._summands()
        return Question(summands=summands, threshold=round(summands[0].weight * self._value(summands[0].of), 3))

    def _leaf(self, linear):
        n_outputs = self.problem.n_outputs
        is_regression = self.problem.task == "regression"
        if not is_regression and (not linear or self.rng.random() < 0.3):
            first, second = self.rng.permutation(n_outputs)[:2].tolist()
            percent = float(self.rng.choice([40, 50, 70]))
            if self.is_binary:
                return LeafRule(percents=((first, percent), (second, 100 - percent)))
            return LeafRule(percents=((first, percent), (second, 20.0)), rest_percent=80 - percent)
        limits = (-3.0, 40.5) if self.rng.random() < 0.5 else None
        outputs = range(not is_regression, n_outputs)
        return LeafRule(tuple(Formula(n, self._tenth(), self._summands() if linear else (), limits) for n in outputs))
