import json
import re

import pytest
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
