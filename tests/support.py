"""Seeded tables, and ways to run the product, that many tests share."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.torch
import torch
from PIL import Image

from treetune.inputs.dataset import Features
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS
from treetune.models.registry import FAMILIES, family_of
from treetune.models.saved import SavedModel
from treetune.models.vision.pretrained import FeatureExtractor, fetch_weights
from treetune.models.vision.views import as_seen
from treetune.search.system.addresses import FILE_VARIABLE, VARIABLES
from treetune.workers.messages import TrialOrder
from treetune.workers.trial import Trial

TREETUNE = str(Path(sys.executable).with_name("treetune"))
MLFLOW_OFF = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
RAY_OFF = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_DATA_USAGE_DISABLED": "1",
}
STRIPES = ("plain", "across", "down")
DERIVE_ALL = {"word_score": True, "word_flags": 30, "target_means": "all", "crosses": 2, "group_numbers": 2}
TARGETS = {"binary": ["churn"], "multiclass": ["tier"], "regression": ["spend"], "several": ["spend", "visits"]}


def customers(kind="binary", n_rows=400, seed=0):
    """Numbers, categories and gaps, with the target or targets of `kind`."""
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, n_rows), rng.lognormal(10, 0.5, n_rows).round(2)
    plan = rng.choice(["basic", "plus", "None"], n_rows)
    signal = (age - 49) / 18 + 1.5 * (plan == "plus") + np.log(income) - 10.5 + rng.normal(0, 0.2, n_rows)
    columns = {
        "age": age,
        "income": np.where(rng.random(n_rows) < 0.05, np.nan, income),
        "plan": plan,
        "city": [f"city {number}" for number in rng.integers(0, 20, n_rows)],
    }
    return pd.DataFrame(columns | _targets(kind, signal))


def reviews(kind="binary", n_rows=400, seed=0):
    """A text and a job title, whose words say more about the targets of `customers` than the other columns do."""
    rng = np.random.default_rng(seed)
    tones = rng.choice(["superb", "plain", "awful"], n_rows)
    ranks = rng.choice(["Chief", "Junior", "Acting"], n_rows)
    fillers = rng.integers(0, 40, (n_rows, 9))
    age = rng.integers(18, 80, n_rows)
    signal = 1.0 * (tones == "superb") - (tones == "awful") + 0.6 * (ranks == "Chief") + (age - 49) / 60
    signal += rng.normal(-0.2, 0.2, n_rows)
    texts = [
        f"The {' '.join(f'w{word}' for word in words[: 4 + words[-1] % 5])} was {tone}!"
        for words, tone in zip(fillers, tones, strict=True)
    ]
    columns = {
        "review": np.where(rng.random(n_rows) < 0.03, None, texts),
        "age": age,
        "title": [f"{rank} Clerk {grade}" for rank, grade in zip(ranks, rng.integers(0, 25, n_rows), strict=True)],
        "plan": rng.choice(["basic", "plus", "None"], n_rows),
    }
    return pd.DataFrame(columns | _targets(kind, signal))


def _targets(kind, signal):
    targets = {
        "churn": np.where(signal > 0, "yes", "no"),
        "tier": np.array(["007", "12", "B"])[np.digitize(signal, [-0.6, 0.6])],
        "spend": 5000 + 300 * signal,
        "visits": -signal / 100,
    }
    return {name: targets[name] for name in TARGETS[kind]}


def stripes(n_rows=120, seed=0, side=16):
    """Noisy colour images whose class, 0 to 2, is the direction of their stripes: none, across or down."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 3
    across = np.broadcast_to((np.arange(side) // 2 % 2)[:, None], (side, side))
    patterns = np.stack([np.full((side, side), 0.5), across, across.T])
    return (150 * patterns[y][..., None] + rng.integers(0, 100, (n_rows, side, side, 3))).astype(np.uint8), y


def write_image_folder(folder, n_rows=120, seed=0):
    for number, (image, label) in enumerate(zip(*stripes(n_rows, seed), strict=True)):
        path = Path(folder, STRIPES[label], f"{number:03}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def prepared(kind="binary", n_folds=1, **options):
    if kind == "images":
        with tempfile.TemporaryDirectory() as folder:
            return prepare_images(write_image_folder(folder, **options), n_folds=n_folds)
    return prepare_table(customers(kind, **options), TARGETS[kind], n_folds=n_folds)


def run_trial(data, family, params, *, metric=None, max_params=None, seconds=float("inf"), **hooks):
    found = FAMILIES[family] if FAMILIES[family].parent else family_of(family, params)
    family, config = found.name, found.configure(params)
    metric = metric or DEFAULT_METRICS[data.dataset.problem.task]
    return Trial(
        TrialOrder(0, family, config, metric, seed=0, seconds=seconds, max_params=max_params), data.dataset, **hooks
    ).run()


def saved_model(data, result):
    backbones = {key: features.weights.tobytes() for key, features in data.dataset.features.items()}
    return SavedModel(data.schema, data.dataset.problem, result.members[:1], (1.0,), backbones)


def tiny_backbone(folder):
    """Pins for timm's smallest ResNet, with seeded random weights in a local file."""
    import timm

    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", zero_init_last=False)
    safetensors.torch.save_file(network.state_dict(), path := Path(folder, "tiny.safetensors"))
    return {"backbone": "test_resnet", "backbone_file": str(path), "backbone_side": 64}


def with_features(data, backbone):
    """The data with a frozen backbone's features of every view, as a coordinator computes them."""
    if backbone is None:
        return data
    weights = fetch_weights(backbone)
    extractor = FeatureExtractor(backbone, weights)
    x = np.concatenate([extractor.extract(as_seen(data.dataset.examples.x, view)) for view in backbone.views])
    features = {backbone.key: Features(x, np.frombuffer(weights, np.uint8), 0)}
    return replace(data, dataset=replace(data.dataset, features=features))


def user_environment(home):
    """As a user has it: treetune gets no help in keeping Ray and MLflow on this machine."""
    dropped = {*MLFLOW_OFF, *RAY_OFF, "DO_NOT_TRACK", *VARIABLES.values(), FILE_VARIABLE}
    return {key: value for key, value in os.environ.items() if key not in dropped} | {"TREETUNE_HOME": str(home)}


def start(home, *arguments, cwd=None, **environment):
    return subprocess.Popen(
        [TREETUNE, *map(str, arguments)],
        env=user_environment(home) | environment,
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background of a shell ignores Ctrl-C, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def treetune(home, *arguments, expect=0, **options):
    process = start(home, *arguments, **options)
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == expect, stderr
    without_progress = re.sub(
        r"^[A-Z]\w+ing[^\n:]*(: \d+%|(?<=csv)\.\.\.)\n", "", stderr, flags=re.MULTILINE
    )  # it goes by the clock
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, without_progress)


def wait_for(condition, seconds=300):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "gave up waiting"
        time.sleep(0.1)
    return value


def summary_of(home, job):
    path = Path(home) / "jobs" / job / "summary.json"
    return json.loads(path.read_text()) if path.exists() else None


def n_complete(home, job):
    summary = summary_of(home, job)
    return summary["trials"]["complete"] if summary else 0


def assert_only_loopback(processes):
    sockets = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += process.net_connections("inet")
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    for socket in sockets:
        for end in filter(None, (socket.laddr, socket.raddr)):
            assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback, socket


def still_alive(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if alive(process)]


def require_redis():
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("TREETUNE_TESTS_NEED_REDIS") else pytest.skip)("redis-server is not installed")


def can_make_namespaces():
    probe = [
        "unshare",
        "--net",
        "--mount",
        "--pid",
        "--uts",
        "--fork",
        "--mount-proc",
        "ip",
        "link",
        "add",
        "type",
        "veth",
    ]
    return (
        all(map(shutil.which, ("unshare", "nsenter", "ip")))
        and not subprocess.run(probe, capture_output=True).returncode
    )


def find_processes(roots, text):
    """Among `roots` and their descendants, those with `text` in their command line."""
    found = []
    for process in {member for root in still_alive(roots) for member in (root, *root.children(recursive=True))}:
        with contextlib.suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found
