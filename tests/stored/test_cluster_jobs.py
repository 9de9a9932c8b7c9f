"""A release's cluster jobs, as Redis and MLflow's server hold them, still open and can be finished."""

import shutil

import numpy as np
import pytest
from holdings import RELEASES, answers_of, restore_redis, stored_answers, unpack
from interleaving import interleave
from ledger import audit, complete_trials
from support import require_redis
from support import treetune as run_command

import treetune
from treetune.search.storage.redis_store import RedisJobs
from treetune.search.system.addresses import current_cluster


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_its_jobs_answer_as_they_did_and_are_promoted_and_resumed(release, home, tmp_path):
    require_redis()
    unpack(release / "cluster.tar.xz", home / "cluster")
    stored = stored_answers(release, "cluster")
    try:
        run_command(home, "cluster", "up", "--cpus=2", "--gpus=0")
        restore_redis(release, RedisJobs(current_cluster()).call)
        assert [treetune.status(job).state for job in ("finished", "unfinished")] == ["finished", "cancelled"]
        for model, answers in stored.items():
            np.testing.assert_allclose(answers_of(treetune.load(model)), answers, rtol=1e-4, atol=1e-5)

        champion = treetune.load(treetune.promote("finished", "churn").model_uri)
        np.testing.assert_allclose(answers_of(champion), stored["finished"], rtol=1e-4, atol=1e-5)

        finished_earlier = complete_trials("unfinished")
        result = treetune.resume("unfinished", progress=False)
        assert (result.state, result.trials.complete + result.trials.pruned) == ("finished", 8)
        audit("unfinished", finished_earlier)

        copy = shutil.copytree(home, tmp_path / "copy")
        assert "This home's cluster is down" in run_command(copy, "delete", "finished", expect=2).stderr
        run_command(copy, "cluster", "down")
        models = [f"{job}:{pick}" for job in ("finished", "unfinished") for pick in ("best", "readable")]
        interleave(1, models, ["finished", "unfinished"], tmp_path, chance_of_death=0.25)
    finally:
        run_command(home, "cluster", "down")
    assert "'treetune cluster up'" in run_command(home, "status", "finished", expect=2).stderr
