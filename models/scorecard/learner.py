"""Builds and trains the scorecard. It uses the CPU, on any worker."""

from collections.abc import Sequence
from typing import Any

from treetune.models.base.learner import Fit, FitContext
from treetune.models.base.refitting import CrossValidatedFit, RefittingLearner
from treetune.models.scorecard.card import scorecard_from_json
from treetune.models.scorecard.config import ScorecardConfig
from treetune.models.scorecard.explaining import ScorecardExplainer
from treetune.models.scorecard.exports.sql import ScorecardSql
from treetune.models.scorecard.exports.workbook import ScorecardWorkbook
from treetune.models.scorecard.forest import ScorecardForest
from treetune.models.scorecard.learning.fitting import CardFitter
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
        forests = [ScorecardForest(card, self.problem) for card in fitter.fit()]
        shipped = forests[-1] if whole else forests[0]
        card = shipped.card
        metrics: dict[str, float] = {
            "terms": len(card.terms),
            "pairs": sum(len(term.axes) == 2 for term in card.terms),
            "cells": card.n_cells,
            "size_price": self.config.size_price,
        }
        sizes = [{"cells": size.cells[-1], "val_error": size.error} for size in fitter.sizes]
        return CrossValidatedFit(forests[: len(folds)], Fit(shipped, metrics, {SIZES: sizes}))
