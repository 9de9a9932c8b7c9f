"""Data that one process does not hold, on a cluster."""

import numpy as np
import pandas as pd
import pytest
from support import customers, prepared, run_trial, saved_model, tiny_backbone, write_image_folder

import treetune
from treetune.models.predictor import Predictor
from treetune.search.system.addresses import current_cluster
from treetune.search.tracking.archive import UPLOADS_EXPERIMENT
from treetune.search.tracking.client import open_client

pytestmark = pytest.mark.slow


def test_images_behind_a_uri_get_one_answer_each_and_the_model_is_not_left_in_mlflow(cluster, tmp_path):
    data = prepared("images")
    model = Predictor(saved_model(data, run_trial(data, "treenet", {"width": 8, "depth": 3, "epochs": 2})))
    folder = write_image_folder(tmp_path / "photos", n_rows=40)
    for number in range(10):  # more than a whole piece
        (folder / "across" / f"-{number}.png").write_bytes(b"no image")
    with pytest.warns(UserWarning, match="cannot be read"):
        done = treetune.predict_on_cluster(model, folder.as_uri(), (tmp_path / "scores").as_uri())
    answers = pd.read_parquet(tmp_path / "scores")
    assert done.n_rows == 50
    with pytest.warns(UserWarning, match="cannot be read"):
        expected = model.predict_frame(folder)
    pd.testing.assert_frame_equal(
        answers, expected.assign(file="file://" + expected.file), check_dtype=False, atol=1e-5
    )
    client = open_client()
    assert not client.search_runs([client.get_experiment_by_name(UPLOADS_EXPERIMENT).experiment_id])


def test_a_missing_column_is_named_and_leaves_no_answers(cluster, tmp_path):
    data = prepared()
    saved_model(data, run_trial(data, "treenet", {"width": 8, "epochs": 1})).write(tmp_path / "model")
    (folder := tmp_path / "rows").mkdir()
    customers().to_parquet(folder / "1.parquet")
    customers().drop(columns="age").to_parquet(folder / "2.parquet")
    flags = [f"--address={current_cluster().ray}", f"--out={tmp_path / 'scores'}"]
    assert "'age'" in cluster.run("predict", tmp_path / "model", folder, *flags, expect=2).stderr
    assert not list((tmp_path / "scores").iterdir())


def test_sharded_images_and_features_reach_the_trials(cluster, tmp_path):
    folder = write_image_folder(tmp_path / "photos", n_rows=240)
    pins = [f"--set=prototree.{name}={value}" for name, value in tiny_backbone(tmp_path).items()]
    flags = ["--image-size=448", "--families=prototree", "--trials=1", "--set=prototree.epochs=4", *pins]
    result = cluster.json("submit", folder, *flags, f"--test={folder}", "--wait")
    assert result["picks"]["best"]["test_accuracy"] > 0.6
    assert np.mean(treetune.load(result["job"]).predict(folder / "plain") == "plain") > 0.5
