"""ProtoTree on birds20. See docs/benchmarks.md."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from direct import frozen_features, held_out_test, on_each_core, train
from harness import print_header, print_row
from sklearn.linear_model import LogisticRegression
from swept import sweep

from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.inputs.preparing.prepared import PreparedData
from treetune.models.metrics import accuracy
from treetune.models.predictor import FeatureCache, Predictor
from treetune.models.settings.backbone import DEFAULT_PRETRAINED, FrozenBackbone
from treetune.models.vision.pretrained import FeatureExtractor

BEST_BACKBONE = "resnet50.a1_in1k"
STAGES = ("trained", "pruned", "projected")
PAPER_MODELS: dict[str, dict[str, Any]] = {
    "The preset": {},
    "No hidden layer": {"hidden": 0},
    "256 channels": {"width": 256},
    "No augmented copies": {"crops": 0, "mirror": False},
}


def paper_run(data: Path, job: tuple[str, dict[str, Any]]) -> list[object]:
    name, pins = job
    prepared = prepare_images(data / "birds20", n_folds=1)
    model, result = train(prepared, "prototree", {"preset": "paper"} | pins)
    test, cache = held_out_test(prepared), FeatureCache()
    soft, greedy = (f"{accuracy(test.y, model.predict_encoded(test.x, way, cache)):.1%}" for way in (None, "greedy"))
    stages = [f"{result.metrics[f'{stage}_val_accuracy']:.1%}" for stage in STAGES]
    return [name, soft, greedy, int(result.metrics["prototypes"]), *stages]


def paper(data: Path) -> None:
    print_header("Model", "Test accuracy", "Greedy", "Prototypes", *(f"Val, {stage}" for stage in STAGES))
    for row in on_each_core(partial(paper_run, data), PAPER_MODELS.items()):
        print_row(row)


def linear_probe(prepared: PreparedData, backbone: FrozenBackbone, cache: FeatureCache) -> float:
    """On pooled features, its penalty chosen on the validation photos."""
    features, test = frozen_features(prepared.dataset, backbone), held_out_test(prepared)
    if backbone not in cache:
        cache[backbone] = FeatureExtractor(backbone, features.weights.tobytes()).extract(test.x)
    x, test_x = (np.sqrt(maps.mean(axis=(1, 2), dtype=np.float32)) for maps in (features.x, cache[backbone]))
    dataset = prepared.dataset
    y, held = np.resize(dataset.examples.y, len(x)), dataset.validation_rows(0)
    fit = np.resize(dataset.folds != 0, len(x))
    models = [LogisticRegression(C=c, max_iter=500).fit(x[fit], y[fit]) for c in (0.1, 1, 10)]
    return float(max(models, key=lambda model: model.score(x[held], y[held])).score(test_x, test.y))


def variants(data: Path) -> None:
    prepared, cache = prepare_images(data / "birds20", n_folds=1), FeatureCache()
    test = held_out_test(prepared)
    print_header("Model", "Test accuracy", "Prototypes", "Greedy fidelity", *(f"Val, {stage}" for stage in STAGES))

    def show(name: str, model: Predictor, metrics: dict[str, float]) -> np.ndarray:
        soft, greedy = (model.predict_encoded(test.x, way, cache) for way in (None, "greedy"))
        stages = [f"{metrics[f'{stage}_val_accuracy']:.1%}" for stage in STAGES]
        fidelity = f"{accuracy(soft.argmax(axis=1), greedy):.1%}"
        print_row([name, f"{accuracy(test.y, soft):.1%}", int(metrics["prototypes"]), fidelity, *stages])
        return soft

    def show_variant(name: str, pins: dict[str, Any]) -> None:
        model, result = train(prepared, "prototree", pins)
        show(name, model, result.metrics)

    def show_sweep(name: str, parameter: str, values: tuple[int, ...]) -> list[np.ndarray]:
        by_value = sweep(data / "birds20", f"prototree.{parameter}", values, {"backbone": DEFAULT_PRETRAINED})
        return [show(name.format(value), swept.models[0], swept.entry["metrics"]) for value, swept in by_value.items()]

    def show_probe(name: str, mirror: bool = True) -> None:
        probe = linear_probe(prepared, FrozenBackbone(name, "", 224, 0, mirror), cache)
        print_row([f"Linear probe, {name}{'' if mirror else ', not mirrored'}", f"{probe:.1%}", *[""] * 5])

    show_probe(DEFAULT_PRETRAINED)
    heights = show_sweep("Height {}", "depth", (4, 5, 6, 8))
    print_row(["Ensemble of heights 5, 6 and 8", f"{accuracy(test.y, np.mean(heights[1:], axis=0)):.1%}", *[""] * 5])
    show_variant("Projected at the end, not anchored", {"anchor_at": 1.0})
    show_sweep("Patches of {0} x {0} cells, not 5 x 5", "smoothing", (3, 7))
    show_probe(BEST_BACKBONE, mirror=False)  # its features take most of this benchmark's time
    show_variant(f"{BEST_BACKBONE}, not mirrored", {"backbone": BEST_BACKBONE, "mirror": False})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["paper", "variants"])
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    (paper if options.part == "paper" else variants)(options.data)
