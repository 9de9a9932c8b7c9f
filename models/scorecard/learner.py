"""Builds and trains the scorecard. It uses the CPU, on any worker."""

from collections.abc import Sequence
from typing import Any

from treetune.models.base.learner import Fit, FitContext
from treetune.models.base.refitting import CrossValidatedFit, RefittingLearner
from treetune.models.scorecard.card import Scorecard, scorecard_from_json
from treetune.models.scorecard.config import ScorecardConfig
from treetune.models.scorecard.explaining import ScorecardExplainer
from treetune.models.scorecard.exports.sql import ScorecardSql
from treetune.models.scorecard.exports.workbook import ScorecardWorkbook
from treetune.models.scorecard.forest import ScorecardForest
from treetune.models.scorecard.learning.fitting import CardFitter
from treetune.models.scorecard.learning.refreshing import best_prior_rows, refreshed
from treetune.models.scorecard.reporting import SIZES
from treetune.models.training.rows import Rows, TrainingData


class ScorecardLearner(RefittingLearner[ScorecardConfig]):
    """Fits scorecards, or builds one from its stored card."""

    sql_writer = ScorecardSql
    workbook_writer = ScorecardWorkbook
    explainer = ScorecardExplainer

    def build(self, structure: dict[str, Any]) -> ScorecardForest:
        return ScorecardForest(scorecard_from_json(structure), self.problem)

    def fit_across(self, folds: Sequence[TrainingData], whole: Rows | None, context: FitContext) -> CrossValidatedFit:
        fitter = CardFitter(self.problem, self.config, folds, whole, context)
        cards = fitter.fit()
        sizes = [{"cells": size.cells[-1], "val_error": size.error} for size in fitter.sizes]
        return self._as_fit(cards, len(folds), {SIZES: sizes})

    def refresh_across(
        self, structure: dict[str, Any], folds: Sequence[TrainingData], whole: Rows | None
    ) -> CrossValidatedFit:
        card = scorecard_from_json(structure)
        examples = [(fold.train.as_examples(), fold.validation.as_examples()) for fold in folds]
        prior_rows = best_prior_rows(card, self.problem, examples)
        parts = [training for training, _ in examples] + ([] if whole is None else [whole.as_examples()])
        return self._as_fit([refreshed(card, self.problem, part, prior_rows) for part in parts], len(folds), {})

    def _as_fit(self, cards: Sequence[Scorecard], n_folds: int, artifacts: dict[str, Any]) -> CrossValidatedFit:
        """Wrap each fold's card, and then perhaps that of all rows."""
        forests = [ScorecardForest(card, self.problem) for card in cards]
        shipped = forests[-1] if forests[n_folds:] else forests[0]
        card = shipped.card
        metrics: dict[str, float] = {
            "terms": len(card.terms),
            "pairs": sum(len(term.axes) == 2 for term in card.terms),
            "cells": card.n_cells,
            "size_price": self.config.size_price,
        }
        return CrossValidatedFit(forests[:n_folds], Fit(shipped, metrics, artifacts))
