"""A search on a target that is only noise, and everywhere that its user is told."""

import json

import numpy as np
import pandas as pd
import pytest
from support import treetune as command

import treetune
from treetune.estimators import TreeSearchClassifier
from treetune.search.promotion import registry
from treetune.search.tracking.client import open_client

GUESSING = "is no better than guessing"


def noise():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x").assign(y=rng.choice(["a", "b"], 300))


@pytest.mark.slow
def test_a_model_that_only_guesses_is_neither_offered_nor_promoted_quietly(home, tmp_path, monkeypatch):
    noise().to_csv(table := tmp_path / "noise.csv", index=False)
    search = ["--target=y", "--families=ant", "--set=ant.linear=true", "--trials=1", "--name=noise", "--json"]
    done = command(home, "search", table, *search, "--promote-as=noise", expect=1)
    result = json.loads(done.stdout)
    assert (result["state"], result["picks"]["best"]["beats_guessing"]) == ("finished", False)
    assert [warning["kind"] for warning in result["warning_details"]] == ["quality"]
    assert "promoted" not in result
    assert f"not promoted, since it {GUESSING}" in result["error"]
    assert f"Warning: The best pick {GUESSING}" in done.stderr
    assert "\n  treetune promote" not in done.stderr
    page = (home / "jobs/noise/report.html").read_text()
    assert page.index(f"The best pick {GUESSING}") < page.index("The baselines are")
    client = open_client(result["tracking_uri"])
    assert GUESSING in client.get_run(result["run_id"]).data.tags["treetune.warnings"]

    monkeypatch.setattr(registry, "replay", lambda *arguments: None)  # it takes seconds, and has its own tests
    with pytest.warns(UserWarning, match=f"noise:best {GUESSING}"):
        treetune.promote("noise", "noise")
    assert GUESSING in client.get_model_version("noise", "1").tags["treetune.warning"]


def test_an_estimator_warns():
    table = noise()
    with pytest.warns(UserWarning, match=GUESSING):
        TreeSearchClassifier(families="ant", set={"ant.linear": True}, trials=1).fit(table.drop(columns="y"), table.y)
