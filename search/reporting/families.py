"""Each registered family in the report: its label, its colour, and the sections that it writes itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from treetune.models.registry import FAMILIES
from treetune.models.report import PALETTE, ScoredTrial, Section
from treetune.search.job.records import TrialRecord


def family_label(name: str) -> str:
    """Return what the report calls the family that is registered as `name`. A form is named with its parent."""
    parent = FAMILIES[name].parent
    return f"{name} {parent}" if parent else name


def family_colour(name: str) -> str:
    """Return the colour of the family that is registered as `name`, which is the same in every job."""
    return PALETTE[list(FAMILIES).index(name) % len(PALETTE)]


def family_sections(name: str, scored: Sequence[TrialRecord], artifacts: Mapping[int, dict[str, Any]]) -> list[Section]:
    """Ask a family for its sections, unless it had no trial.

    Args:
        name: The family's name in the registry.
        scored: The trials of all families that have a validation error.
        artifacts: Each trial's JSON documents, by its number.
    """
    records = [record for record in scored if record.registered_family == name]
    records.sort(key=lambda record: (record.state != "complete", record.rank))
    trials = [
        ScoredTrial(
            record.number,
            is_complete=record.state == "complete",
            config=record.config,
            scores=record.scores,
            artifacts=artifacts.get(record.number, {}),
        )
        for record in records
    ]
    return FAMILIES[name].report_sections(trials) if trials else []
