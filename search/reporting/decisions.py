"""The report's charts of what each pick's threshold trades, from its stored validation predictions."""

from treetune.inputs.dataset import Dataset
from treetune.models.report import Section
from treetune.search.evaluation.curves import Classifier, decision_sections, shown_class
from treetune.search.job.records import JobSummary
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder


def decisions_sections(folder: JobFolder, summary: JobSummary, dataset: Dataset) -> list[Section]:
    """Draw each pick of a classification. Picks that are one model share a line."""
    problem = dataset.problem
    if problem.task != "classification" or not summary.picks:
        return []
    y = dataset.validation_targets()
    shown = shown_class(y, problem.n_outputs, problem.positive)
    names_by_model: dict[tuple[tuple[int, float], ...], list[str]] = {}
    for name, pick in summary.picks.items():
        names_by_model.setdefault(tuple(pick.shares_by_trial.items()), []).append(name)
    classifiers = []
    for shares, names in names_by_model.items():
        predicted = StoredTrials(folder).blended_predictions(dict(shares))
        decision = summary.picks[names[0]].decision(problem.positive)
        classifiers.append(Classifier(", ".join(names), y, predicted, decision, shown))
    return decision_sections(classifiers, problem.outputs[shown], summary.cost_ratio, f"the {len(y):,} validation rows")
