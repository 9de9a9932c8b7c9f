"""Default searches on photos and on small images, and the readable tree's boxes. See docs/benchmarks.md."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from direct import held_out_test
from harness import print_header, print_row, scratch_home, search
from PIL import Image
from sklearn.datasets import load_sample_images

import treetune
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.models.explanation import Box
from treetune.models.loading import LoadedModel
from treetune.models.metrics import accuracy
from treetune.models.predictor import FeatureCache, Predictor
from treetune.reports.explanation_page import as_html

MASKED_PHOTOS = 100
DRAWN_PATHS = 10
MANY_PHOTOS = 5_000


def print_picks(result: dict[str, Any]) -> None:
    print_header("Pick", "Family", "Test accuracy", "Validation accuracy", "Trials")
    for name, pick in result["picks"].items():
        accuracies = (f"{pick[kind]:.2%}" for kind in ("test_accuracy", "val_accuracy"))
        print_row([name, pick["family"], *accuracies, len(pick["trials"])])
    print(f"\nFamilies: {result['families']}\nTrials: {result['trials']}. Warnings: {result['warnings']}")
    print(f"Seconds: {result['wall_seconds']:.0f}, {result['stolen']} stolen.\n", flush=True)


def birds(data: Path, pages: Path | None) -> None:
    with scratch_home():
        result = search(data / "birds20", "--budget=8m")
        print_picks(result)
        photo = sorted((data / "birds20/test").glob("*/*"))[0]
        for pick in ("readable", "best"):
            seconds = [explaining_seconds(f"{result['job']}:{pick}", photo) for _ in range(3)]
            print(f"explain {pick}: {statistics.median(seconds):.1f} s")
        model = treetune.load(f"{result['job']}:readable")
    test = held_out_test(prepare_images(data / "birds20"))
    layout = model.members[0].tree.layout
    print(f"{len(layout.parts)} prototypes of {layout.side} of {layout.map_shape[1]} cells a side.")
    print(f"Backbone: {model.members[0].backbone}")
    print_flags(model, test.x, test.y, data)
    order = np.random.default_rng(0).permutation(len(test.y))
    print_masking(model, test.x[order[:MASKED_PHOTOS]])
    if pages:
        model.save(pages / "model")
        (pages / "key.html").write_text(as_html(model.explain()), encoding="utf-8")
        for place in order[:DRAWN_PATHS]:
            page = as_html(model.explain(test.x[place]))
            (pages / f"{model.classes[test.y[place]]}-{place}.html").write_text(page, encoding="utf-8")


def explaining_seconds(model: str, photo: Path) -> float:
    """Time the whole command, which also draws its page."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "treetune", "explain", model, str(photo), f"--out={folder}/page.html"]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def print_flags(model: Predictor, x: np.ndarray, y: np.ndarray, data: Path) -> None:
    loaded, cache = LoadedModel(model.saved), FeatureCache()
    soft, greedy = (loaded.predict(x, way, cache) for way in (None, "greedy"))
    print(f"Greedy path: {accuracy(y, greedy):.1%} accurate, and agrees for {accuracy(soft.argmax(1), greedy):.1%}.")
    plain = [np.full((64, 64, 3), colour, np.uint8) for colour in ((0, 160, 0), 255, 0, (90, 140, 220))]
    noise = np.random.default_rng(0).integers(256, size=(227, 227, 3), dtype=np.uint8)
    cifar = np.load(data / "cifar10_15k.npz")
    no_birds = cifar["x_test"][cifar["y_test"].ravel() != 2][:43]
    others = [*plain, noise, *load_sample_images().images, *no_birds]
    n_flagged = (model.predict_frame(others)["unfamiliar"] != "").sum()
    print(f"Flagged: {loaded.matches_nothing(x, cache).sum()} of {len(x)} birds, {n_flagged} of {len(others)} others.")


@torch.no_grad()
def print_masking(model: Predictor, photos: np.ndarray) -> None:
    """Grey out pixels, which had no part in choosing a box.

    The prototype is the best matched one on a photo's path. The other box is on the object too: it is the match of the
    next best prototype of the whole tree that lies clear of the first.
    """
    member = model.members[0]
    tree, lens = member.tree, LoadedModel(model.saved).lens(member)
    rows = []
    for photo in photos:
        [similarities], [cells] = tree.matches(lens(torch.tensor(photo[None])))
        on_path = [part for step in model.explain(photo).steps for part in step.figures["prototypes"]]
        best = max(part["similarity"] for part in on_path)
        number = int((similarities - best).abs().argmin())
        boxes = [tree.layout.box(int(cells[each]), photo.shape) for each in similarities.argsort(descending=True)]
        box = tree.layout.box(int(cells[number]), photo.shape)
        other = next(each for each in boxes if not overlap(each, box))
        versions = [greyed(photo, where, keep) for keep in (False, True) for where in (box, other)]
        rows.append([best, *tree.matches(lens(torch.tensor(np.stack(versions))))[0][:, number].tolist()])
    whole, *changed = np.array(rows).T
    print_header("The photo", "The matched box", "Another on the bird", "The matched box matters more")
    print_row(["Whole", f"{whole.mean():.2f}", "", ""])
    ways = {"With the box greyed": np.less, "Only the box": np.greater}
    for (name, matters_more), own, other in zip(ways.items(), changed[::2], changed[1::2], strict=True):
        print_row([name, f"{own.mean():.2f}", f"{other.mean():.2f}", f"{matters_more(own, other).mean():.0%}"])


def overlap(first: Box, second: Box) -> bool:
    return all(first[axis] < second[axis + 2] and second[axis] < first[axis + 2] for axis in (0, 1))


def greyed(photo: np.ndarray, box: Box, keeps_box: bool) -> np.ndarray:
    inside = np.zeros((*photo.shape[:2], 1), dtype=bool)
    inside[box[0] : box[2], box[1] : box[3]] = True
    return np.where(inside == keeps_box, photo, np.uint8(128))


def hurried(data: Path) -> None:
    """Search on many photos in little time. They are crops of the training photos, so only the test figure is fair."""
    rng = np.random.default_rng(0)
    originals = sorted((data / "birds20/train").glob("*/*"))
    with scratch_home() as home:
        shutil.copytree(data / "birds20/test", home / "photos/test")
        for number in range(MANY_PHOTOS):
            original = originals[number % len(originals)]
            path = home / "photos/train" / original.parent.name / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            left, top = rng.integers(24, size=2)
            Image.open(original).resize((227, 227), box=(left, top, left + 203, top + 203)).save(path)
        print_picks(search(home / "photos", "--budget=40s"))


def cifar(data: Path) -> None:
    with scratch_home():
        print_picks(search(data / "cifar10_15k.npz", "--budget=10m"))


def mnist(data: Path) -> None:
    with scratch_home():
        print_picks(search(data / "mnist.npz", "--budget=5m"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (birds, hurried, cifar, mnist)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pages", type=Path, help="a folder for the readable tree of birds, its key and ten paths")
    options = parser.parse_args()
    parts[options.part](options.data, *([options.pages] if options.part == "birds" else []))
