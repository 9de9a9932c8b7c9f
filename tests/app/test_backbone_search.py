import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import tiny_backbone, treetune, write_image_folder

from treetune import load


@pytest.mark.slow
def test_trials_share_one_frozen_backbone_and_the_pick_explains_itself_without_it(tmp_path, home):
    write_image_folder(tmp_path / "data/train", 60)
    test = write_image_folder(tmp_path / "data/test", 15, seed=1)
    pins = tiny_backbone(tmp_path) | {"epochs": 8}
    flags = [f"--set={family}.{name}={value}" for family in ("prototree", "treenet") for name, value in pins.items()]
    options = ["--families=prototree,treenet", "--trials=2", "--name=job", "--json"]
    result = json.loads(treetune(home, "search", tmp_path / "data", *flags, *options).stdout)
    assert result["trials"] == {"complete": 2, "pruned": 0, "failed": 0}
    assert len(list((home / "jobs/job").glob("backbone-*"))) == 1
    assert not list((home / "jobs/job/trials").rglob("backbone-*"))

    (tmp_path / "tiny.safetensors").unlink()
    frame = load("job").predict_frame(test)
    right = [f"/{label}/" in file for file, label in zip(frame.file, frame.prediction, strict=True)]
    assert sum(right) / 15 == pytest.approx(result["picks"]["best"]["test_accuracy"])
    trial = result["families"]["prototree"]["best_trial"]
    done = treetune(home, "explain", f"job:{trial}", test / "down/002.png", "--out", tmp_path / "page.html")
    assert "1. Prototype 0 is" in done.stdout
    assert re.search("its best match here|the closest here: no match", (tmp_path / "page.html").read_text())


@pytest.mark.slow
def test_a_readable_tree_is_refitted_flags_what_it_never_saw_and_leaves_its_features_to_the_next_job(tmp_path, home):
    write_image_folder(tmp_path / "data/train", 90)
    test = write_image_folder(tmp_path / "data/test", 15, seed=1)
    flags = [f"--set=prototree.{name}={value}" for name, value in tiny_backbone(tmp_path).items()]
    arguments = ["search", tmp_path / "data", *flags, "--readable", "--trials=1", "--json"]
    result = json.loads(treetune(home, *arguments, "--name=job").stdout)
    pick = result["picks"]["readable"]
    assert (result["data"]["folds"], pick["refitted"]) == (5, True)
    assert pick["test_accuracy"] > 0.8
    assert pick["params"] > 100_000  # with its backbone
    assert re.search(r"Like \w+, in \d+\.png", treetune(home, "explain", "job:readable").stdout)

    Image.new("RGB", (16, 16), "green").save(test / "green.png")
    done = treetune(home, "predict", "job:readable", test)
    frame = pd.read_csv(io.StringIO(done.stdout)).dropna(subset="unfamiliar")
    assert list(zip(frame.file, frame.unfamiliar, strict=True)) == [(str(test / "green.png"), "matches nothing")]
    assert "knows nothing like 1 image" in done.stderr
    assert "knows nothing like" in load("job:readable").explain(test / "green.png").notes[0]

    (test / "green.png").unlink()
    files = list((home / "features").rglob("*.npy"))
    assert len(files) == 2 * 90 + 15
    for file in files:  # the next job can be this bad only by reading them
        np.save(file, np.zeros_like(np.load(file)))
    assert json.loads(treetune(home, *arguments).stdout)["picks"]["readable"]["val_accuracy"] < 0.5
