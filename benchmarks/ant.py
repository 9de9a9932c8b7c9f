"""ANT on MNIST, SARCOS and CIFAR-10, and the speed of its growth. See docs/benchmarks.md."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from direct import held_out_test, on_each_core, subset, train
from harness import print_header, print_row, scratch_home, search, table_suite
from swept import Swept, sweep

import treetune
from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import accuracy, mse
from treetune.search.results.comparing.baselines import fit_baseline
from treetune.search.tracking.client import open_client

SARCOS_SEEDS = 3
SARCOS_TRAINING = {"preset": "sarcos", "growth_epochs": 30, "epochs": 150, "batch_size": 128, "learning_rate": 0.003}
CIFAR_SECONDS = 150
CIFAR_SEEDS = 3
CIFAR_CLASSES = ("plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR_MODELS: dict[str, dict[str, Any]] = {"ANT": {}, "Fixed CNN": {"root_depth": 4, "max_levels": 0}}
SPLITTING = {
    "split_by_classes": False,
    "root_depth": 1,
    "widening": 1,
    "optimizer": "adamw",
    "learning_rate": 0.004,
    "batch_size": 64,
    "growth_epochs": 13,
    "epochs": 30,
    "router": "conv_mlp",
    "solver": "linear",
    "width": 16,
    "kernel": 5,
    "min_gain": -1,
    "max_levels": 3,
}
ROUTED_MODELS: dict[str, dict[str, Any]] = {
    "Narrow ANT": {**SPLITTING, "transformer": "conv"},
    "No transformers": {**SPLITTING, "transformer": "none", "max_levels": 2},
}


def ant_search(archive: Path, pins: dict[str, Any], *arguments: object) -> dict[str, Any]:
    """One trial's result, with its MLflow `metrics` and its `growth` steps."""
    flags = [f"--set=ant.{name}={value}" for name, value in pins.items()]
    result = search(archive, "--families=ant", "--trials=1", *flags, *arguments)
    client = open_client()
    experiment = client.get_run(result["run_id"]).info.experiment_id
    run = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{result['run_id']}'")[0]
    growth = json.loads(Path(run.info.artifact_uri.removeprefix("file://"), "growth.json").read_text())
    return {**result, "metrics": run.data.metrics, "growth": growth}


def parallel_steps(growth: list[dict[str, Any]]) -> str:
    workers = [{c["worker"] for c in step["candidates"]} for step in growth if len(step["candidates"]) > 1]
    return f"{sum(len(used) > 1 for used in workers)} of {len(workers)}"


def mnist(data: Path) -> None:
    with scratch_home():
        result = ant_search(data / "mnist.npz", {"preset": "mnist-a"}, "--budget=15m", "--max-params=101000")
        answers = treetune.load(result["job"]).predict(data / "mnist.npz", inference="single_path")
    pick, metrics = result["picks"]["best"], result["metrics"]
    print_header("Inference", "Test error", "Parameters")
    print_row(["Multi-path", f"{1 - pick['test_accuracy']:.2%}", pick["params"]])
    single_path_error = (answers != np.load(data / "mnist.npz")["y_test"]).mean()
    print_row(["Single-path", f"{single_path_error:.2%}", round(metrics["single_path_params"])])
    print(f"\nDecisions: {', '.join(step['decision'] for step in result['growth'])}. Leaves: {pick['leaves']}.")
    print(f"Steps on both workers: {parallel_steps(result['growth'])}.")
    print(f"Seconds: {result['wall_seconds']:.0f}, {result['stolen']} stolen.")


def sarcos_figures(swept: Swept, test: Examples) -> list[object]:
    multi, single = (
        np.array([mse(test.y, model.predict_encoded(test.x, way)) for model in swept.models])
        for way in (None, "single_path")
    )
    spread = f"{multi.min():.2f} to {multi.max():.2f}"
    return [multi.mean(), spread, single.mean(), swept.entry["params"], f"{swept.entry['leaves']:.1f}"]


def sarcos(data: Path) -> None:
    folder, targets = data / "tables/sarcos", table_suite(data, "ant")[0]["target"]
    prepared = prepare_table(folder / "train.csv", targets, test=folder / "test.csv", n_folds=1)
    test, problem = held_out_test(prepared), prepared.dataset.problem

    def with_and_without(part: str, kind: str) -> dict[Any, Swept]:
        target = f"--target={','.join(targets)}"
        return sweep(folder / "train.csv", f"ant.{part}", (kind, "none"), SARCOS_TRAINING, target, seeds=SARCOS_SEEDS)

    print_header("Model", "Test MSE", "Range", "Single-path MSE", "Parameters", "Leaves")
    by_router = with_and_without("router", "mlp")
    print_row(["ANT", *sarcos_figures(by_router["mlp"], test)])
    print_row(["No routers", *sarcos_figures(by_router["none"], test)])
    print_row(["No transformers", *sarcos_figures(with_and_without("transformer", "tanh")["none"], test)])
    linear = mse(test.y, fit_baseline(prepared.dataset, "linear").predict(test.x))
    print_row(["Linear", linear, "", "", (len(problem.features) + 1) * problem.n_outputs, ""])


def cifar_run(data: Path, job: tuple[str, int]) -> list[object]:
    name, seed = job
    prepared = prepare_images(data / "cifar10_15k.npz")
    model, result = train(prepared, "ant", CIFAR_MODELS[name], CIFAR_SECONDS, seed)
    test = held_out_test(prepared)
    accuracies = [f"{accuracy(test.y, model.predict_encoded(test.x, way)):.1%}" for way in (None, "single_path")]
    leaves = result.artifacts["leaves.json"]
    held = [[CIFAR_CLASSES[int(label)] for label, share in leaf["classes"].items() if share > 0.05] for leaf in leaves]
    return [name, seed, *accuracies, result.fold_sizes[0][0], "; ".join(map(", ".join, held))]


def cifar(data: Path) -> None:
    print_header("Model", "Seed", "Test accuracy", "Single-path", "Parameters", "Each leaf's classes")
    jobs = [(name, seed) for seed in range(CIFAR_SEEDS) for name in CIFAR_MODELS]
    for row in on_each_core(partial(cifar_run, data), jobs):
        print_row(row)


def routed_run(data: Path, name: str) -> list[object]:
    prepared = subset(prepare_images(data / "cifar10_15k.npz"), 2_500)
    model, result = train(prepared, "ant", ROUTED_MODELS[name])
    test, metrics = held_out_test(prepared), result.metrics
    depth = max(leaf["transformers"] for leaf in result.artifacts["leaves.json"])
    errors = f"{1 - metrics['grown_val_accuracy']:.1%} to {1 - metrics['refined_val_accuracy']:.1%}"
    decidedness = f"{metrics['grown_decidedness']:.2f} to {metrics['refined_decidedness']:.2f}"
    return [
        name,
        f"{accuracy(test.y, model.predict_encoded(test.x)):.1%}",
        *result.fold_sizes[0],
        depth,
        errors,
        decidedness,
    ]


def routers(data: Path) -> None:
    print_header("Model", "Test accuracy", "Parameters", "Leaves", "Depth", "Refinement: val error", "Decidedness")
    for row in on_each_core(partial(routed_run, data), ROUTED_MODELS):
        print_row(row)


def growth(data: Path) -> None:
    pins = {"preset": "mnist-a", "growth_epochs": 3, "growth_rows": 10_000, "epochs": 1}
    print_header("Workers", "Frozen outputs", "Growth seconds", "Speed", "Steps on both", "Same weights", "Stolen")
    first: tuple[float, bytes] | None = None
    with scratch_home() as home:
        images = np.load(data / "mnist.npz")
        np.savez(home / "part.npz", x_train=images["x_train"][:12_000], y_train=images["y_train"][:12_000])
        for workers, cached in [(1, True), (2, True), (1, False)]:
            result = ant_search(home / "part.npz", pins if cached else {**pins, "cache_mb": 0}, f"--workers={workers}")
            seconds = result["metrics"]["growth_seconds"]
            weights = (home / "jobs" / result["job"] / "picks/single/member-0.safetensors").read_bytes()
            first = first or (seconds, weights)
            row = [workers, "cached" if cached else "recomputed", f"{seconds:.1f}", f"{first[0] / seconds:.2f}"]
            print_row(
                [*row, parallel_steps(result["growth"]), "yes" if weights == first[1] else "no", result["stolen"]]
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mnist, sarcos, cifar, routers, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    parts[options.part](options.data)
