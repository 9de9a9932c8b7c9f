"""The installed Ray still has what `ray_internals` relies on, and no other module relies on any of it."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import ray
from ray._private import ray_constants, services, utils, worker
from ray._private.node import Node
from ray._private.workers import setup_worker
from support import RAY_OFF

from treetune.workers import ray_internals

ROOT = Path(__file__).parents[2]
RAY_FOLDER = Path(ray.__file__).parent


def fix_node_address():
    ray_internals.fix_node_address("127.0.0.1")


def replace_worker_script():
    return ray_internals.replace_worker_script(Path("/our/script.py"))


# The function of ours, the name that it replaces, and the code of Ray's that looks the name up when it runs.
REPLACEMENTS = [
    (fix_node_address, services, "node_ip_address_from_perspective", services.get_node_ip_address),
    (fix_node_address, ray_constants, "ENABLE_RAY_CLUSTER", services.get_node_ip_address),
    (ray_internals.skip_client_server, Node, "start_ray_client_server", Node.start_head_processes),
    (ray_internals.skip_cluster_daemons, utils, "get_dashboard_dependency_error", services.start_raylet),
    (ray_internals.skip_cluster_daemons, Node, "start_api_server", Node.start_head_processes),
    (ray_internals.skip_cluster_daemons, Node, "start_monitor", Node.start_head_processes),
    (ray_internals.skip_cluster_daemons, Node, "start_log_monitor", Node.start_ray_processes),
    (replace_worker_script, ray_constants, "SETUP_WORKER_FILENAME", Node.__init__),
]
each_replacement = pytest.mark.parametrize(
    ("replace", "owner", "name", "user"), REPLACEMENTS, ids=[name for _, _, name, _ in REPLACEMENTS]
)


@pytest.fixture
def restored(monkeypatch):
    """Puts Ray's names back after the test."""
    for _, owner, name, _ in REPLACEMENTS:
        monkeypatch.setattr(owner, name, getattr(owner, name))


@each_replacement
def test_ray_still_looks_up_each_name_that_is_replaced(replace, owner, name, user, restored, monkeypatch):
    assert name in inspect.unwrap(user).__code__.co_names
    untouched = "Ray's own"
    monkeypatch.setattr(owner, name, untouched)
    replace()
    assert getattr(owner, name) is not untouched


@each_replacement
def test_a_name_that_ray_has_dropped_is_an_error_at_run_time(replace, owner, name, user, restored, monkeypatch):
    monkeypatch.delattr(owner, name)
    with pytest.raises((RuntimeError, AttributeError), match=name):
        replace()
    assert not hasattr(owner, name)


def test_every_replacement_is_in_the_table():
    replaced = re.findall(r'_replace\(\w+, "(\w+)"', inspect.getsource(ray_internals))
    assert sorted(replaced) == sorted(name for _, _, name, _ in REPLACEMENTS)


def test_clusters_stay_off_if_the_search_for_an_address_cannot_be_replaced(restored, monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
    monkeypatch.delattr(services, "node_ip_address_from_perspective")
    with pytest.raises(RuntimeError, match="Install the version of Ray that treetune requires"):
        fix_node_address()
    assert not ray_constants.ENABLE_RAY_CLUSTER


def test_the_search_for_an_address_is_called_as_its_replacement_expects():
    assert "return node_ip_address_from_perspective(address)" in inspect.getsource(services.get_node_ip_address)


def test_rays_worker_script_takes_the_options_that_the_fork_client_does(restored):
    assert replace_worker_script() == Path(setup_worker.__file__)
    assert vars(setup_worker.parser.parse_args([])).keys() == {"serialized_runtime_env_context", "language"}


def test_ray_init_takes_a_folder():
    assert 'kwargs.pop("_temp_dir"' in inspect.getsource(ray.init)


def test_rays_command_line_runs_and_asks_whether_clusters_are_on():
    command = [sys.executable, "-P", "-m", "treetune.search.cluster.node", "--version"]
    assert ray.__version__ in subprocess.check_output(command, text=True)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in (RAY_FOLDER / "scripts/scripts.py").read_text()


def test_a_worker_remembers_the_gpus_of_its_node(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "15,13")
    context = ray.runtime_context.RuntimeContext(worker.Worker())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "13")
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    assert ray_internals.visible_gpus_of_node() == ["15", "13"]


def test_the_raylet_still_has_the_undocumented_settings():
    raylet = Path(services.RAYLET_EXECUTABLE).read_bytes()
    unknown = [name for name in ray_internals.EMBEDDED_SETTINGS if name.removeprefix("RAY_").encode() not in raylet]
    assert not unknown


def test_ray_still_reads_the_switches_that_keep_it_on_this_machine():
    folders = [
        "_common/usage",
        "data/_internal/usage",
        "dashboard/modules/metrics",
        "dashboard/modules/usage_stats",
    ]
    files = [Path(ray_constants.__file__)]
    for folder in folders:
        files += (RAY_FOLDER / folder).rglob("*.py")
    source = "".join(file.read_text() for file in files)
    assert [name for name in RAY_OFF if f'"{name}"' not in source] == []
    usage_reporter = RAY_FOLDER / "dashboard/modules/usage_stats/usage_stats_head.py"
    assert "~/ray_bootstrap_config.yaml" in usage_reporter.read_text()


@pytest.mark.parametrize("module", ["workers.ray_internals", "search.local.embedded_ray", "search.cluster.node"])
def test_importing_it_leaves_ray_alone_until_the_environment_is_set(module):
    code = f"import sys, treetune.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"ray", "torch", "numpy", "pydantic", "redis", "requests"} & set(loaded)


PUBLIC_MODULES = {
    "ray.data",
    "ray",
    "ray.exceptions",
}
PRIVATE_NAME = re.compile(
    r"\bray(\.\w+)*\._(?!_)"  # a module or attribute of Ray's with an underscore
    r"|\bray\.scripts\b"
    r"|\b(original_visible_accelerator_ids|_temp_dir)\b"
    r"|\bRAY_[a-z]"  # the raylet's own settings
)


def private_uses(source):
    """What `source` takes from Ray beyond its public modules."""
    uses = [match[0] for match in PRIVATE_NAME.finditer(source)]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            uses += [alias.name for alias in node.names if is_private_module(alias.name)]
        elif isinstance(node, ast.ImportFrom) and is_private_module(node.module):
            uses.append(node.module)
        elif isinstance(node, ast.ImportFrom) and node.module in PUBLIC_MODULES:
            uses += [alias.name for alias in node.names if alias.name.startswith("_") or alias.name == "scripts"]
    return uses


def is_private_module(name):
    return name.partition(".")[0] == "ray" and name not in PUBLIC_MODULES


@pytest.mark.parametrize(
    "source",
    [
        "from ray import _private",
        "from ray.tune.execution import tune_controller",
        "import ray.dashboard",
        "import_module('ray.air._internal.usage')",
        "ray.init(_temp_dir=folder)",
    ],
)
def test_the_scan_finds_a_private_name(source):
    assert private_uses(source)


def test_no_other_module_uses_rays_private_names():
    found = {}
    for folder in ("app", "benchmarks", "inputs", "models", "reports", "search", "workers"):
        for path in (ROOT / folder).rglob("*.py"):
            uses = private_uses(path.read_text())
            if uses:
                found[str(path.relative_to(ROOT))] = uses
    assert found.pop("workers/ray_internals.py")
    assert not found
