"""What each release wrote still opens, and answers as it did."""

import json
import shutil

import make
import numpy as np
import pytest
from holdings import RELEASES
from ledger import audit
from support import customers, stripes

import treetune
from treetune.models.registry import FAMILIES, family_of
from treetune.search.control.jobs import find_job

MODELS = [model for release in RELEASES for model in sorted((release / "models").iterdir())]


def test_the_next_release_stores_a_model_of_every_family():
    assert {family_of(family, params).name for family, _, params in make.MODELS.values()} == set(FAMILIES)
    assert {folder.name for folder in MODELS} <= set(make.MODELS)


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parents[1].name}-{folder.name}")
def test_a_model_answers_as_it_did_and_explains_itself(folder):
    model = treetune.load(folder)
    rows = stripes(5, seed=1)[0] if model.takes_images else customers(n_rows=5, seed=1)
    answers = model.predict_proba(rows) if len(model.classes) else model.predict(rows)
    np.testing.assert_allclose(answers, json.loads((folder / "answers.json").read_text()), rtol=1e-4, atol=1e-5)
    whole = model.explain()
    assert whole.root or whole.rules
    assert model.explain(rows, 1).steps


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_a_model_names_no_module_so_code_may_move(folder):
    assert not [file.name for file in folder.iterdir() if b"treetune." in file.read_bytes()]


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
@pytest.mark.slow
def test_a_job_opens_and_is_resumed_to_its_end(release, home):
    shutil.copytree(release / "jobs", home / "jobs")
    for name in ("job.json", "summary.json"):
        file = home / "jobs/old" / name
        file.write_text(file.read_text().replace("sqlite:////mlflow.db", f"sqlite:///{home}/mlflow.db"))
    assert (treetune.status("old").state, find_job("old").store.read_record().spec.trials) == ("cancelled", 3)
    assert set(treetune.load("old").predict(customers())) <= {"yes", "no"}
    before = treetune.load("old:1").predict_proba(customers())

    result = treetune.resume("old", progress=False)
    assert (result.state, result.trials.complete + result.trials.pruned, result.trials.failed) == ("finished", 3, 1)
    np.testing.assert_array_equal(treetune.load("old:1").predict_proba(customers()), before)
    audit("old", {0, 1})
