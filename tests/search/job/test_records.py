import json

from treetune.search.job.records import JobRecord, JobSummary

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


def test_a_job_of_the_first_format_keeps_the_backbone_that_its_preset_had():
    spec = {"set": {"prototree": {"preset": "paper", "width": 64}}}
    fields = {"treetune_version": "0.1.0", "spec": spec, "started": 0, "tracking_uri": ""}
    old, new = (JobRecord.model_validate(fields | {"format_version": version}).spec.set for version in (1, 2))
    assert [old[f"prototree.{name}"] for name in ("tuned_stages", "crops", "width")] == [1, 0, 64]
    assert "prototree.tuned_stages" not in new
