import os

import pytest

from treetune.commands.flags.addresses import address_options
from treetune.inputs.errors import InputError
from treetune.search.system.addresses import Cluster, current_cluster, use_cluster
from treetune.search.system.offline import offline_environment
from treetune.search.system.redaction import redacted, without_credentials


@pytest.fixture
def cluster_file(home):
    home.mkdir()
    (home / "cluster.yaml").write_text(
        "redis: redis://a:1\nredis_password: 007\nmlflow: http://a:2\nmlflow_password: pw"
    )
    return home / "cluster.yaml"


def test_the_environment_overrules_the_file_and_gets_none_of_its_secrets(cluster_file, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://b:2")
    cluster = current_cluster()
    assert (cluster.mlflow, cluster.mlflow_password, cluster.redis_password) == ("http://b:2", "", "007")
    assert "007" not in repr(cluster)


@pytest.mark.parametrize("address", ["redis://:s%40cret@db:6379/2", "redis://db:6379/2?password=s%40cret"])
def test_a_password_is_taken_out_of_a_redis_address(address, monkeypatch):
    monkeypatch.setenv("TREETUNE_REDIS_URL", address)
    cluster = current_cluster()
    assert (without_credentials(cluster.redis), cluster.redis_password) == ("redis://db:6379/2", "s@cret")
    assert "cret" not in repr(cluster)


@pytest.mark.parametrize(
    ("text", "message"),
    [("reddis: x", "Did you mean 'redis'"), ("- a", "must hold lines"), ("ray_token: [hunter2", "not valid YAML\\.$")],
)
def test_a_bad_cluster_file_is_refused(cluster_file, text, message):
    cluster_file.write_text(text)
    with pytest.raises(InputError, match=message):
        current_cluster()


def test_secrets_are_blanked(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0123456789")
    assert without_credentials("postgresql://me:s@cret@db:5432/runs") == "postgresql://db:5432/runs"
    assert redacted("at http://me:s@cret@db/x with 0123456789") == "at http://***@db/x with ***"


def test_a_password_among_the_options_of_an_address_is_a_secret():
    address = "postgresql://db/runs?password=s3cret&sslmode=require"
    assert without_credentials(address) == "postgresql://db/runs?sslmode=require"
    assert redacted(f"at {address} twice") == "at postgresql://db/runs?password=***&sslmode=require twice"


def test_secrets_that_were_never_in_the_environment_are_blanked(cluster_file):
    cluster_file.write_text("redis_password: from-a-file\nmlflow_password: from-a-file-too")
    current_cluster()
    assert redacted("from-a-file, from-a-file-too") == "***, ***"


def test_flags_overrule_the_environment_and_leave_it_as_it_was(cluster_file, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://b:2")
    before = dict(os.environ)
    moved = cluster_file.rename(tmp_path / "other.yaml")
    assert address_options(address="http://c:3", mlflow="http://a:2/", cluster=moved) == "http://c:3"
    cluster = current_cluster()
    assert (cluster.ray, cluster.mlflow, cluster.mlflow_password) == ("http://c:3", "http://a:2/", "pw")
    assert dict(os.environ) == before


def test_the_address_of_a_node_is_not_taken_for_the_jobs_api():
    assert address_options(address="head:6379") == "head:6379"
    assert not current_cluster().ray


@pytest.mark.parametrize(
    ("part", "address_variable", "secret", "secret_variable"),
    [
        ("mlflow", "MLFLOW_TRACKING_URI", "mlflow_password", "MLFLOW_TRACKING_PASSWORD"),
        ("mlflow", "MLFLOW_TRACKING_URI", "mlflow_token", "MLFLOW_TRACKING_TOKEN"),
    ],
)
def test_the_environments_login_goes_to_a_flags_server_unless_it_names_another(
    part, address_variable, secret, secret_variable, monkeypatch
):
    monkeypatch.setenv(secret_variable, "exported")
    address_options(**{part: "http://flagged"})
    assert getattr(current_cluster(), secret) == "exported"
    monkeypatch.setenv(address_variable, "http://other")
    assert getattr(current_cluster(), secret) != "exported"


def test_an_exported_token_and_password_also_open_the_ray_and_redis_that_flags_name(monkeypatch):
    monkeypatch.setenv("TREETUNE_RAY_ADDRESS", "http://127.0.0.1:8265")
    monkeypatch.setenv("TREETUNE_REDIS_URL", "redis://127.0.0.1:6379")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")
    monkeypatch.setenv("TREETUNE_REDIS_PASSWORD", "password")
    assert current_cluster(ray="http://localhost:8265").ray_token == "token"
    address_options(address="http://localhost:8265", redis="redis://localhost:6379")
    assert (current_cluster().ray_token, current_cluster().redis_password) == ("token", "password")


def test_a_cluster_that_was_handed_over_takes_nothing_from_the_file(cluster_file):
    handed = Cluster(mlflow="http://a:2", ray_token="handed")
    use_cluster(handed)
    assert current_cluster() == handed


def test_a_child_inherits_no_secret(monkeypatch):
    secrets = ("RAY_AUTH_TOKEN", "TREETUNE_REDIS_PASSWORD", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
    for variable in (*secrets, "MLFLOW_TRACKING_URI", "TREETUNE_REDIS_URL"):
        monkeypatch.setenv(variable, "scheme://me:exported@host")
    assert "exported" not in str(offline_environment())
