"""`predict` on files: the ids, the formats, and an output that is whole or absent."""

import io
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from made_up_models import Inventor, as_predictor
from support import TREETUNE, customers, prepared, treetune, user_environment

IDS = ["007", "-12", "=A1", "1e5", "9007199254740993", "", "NA", "a,b"]


@pytest.fixture
def folder(tmp_path):
    data = prepared()
    as_predictor(data, Inventor(data).card()).save(tmp_path / "card")
    rows = customers(n_rows=60_000, seed=1)
    rows.assign(id=IDS * 7500).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path


def test_ids_come_first_as_typed_in_csv_and_parquet_across_parts(folder, home):
    printed = treetune(home, "predict", "card", "rows.csv", "--keep=ID", "--keep=age", cwd=folder).stdout
    answers = pd.read_csv(io.StringIO(printed), dtype={"id": str, "age": str}, keep_default_na=False)
    assert answers.columns.tolist() == ["id", "age", "prediction", "proba_no", "proba_yes"]
    assert answers.id.tolist() == IDS * 7500
    treetune(home, "predict", "card", "rows.csv", "--keep=id", "--keep=age", "--out=out.parquet", cwd=folder)
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "out.parquet"), answers)


def test_a_fault_in_the_last_part_leaves_the_earlier_output_as_it_was(folder, home):
    (folder / "out.csv").write_text("last month's")
    with (folder / "rows.csv").open("a") as file:
        file.write("forty,1,plus,city 1,no,x\n")
    done = treetune(home, "predict", "card", "rows.csv", "--out=out.csv", cwd=folder, expect=2)
    assert "'forty' (line 60002)" in done.stderr
    assert (folder / "out.csv").read_text() == "last month's"
    assert not list(folder.glob(".out*"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--keep=di", "Did you mean 'id'"), ("--interval=0.9", "is for a regression"), ("--reasons=-1", "a count")],
)
def test_what_the_model_cannot_give_is_refused_before_any_output(folder, home, flag, message):
    done = treetune(home, "predict", "card", "rows.csv", flag, cwd=folder, expect=2)
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_an_output_that_cannot_be_written_is_one_message(n_rows, folder, home):
    customers(n_rows=400).sample(n_rows, replace=True, random_state=0).to_csv(folder / "few.csv", index=False)
    with Path("/dev/full").open("w") as full:
        command = [TREETUNE, "predict", "card", "few.csv"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, cwd=folder, env=user_environment(home))
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        1,
        b"Error: The output cannot be written: No space left on device.",
    )


def test_predictions_are_utf8_whatever_the_locale(folder, home):
    customers(n_rows=3).assign(id="é日").to_csv(folder / "few.csv", index=False)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = treetune(home, "predict", "card", "few.csv", "--keep=id", cwd=folder, **ascii_only).stdout
    assert printed.count("é日,") == 3


def test_an_unknown_inference_is_refused_beside_heads_too(folder, home):
    done = treetune(home, "predict", "card", "rows.csv", "--heads", "--inference=nonsense", cwd=folder, expect=2)
    assert ("nonsense" in done.stderr, done.stdout) == (True, "")
