import json

import pytest
from support import customers, treetune

from treetune import TreeSearchRegressor, load
from treetune.models.metrics import log_loss


@pytest.mark.slow
def test_a_search_for_a_scorecard_ships_one_card_of_all_rows(home, tmp_path):
    customers().to_csv(tmp_path / "train.csv", index=False)
    test = customers(seed=1)
    test.to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "job.yaml").write_text("scorecard: true\nset:\n  dndt: {max_terms: 2, teachers: 1}\n")
    flags = "train.csv --config job.yaml --target churn --test test.csv --trials 2 --name card --json"
    picks = json.loads(treetune(home, "search", *flags.split(), cwd=tmp_path).stdout)["picks"]

    pick = picks["scorecard"]
    assert picks["best"]["trials"] == pick["trials"]
    assert (pick["family"], pick["refitted"], pick["terms"]) == ("dndt", True, 2)
    model = load("card:scorecard")
    card = model.members[0].tree.card
    assert pick["cells"] == pick["params"] == card.n_cells
    assert sum(card.terms[0].support) == 400
    assert pick["test_error"] == pytest.approx(log_loss((test.churn == "yes").to_numpy(int), model.predict_proba(test)))
    assert load(f"card:{pick['trials'][0]}").members[0].tree.card == card
    assert "Scorecard: error against cells" in (home / "jobs" / "card" / "report.html").read_text()


def test_an_estimator_can_be_a_scorecard():
    x = customers("regression")
    y = x.pop("spend")
    model = TreeSearchRegressor(scorecard=True, trials=1, folds=2, random_state=0).fit(x, y)
    assert model.predictor_.members[0].tree.card.terms
    assert model.score(x, y) > 0.9
