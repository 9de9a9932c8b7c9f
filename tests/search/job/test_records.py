import json

from treetune.search.job.records import JobSummary

BARE = {"job": "job", "tracking_uri": "", "budget": None}


def test_a_warning_is_replaced_by_its_kind_whatever_its_words():
    summary = JobSummary(**BARE)
    summary.replace_warnings("input", ["The linear baseline is a column's name."])
    summary.replace_warnings("baselines", ["It was late."])
    stored = JobSummary.model_validate_json(summary.model_dump_json())
    stored.replace_warnings("baselines", ["It failed."])
    assert stored.as_dict()["warnings"] == ["The linear baseline is a column's name.", "It failed."]
    assert dict(stored)["warnings"] == stored.warnings
    assert [warning["kind"] for warning in stored.as_dict()["warning_details"]] == ["input", "baselines"]


def test_the_first_releases_warnings_get_their_kinds():
    kinds = {
        "Column 'id' counts the rows.": "input",
        "No readable tree was finished, so that pick is missing.": "picks",
        "The boosted baseline did not finish within the budget.": "baselines",
        "report.html could not be written: No space left on device": "report",
        "MLflow at http://head:5000 lacks part of this job, which is safe on disk.": "tracking",
    }
    summary = JobSummary.model_validate_json(json.dumps(BARE | {"warnings": list(kinds)}))
    assert {warning.text: warning.kind for warning in summary.warning_details} == kinds
