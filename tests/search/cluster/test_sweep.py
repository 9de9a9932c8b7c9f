"""A sweep on the cluster, stopped in the middle and taken up again."""

import pytest
from support import wait_for

import treetune

pytestmark = pytest.mark.slow


def test_a_submitted_sweep_that_is_cancelled_and_resumed_has_every_seed_once_for_each_value(cluster):
    # The values are alike on a table, so their errors agree only if their seeds do.
    sweep = ["--sweep=treenet.backbone_side=300,100,200", "--set=treenet.epochs=30", "--trials=18", "--name=sweep"]
    submitted = cluster.json("submit", *cluster.quick, *sweep)
    assert [(entry["value"], entry["val_error"]) for entry in submitted["sweep"]] == [
        (300, None),
        (100, None),
        (200, None),
    ]
    wait_for(lambda: treetune.status("sweep").sweep_design.seeds)
    assert treetune.cancel("sweep").trials.complete < 18

    result = cluster.json("resume", "sweep")
    assert (result["state"], result["trials"]["complete"], result["sweep_design"]["seeds"]) == ("finished", 18, 6)
    assert len({entry["val_error"] for entry in result["sweep"]}) == 1
    assert len({number for entry in result["sweep"] for number in entry["trials"]}) == 18
    assert result["in_mlflow"]
    assert "best" in result["picks"]
    assert "Means of 6 seeds" in cluster.run("status", "sweep").stdout
