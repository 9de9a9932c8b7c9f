import base64
import io

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import STRIPES, stripes, treetune

from treetune import InputError, load


@pytest.fixture
def model(image_search, monkeypatch):
    monkeypatch.setenv("TREETUNE_HOME", str(image_search.home))
    return load("stripes")


def test_the_search_scores_the_test_folder_and_names_what_it_skipped(image_search):
    assert image_search.result["picks"]["best"]["test_accuracy"] > 0.9
    assert image_search.result["data"]["image_shape"] == [3, 16, 16]
    assert "broken.jpg" in image_search.stderr


def test_predict_marks_an_unreadable_image_and_does_the_rest(image_search):
    done = treetune(image_search.home, "predict", "stripes", image_search.folder / "test")
    frame = pd.read_csv(io.StringIO(done.stdout))
    assert frame.columns.tolist() == ["file", "prediction", "proba_across", "proba_down", "proba_plain", "error"]
    assert len(frame) == 31
    assert frame.file[frame.prediction.isna()].str.endswith("broken.jpg").tolist() == [True]
    assert done.stderr.startswith("Warning: Images that cannot be read")


def test_files_arrays_and_archives_get_the_same_answers(model, image_search, tmp_path):
    x, y = stripes(3, seed=1)
    files = [image_search.folder / "test" / STRIPES[label] / f"{number:03}.png" for number, label in enumerate(y)]
    np.savez(tmp_path / "set.npz", x_test=x)
    expected = model.predict_proba(files)
    for same in (
        x,
        x / 255,
        list(x),
        [*map(Image.fromarray, x)],
        [f.read_bytes() for f in files],
        tmp_path / "set.npz",
    ):
        np.testing.assert_array_equal(model.predict_proba(same), expected)
    for one in (str(files[0]), x[0], x[0].transpose(2, 0, 1)):
        np.testing.assert_allclose(model.predict_proba(one), expected[:1], atol=1e-6)
    assert model.predict(x, inference="single_path").tolist() == list(STRIPES)
    with pytest.raises(InputError, match="takes images"):
        model.predict(pd.DataFrame({"a": [1]}))


def test_the_mlflow_model_takes_encoded_images_and_never_a_path(model, image_search, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", image_search.result["tracking_uri"])
    logged = mlflow.pyfunc.load_model(image_search.result["picks"]["best"]["model_uri"])
    file = image_search.folder / "test/plain/000.png"
    cells = [file.read_bytes(), base64.b64encode(file.read_bytes()).decode(), str(file)]
    with pytest.warns(UserWarning, match="cannot be read"):
        answers = logged.predict(pd.DataFrame({"image": cells}))
    assert answers.proba_plain[:2].tolist() == pytest.approx([model.predict_proba(file)[0, 2]] * 2, abs=1e-6)
    assert answers.error.astype(bool).tolist() == [False, False, True]
