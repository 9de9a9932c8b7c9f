"""The deployment files, checked without Docker or Kubernetes: by their schemas, and by running their commands."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from hosts import Network
from mlflow.server.security_utils import should_block_cors_request
from support import can_make_namespaces, customers, require_redis

from treetune.search.job.capacity import Demand, NodeCapacity, Pool, allocate, pools_in, reachable_nodes

ROOT = Path(__file__).parents[1]
KUBERNETES = "1.33"
LABEL_TEXT = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"


@pytest.fixture
def secrets(tmp_path):
    subprocess.run([ROOT / "deploy/make-secrets", tmp_path / "env"], check=True)
    return tmp_path / "env"


def compose_config(secrets):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            arguments = ["-f", ROOT / "deploy/compose.yaml", "--env-file", secrets, "--profile=gpu", "config"]
            return subprocess.run([*command, *arguments], capture_output=True, text=True)
    pytest.skip("Docker Compose is not installed")


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "deploy/kuberay" / name).read_text()))


def test_secrets_are_private_and_never_replaced(secrets):
    first = secrets.read_text()
    assert secrets.stat().st_mode & 0o077 == 0
    assert len({line.partition("=")[2] for line in first.splitlines()}) == 5
    assert subprocess.run([ROOT / "deploy/make-secrets", secrets], capture_output=True).returncode
    assert secrets.read_text() == first


def test_compose_has_no_default_password_and_publishes_on_loopback(secrets):
    services = yaml.safe_load(compose_config(secrets).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "make-secrets" in compose_config(os.devnull).stderr


def test_compose_builds_each_image_once_and_sizes_its_nodes(secrets):
    from ray._private.ray_constants import REQUIRE_SHM_SIZE_THRESHOLD

    with secrets.open("a") as file:
        file.write(
            "TREETUNE_HOST=192.0.2.1\nTREETUNE_HOST_NAME=lab\nTREETUNE_MLFLOW_PORT=5050\nTREETUNE_WORKER_CPUS=3\n"
        )
    services = yaml.safe_load(compose_config(secrets).stdout)["services"]
    built = [service["image"] for service in services.values() if "build" in service]
    assert sorted(built) == ["treetune-mlflow", "treetune:cpu", "treetune:cuda"]
    assert "--num-cpus=3" in services["worker"]["command"]
    assert 0.95 * int(services["worker"]["shm_size"]) > REQUIRE_SHM_SIZE_THRESHOLD
    assert services["mlflow"]["ports"][0]["published"] == "5050"
    origins = services["mlflow"]["environment"]["MLFLOW_SERVER_CORS_ALLOWED_ORIGINS"].split(",")
    sites = ("http://192.0.2.1:5050", "http://lab:5050", "http://elsewhere:5050")
    assert [should_block_cors_request(site, "POST", origins) for site in sites] == [False, False, True]


def test_the_servers_image_takes_the_mlflow_that_the_nodes_do():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f'"{next(name for name in needed if name.startswith("mlflow"))}"' in (ROOT / "mlflow/Dockerfile").read_text()


def rendered(overlay, deploy=ROOT / "deploy"):
    """Return the RayCluster of an overlay, and its other manifests."""
    if not shutil.which("kubectl"):
        pytest.skip("kubectl is not installed")
    text = subprocess.check_output(["kubectl", "kustomize", deploy / "overlays" / overlay], text=True)
    *others, ray = sorted(yaml.safe_load_all(text), key=lambda manifest: manifest["kind"] == "RayCluster")
    return ray, others


def groups_of(ray):
    return [ray["spec"]["headGroupSpec"], *ray["spec"]["workerGroupSpecs"]]


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_the_manifests_fit_kubernetes_and_each_other(overlay, secrets):
    ray, others = rendered(overlay)
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {}, **group["template"]} for group in groups_of(ray)]
    for manifest in [*others, *pods]:
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
        if manifest["kind"] in ("Pod", "StatefulSet"):
            assert manifest["spec"].get("template", manifest)["spec"]["securityContext"]["runAsNonRoot"]
    keys = set(re.findall(r'"secretKeyRef": {"key": "(\w+)", "name": "treetune"}', json.dumps([ray, others])))
    assert keys == {line.partition("=")[0] for line in secrets.read_text().splitlines()}
    assert ray["spec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_the_cluster_keeps_the_rules_that_kuberays_operator_adds_to_its_schema(overlay):
    """Those of `ValidateRayClusterSpec`. A cluster that breaks one is accepted, and then no pod starts."""
    ray, _ = rendered(overlay)
    spec = ray["spec"]
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,51}[a-z0-9])?", ray["metadata"]["name"])
    assert spec["enableInTreeAutoscaling"]
    assert spec["autoscalerOptions"]["idleTimeoutSeconds"] >= 0
    for group in groups_of(ray):
        pod = group["template"]["spec"]
        assert not group["rayStartParams"].keys() & {"labels", "redis-username", "redis-password"}
        assert not ("resources" in group and group["rayStartParams"].keys() & {"num-cpus", "num-gpus", "memory"})
        assert all(re.fullmatch(LABEL_TEXT, text) for label in group["labels"].items() for text in label)
        assert pod.get("restartPolicy", "Never") == "Never"
        variables = {variable["name"] for variable in pod["containers"][0]["env"]}
        assert not variables & {"RAY_REDIS_ADDRESS", "REDIS_USERNAME", "RAY_enable_autoscaler_v2"}
    for group in spec["workerGroupSpecs"]:
        assert 0 == group["minReplicas"] == group["replicas"] <= group["maxReplicas"]
        assert not group.get("suspend")


@pytest.mark.parametrize(("overlay", "lanes"), [("cpu", {0.0: 6}), ("gpu", {1.0: 14, 0.0: 6})])
def test_values_set_in_one_place_reach_rays_autoscaler_and_treetune_alike(overlay, lanes, tmp_path):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    deploy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    (values,) = manifests("values.yaml")
    sizes = {"cpuWorkers": "2", "cpuWorkerCores": "3", "gpuWorkers": "7", "gpuWorkerCores": "5", "gpuWorkerGpus": "2"}
    images = {name: f"own/{name}" for name in ("cpuImage", "gpuImage", "mlflowImage")}
    values["data"] |= sizes | images | {"gpuType": "H100"}
    (deploy / "kuberay/values.yaml").write_text(yaml.safe_dump(values))
    ray, others = rendered(overlay, deploy)
    assert not re.findall(r'"image": "treetune', json.dumps([ray, others]))
    assert ("H100" in json.dumps(ray)) == (overlay == "gpu")

    ray["metadata"]["namespace"] = "default"
    node_types = _derive_autoscaling_config_from_ray_cr(ray)["available_node_types"]
    head = node_types.pop("headgroup")
    by_the_autoscaler = {
        own["labels"]["treetune-pool"]: Pool(
            own["max_workers"], NodeCapacity(own["resources"]["CPU"], own["resources"].get("GPU", 0))
        )
        for own in node_types.values()
    }
    assert pools_in(head["labels"]) == by_the_autoscaler
    assert allocate(reachable_nodes([(head["resources"], head["labels"])]), [Demand(None, 1.0, False, False)]) == lanes


def start_postgres(host, environment):
    """As the official image does on its first start."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    script = f"""set -e; PATH={programs}:$PATH; echo "$POSTGRES_PASSWORD" >password
        initdb --no-sync --username=$POSTGRES_USER --pwfile=password --auth-host=scram-sha-256 --auth-local=trust db
        echo 'host all all all scram-sha-256' >>db/pg_hba.conf
        echo "create database $POSTGRES_DB" | postgres --single -D db postgres
        exec postgres -D db -h '*' -k ."""
    user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    host.start(*user, "sh", "-c", script, environment=environment)


@pytest.mark.slow
def test_the_services_run_a_job_natively_with_a_kuberay_worker_among_them(secrets):
    require_redis()
    if not can_make_namespaces():
        pytest.skip("network namespaces cannot be made here")
    services = yaml.safe_load(compose_config(secrets).stdout.replace("$$", "$"))["services"]
    with Network("postgres", "redis", "mlflow", "head", "worker", "pod") as (*containers, pod):
        postgres, redis, mlflow, head, worker = containers

        def start(host):
            host.start(*services[host.name]["command"], environment=services[host.name]["environment"])

        def wait_until_healthy(host):
            kind, *test = services[host.name]["healthcheck"]["test"]
            test = ["sh", "-c", *test] if kind == "CMD-SHELL" else test
            host.wait_until(*test, environment=services[host.name]["environment"])

        start_postgres(postgres, services["postgres"]["environment"])
        start(redis)
        wait_until_healthy(postgres)
        mlflow.run("cp", ROOT / "mlflow/serve", ROOT / "mlflow/auth.ini", ".")
        services["mlflow"]["environment"]["MLFLOW_WORKERS"] = "1"
        start(mlflow)
        start(head)
        for host in (redis, mlflow, head):
            wait_until_healthy(host)
        start(worker)
        container = manifests("ray.yaml")[0]["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]
        generated = (
            "ray start --address=head:6379 --block --num-cpus=1 --labels=treetune-pool=cpu --metrics-export-port=8080"
        )
        token = services["worker"]["environment"]
        pod.start(*container["command"], environment={**token, "KUBERAY_GEN_RAY_START_CMD": generated})

        user = services["head"]["environment"] | {"TREETUNE_RAY_ADDRESS": "http://head:8265"}
        redis.wait_until("sh", "-c", "treetune cluster status | grep -c Node | grep 3", environment=user)
        redis.write("rows.csv", customers().to_csv(index=False))
        flags = ["--target=churn", "--folds=1", "--families=dndt", "--set=dndt.epochs=3", "--trials=2", "--wait"]
        done = redis.run("treetune", "submit", "rows.csv", *flags, "--json", environment=user)
        result = json.loads(done.stdout)
        assert (result["state"], result["in_mlflow"]) == ("finished", True)
        query = [
            "psql",
            "--host=postgres",
            "--username=mlflow",
            "-Atc",
            "select count(*) from runs where status = 'FINISHED'",
        ]
        assert int(mlflow.run(*query, environment=services["mlflow"]["environment"]).stdout) >= 3
        command_lines = "".join(
            host.run("sh", "-c", "cat /proc/[0-9]*/cmdline", expect=None).stdout for host in containers
        )
        assert not [line for line in secrets.read_text().splitlines() if line.partition("=")[2] in command_lines]
