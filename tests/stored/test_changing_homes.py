"""A release's home is changed by several processes at once, and is moved and copied."""

import hashlib
import shutil

import numpy as np
import pytest
from holdings import RELEASES, answers_of, new_rows, stored_answers, unpack
from interleaving import interleave
from support import start, wait_for

import treetune
from treetune.search.control.jobs import find_job

RELEASE = RELEASES[0]


@pytest.fixture(autouse=True)
def released(home):
    unpack(RELEASE / "home.tar.xz", home)


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_promotes_rollbacks_and_a_delete_at_once_lose_nothing_even_if_killed(seed, tmp_path):
    models = [f"{job}:{pick}" for job in ("january", "february") for pick in ("best", "readable")]
    interleave(seed, models, ["january", "february"], tmp_path, chance_of_death=0.4 if seed else 0)


@pytest.mark.slow
def test_a_delete_waits_for_the_replay_of_a_promotion(home):
    promoting = start(home, "promote", "january:readable", "--as=rules")
    wait_for(lambda: (home / "mlflow.db.locks" / "rules").exists())
    assert "rules version 1" in treetune.delete("january")
    assert promoting.wait(300) == 0
    stored = stored_answers(RELEASE, "home")["january:readable"]
    np.testing.assert_allclose(answers_of(treetune.load("models:/rules@champion")), stored, rtol=1e-4, atol=1e-5)


def test_a_job_whose_deletion_was_cut_short_can_only_be_deleted(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(find_job("january")), "delete_archive", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        treetune.delete("january")
    for command in (lambda: treetune.promote("january:readable", "late"), lambda: treetune.resume("january")):
        with pytest.raises(treetune.InputError, match="is partly deleted"):
            command()
    assert treetune.delete("january") == ["churn version 1"]


def test_nothing_done_in_a_copy_touches_the_original_and_a_moved_home_stands_alone(home, tmp_path, monkeypatch):
    import mlflow.pyfunc
    from mlflow import MlflowClient

    treetune.load("models:/churn@champion")
    before = digests(home)
    copy = shutil.copytree(home, tmp_path / "a copy, 100% é")
    monkeypatch.setenv("TREETUNE_HOME", str(copy))
    monkeypatch.setattr("treetune.search.promotion.registry.replay", lambda *arguments: None)
    assert treetune.promote("january:readable", "churn", force=True).version == 3
    treetune.delete("january")
    assert digests(home) == before

    shutil.rmtree(home)
    monkeypatch.setenv("TREETUNE_HOME", str(copy.rename(tmp_path / "moved")))
    client = MlflowClient(*[treetune.status("february").tracking_uri] * 2)
    served = mlflow.pyfunc.load_model(client.get_model_version_download_uri("churn", "3")).predict(new_rows())
    stored = stored_answers(RELEASE, "home")["january:readable"]
    np.testing.assert_allclose(served[["proba_no", "proba_yes"]], stored, rtol=1e-4, atol=1e-5)
    assert treetune.rollback("churn").version == 2
    assert not copy.exists()
