"""Folders of images as they are downloaded, and tables of their files."""

import pandas as pd
import pytest
from support import STRIPES, run_trial, saved_model, write_image_folder

from treetune import evaluate
from treetune.inputs.errors import InputError
from treetune.models.predictor import Predictor
from treetune.search.coordination.reading import prepare_data
from treetune.search.job.spec import make_spec


def prepare(data, test=None, **settings):
    return prepare_data(make_spec(settings), {"data": data, **({"test": test} if test else {})})


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("Training", "Testing", []),
        ("training_set/training_set", "test_set/test_set", []),
        ("archive/data/seg_train/seg_train", "archive/data/seg_test", ["archive/data/seg_pred"]),
        ("TrainData", "test1", ["val", "eval"]),
        ("train", None, ["valid"]),
        ("pets/images", None, []),
    ],
)
def test_splits_under_their_usual_names_and_extra_levels_are_no_classes(train, test, others, tmp_path):
    write_image_folder(tmp_path / train, n_rows=30)
    for folder in filter(None, [test, *others]):
        write_image_folder(tmp_path / folder, n_rows=6, seed=1)
    data = prepare(tmp_path)
    assert (set(data.schema.target.labels), data.dataset.problem.n_rows) == (set(STRIPES), 30)
    assert (data.test and len(data.test.y)) == (6 if test else None)
    assert all(other.rpartition("/")[2] in " ".join(data.warnings) for other in others)


def test_test_images_without_labels_are_left_alone(tmp_path):
    write_image_folder(tmp_path / "train", n_rows=30)
    (write_image_folder(tmp_path / ".spare", n_rows=6) / "plain").rename(tmp_path / "test1")
    data = prepare(tmp_path)
    assert data.test is None
    assert "test1" in data.warnings[0]


def test_splits_may_lie_inside_the_classes_and_a_class_may_be_called_train(tmp_path):
    for split, n_rows in {"train": 30, "test": 6}.items():
        for folder in list(write_image_folder(tmp_path / split, n_rows).iterdir()):
            (tmp_path / "all" / folder.name).mkdir(parents=True, exist_ok=True)
            folder.rename(tmp_path / "all" / folder.name / split)
    data = prepare(tmp_path / "all")
    assert (data.dataset.problem.n_rows, len(data.test.y)) == (30, 6)
    (write_image_folder(tmp_path / "vehicles", 30) / "plain").rename(tmp_path / "vehicles" / "train")
    assert "train" in prepare(tmp_path / "vehicles").schema.target.labels


@pytest.fixture
def listed(tmp_path):
    files = sorted(write_image_folder(tmp_path / "img", n_rows=60).rglob("*.png"))
    paths = [file.relative_to(tmp_path).as_posix() for file in files]
    return pd.DataFrame({"file": paths, "label": [file.parent.name for file in files]})


@pytest.mark.parametrize(
    "spell", [str, lambda path: path.replace("/", "\\"), lambda path: path[-7:], lambda path: path[4:]]
)
def test_a_table_of_files_and_labels_trains_on_the_images(spell, listed, tmp_path):
    listed.assign(file=listed.file.map(spell)).to_csv(tmp_path / "labels.csv", index=False)
    assert (
        prepare(tmp_path / "labels.csv", target="label").dataset.digest() == prepare(tmp_path / "img").dataset.digest()
    )


def test_a_table_gives_regression_groups_and_predictions(listed, tmp_path):
    table = listed.assign(file=listed.file.str[-7:-4], width=listed.index * 0.5, animal=listed.index // 6)
    table.to_csv(path := tmp_path / "labels.csv", index=False)
    data = prepare(path, path, target="width", image_column="file", group="animal", folds=2)
    assert (data.dataset.problem.task, len(data.test.y)) == ("regression", 60)
    assert (table.assign(fold=data.dataset.folds).groupby("animal").fold.nunique() == 1).all()

    model = Predictor(saved_model(data, run_trial(data, "treenet", {"width": 8, "epochs": 1})))
    assert len(evaluate(model, path, by="label").slices) == 3
    table.assign(file=table.file.mask(table.index == 1)).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="cannot be read"):
        answers = model.predict_frame(path)
    assert answers.prediction.isna().tolist() == (table.index == 1).tolist()


def test_files_beside_other_columns_are_pointed_out_and_lost_ones_refused(listed, tmp_path):
    listed.assign(age=listed.index % 7).to_csv(path := tmp_path / "labels.csv", index=False)
    assert "--image-column 'file'" in prepare(path, target="label").warnings[0]
    listed.assign(file=listed.file.str.replace(".png", ".jpg")).to_csv(path, index=False)
    with pytest.raises(InputError, match="Put the table beside the images' folder"):
        prepare(path, target="label")
