"""What a search leaves in its picks for their pages."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import customers

from treetune import load
from treetune.inputs.preparing.table_data import read_test_table
from treetune.models.predictor import Predictor
from treetune.models.saved import SavedModel
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_text
from treetune.search.coordination.creation import draft_job, new_record
from treetune.search.coordination.provenance import record_provenance
from treetune.search.job.spec import make_spec
from treetune.search.local.in_process import search_in_process
from treetune.search.promotion.digest import model_digest
from treetune.search.system.workspace import JobFolder


@pytest.fixture(scope="module")
def found():
    return search_in_process(make_spec({"target": "churn", "trials": 1, "scorecard": True}), customers(), "scorecard")


@pytest.mark.parametrize("pick", ["readable", "scorecard"])
def test_a_picks_page_names_its_job_and_is_checked_on_the_test_rows(job, pick, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", job.result["tracking_uri"])
    explanation = load(job.result["picks"][pick]["model_uri"]).explain()
    assert as_html(explanation) == as_html(load(f"churn:{pick}").explain())
    facts = dict(explanation.dossier.facts)
    assert (facts["Job"], facts["Target"]) == (f"churn, pick {pick}", 'churn ("no", "yes")')
    assert "train.csv: 400 rows" in facts["Data"]
    assert facts["Test data"].endswith("test.csv: 150 rows")

    scores = job.result["picks"] | job.result["baselines"]
    standings = explanation.figures["provenance"]["standings"]
    assert {each["name"] for each in standings} == {"best", "readable", "scorecard", *job.result["baselines"]}
    assert all(each["test_error"] == scores[each["name"]]["test_error"] for each in standings)
    assert explanation.figures["held_out"]["scores"]["log_loss"] == pytest.approx(scores[pick]["test_error"])
    assert "the job's 150 test rows" in explanation.dossier.evidence[0]
    measured = load(f"churn:{pick}").explain(measure=job.folder / "test.csv")
    for stored, anew in zip(explanation.checks(), measured.checks(), strict=True):
        assert (stored.rows, stored.observed) == (anew.rows, anew.observed)
    assert set(job.result["picks"][pick]["notes"]) <= set(explanation.dossier.remarks)
    assert not set(explanation.notes) & set(explanation.dossier.remarks)


def test_the_provenance_names_the_registrys_digest_and_does_not_change_it(found):
    bare = replace(found.model, provenance=None, members=(replace(found.model.members[0], figures={}),))
    assert found.model.provenance["model_digest"] == model_digest(found.model) == model_digest(bare)


def test_the_searchs_own_rows_do_not_pass_for_held_out_ones(found):
    model = Predictor(found.model)
    assert "are NOT held out" in as_text(model.explain(measure=customers()))
    assert "NOT held out" not in as_text(model.explain(measure=customers(seed=1)))


def store_predictions(folder, pick, dataset):
    for number in pick.trials:
        folder.trial(number).mkdir(parents=True)
        np.save(folder.trial(number) / "predictions.npy", np.full((len(dataset.validation_targets()), 2), 0.5))


def test_test_rows_that_the_search_was_given_do_not_pass_for_held_out_ones(found, tmp_path):
    draft = draft_job(new_record(make_spec({"target": "churn"}), "job", 0.0), {"data": customers()})
    draft.summary.picks = {"scorecard": found.pick}
    test = read_test_table(pd.concat([customers(n_rows=50, seed=1), customers().head(30)]), found.model.schema, [])
    [member] = found.model.members
    figures = member.figures | {"held_out": member.figures["held_out"] | {"source": "test"}}
    folder = JobFolder(tmp_path)
    replace(found.model, members=(replace(member, figures=figures),)).write(folder.pick("scorecard"))
    store_predictions(folder, found.pick, draft.prepared.dataset)
    record_provenance(folder, draft.record, draft.summary, draft.prepared.dataset, test)
    dossier = Predictor.load(folder.pick("scorecard")).explain().dossier
    assert dict(dossier.facts)["Test data"].endswith("80 rows")
    assert "but 30 of those equal a row that the search was given" in dossier.evidence[0]


def test_no_secret_of_a_data_uri_is_stored(found, tmp_path):
    draft = draft_job(new_record(make_spec({"target": "churn"}), "job", 0.0), {"data": customers()})
    uri = "https://secret-token@example.org/loans.csv?signature=secret#secret"
    record = draft.record.model_copy(update={"spec": draft.record.spec.model_copy(update={"data": uri})})
    draft.summary.picks = {"scorecard": found.pick}
    folder = JobFolder(tmp_path)
    found.model.write(folder.pick("scorecard"))
    store_predictions(folder, found.pick, draft.prepared.dataset)
    record_provenance(folder, record, draft.summary, draft.prepared.dataset, None)
    provenance = SavedModel.read(folder.pick("scorecard")).provenance
    assert (provenance["data"], provenance["date"]) == ("https://example.org/loans.csv", "1970-01-01T00:00:00+00:00")
    assert "secret" not in json.dumps(provenance)


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ({"time": "tenure"}, {"Validation": "The latest 80 of those, by tenure"}),
        ({"group": "city"}, {"Validation": "80 of those, as one fold, keeping rows of one city together"}),
        ({"validation": "b.csv"}, {"Data": "a.csv and b.csv: 400 rows", "Validation": "b.csv: 80 of those"}),
        ({"weight": "w"}, {"Weights": "w. Counts of training rows repeat each row by its weight."}),
    ],
)
def test_the_facts_say_how_the_rows_were_split_and_weighted(found, roles, expected):
    provenance = found.model.provenance | {"data": "a.csv", "folds": 1, "validation_rows": 80} | roles
    facts = dict(Predictor(replace(found.model, provenance=provenance)).explain().dossier.facts)
    assert all(facts[heading].startswith(text) for heading, text in expected.items())


def test_a_split_by_time_is_recorded_and_not_advised_to_take_folds():
    spec = make_spec({"target": "churn", "trials": 1, "scorecard": True, "time": "age"})
    text = as_text(Predictor(search_in_process(spec, customers(n_rows=120), "scorecard").model).explain())
    assert "of those, by age" in text
    assert "--folds" not in text
