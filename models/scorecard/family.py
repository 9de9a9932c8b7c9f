"""The scorecard's search space."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family, FamilyPick, Rival, with_count
from treetune.models.scorecard.config import ScorecardConfig, priced_error
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.in_effect import own_fields
from treetune.models.settings.space import Choice, Float, Params, Space

if TYPE_CHECKING:
    from treetune.models.base.learner import Learner
    from treetune.models.base.printed import PrintedModel
    from treetune.models.report import ScoredTrial, Section

_MOST_OUTPUTS = 50  # nobody adds up more columns of points, and even the shortest fit takes many seconds


class ScorecardFamily(Family[ScorecardConfig]):
    """A sum of hard DNDTs of one or two columns, whose printed tables are the model. It is a form of DNDT."""

    name = "scorecard"
    config_type = ScorecardConfig
    pick = FamilyPick("scorecard", "scorecard", manual="scorecard.md", quick_pins={"teachers": 2}, wants_folds=True)
    parent = "dndt"
    parent_pins: ClassVar[Params] = {"mode": "joint"}
    keeps_monotone = True
    can_keep_structure = True

    def space(self, problem: Problem) -> Space:
        return {
            "smoothing": Float(0.6, 1.7, log=True),
            "jumps": Float(0.3, 0.85),
            "column_bins": Choice((64, 128, 256)),
            "pair_bins": Choice((20, 32, 44)),
        }

    def suits(self, problem: Problem) -> bool:
        return self.supports(problem) and problem.n_outputs <= _MOST_OUTPUTS

    def starters(self, problem: Problem) -> list[Params]:
        return [{}, {"column_bins": 256, "pair_bins": 44, "smoothing": 0.95}]

    def least_parameters(self, config: ScorecardConfig, problem: Problem) -> int:
        return 1 if problem.task == "classification" and problem.n_outputs == 2 else problem.n_outputs

    def check(self, config: ScorecardConfig, problem: Problem, max_params: int | None) -> None:
        size = 3 * self.least_parameters(config, problem)
        if max_params is not None and size > max_params:
            raise InputError(f"a base and two bins need {size:,} parameters, and --max-params is {max_params:,}.")

    def choose(self, rivals: Sequence[Rival]) -> int:
        """Choose by the rule that chose each trial's size."""
        size_price = rivals[0].metrics["size_price"]
        priced = [priced_error(rival.error, rival.params, size_price) for rival in rivals]
        return priced.index(min(priced))

    def report_sections(self, trials: Sequence["ScoredTrial"]) -> list["Section"]:
        from treetune.models.scorecard.reporting import size_sections

        return size_sections(trials)

    def printed(self, structure: dict[str, Any], problem: Problem) -> "PrintedModel":
        from treetune.models.scorecard.card import scorecard_from_json
        from treetune.models.scorecard.printed import PrintedCard

        return PrintedCard(scorecard_from_json(structure), problem)

    def shape(self, config: ScorecardConfig, figures: Mapping[str, float]) -> str:
        return with_count("scorecard", figures, "terms")

    def idle_settings(self, config: ScorecardConfig, problem: Problem) -> set[str]:
        return own_fields(TrainingConfig)

    def learner(self, config: ScorecardConfig, problem: Problem) -> "Learner[ScorecardConfig]":
        from treetune.models.scorecard.learner import ScorecardLearner

        return ScorecardLearner(config, problem)


FAMILY = ScorecardFamily()
