"""The deployment files, checked without Docker or Kubernetes: by their schemas, and by running their commands."""

import json
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from hosts import Network
from support import can_make_namespaces, customers, require_redis

ROOT = Path(__file__).parents[1]
KUBERNETES = "1.33"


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


def test_the_manifests_fit_kubernetes_and_each_other(secrets):
    (ray,), stores = manifests("ray.yaml"), manifests("stores.yaml")
    head, (workers,) = ray["spec"]["headGroupSpec"], ray["spec"]["workerGroupSpecs"]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {}, **group["template"]} for group in (head, workers)]
    for manifest in [*stores, *pods]:
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
        if manifest["kind"] != "Service":
            assert manifest["spec"].get("template", manifest)["spec"]["securityContext"]["runAsNonRoot"]
    keys = {text.partition('"')[0] for text in json.dumps([ray, stores]).split('"name": "treetune", "key": "')[1:]}
    assert keys == {line.partition("=")[0] for line in secrets.read_text().splitlines()}
    limits, most = workers["template"]["spec"]["containers"][0]["resources"]["limits"], workers["maxReplicas"]
    scale = f"treetune-max-cpus={most * int(limits['cpu'])},treetune-max-gpus={most * int(limits['nvidia.com/gpu'])}"
    assert head["rayStartParams"]["labels"] == scale
    assert ray["spec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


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
        generated = "ray start --address=head:6379 --block --num-cpus=1 --num-gpus=1 --metrics-export-port=8080"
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
