import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from support import customers, write_image_folder

from treetune.inputs.errors import InputError
from treetune.search.coordination.creation import draft_job, new_record
from treetune.search.job.spec import make_spec
from treetune.search.system.addresses import current_cluster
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


def test_a_password_is_taken_out_of_a_redis_address(monkeypatch):
    monkeypatch.setenv("TREETUNE_REDIS_URL", "redis://:s%40cret@db:6379/2")
    cluster = current_cluster()
    assert (without_credentials(cluster.redis), cluster.redis_password) == ("redis://db:6379/2", "s@cret")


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


def read(uri, **settings):
    return draft_job(new_record(make_spec({"data": uri, **settings}), "job", 0.0)).summary.data


def test_data_is_read_from_a_web_address(tmp_path):
    customers().to_csv(tmp_path / "rows.csv.gz", index=False)
    server = HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        assert read(f"http://127.0.0.1:{server.server_port}/rows.csv.gz?signature=abc", target="churn").rows == 400
        with pytest.raises(InputError, match=r"none\.csv cannot be read: HTTP Error 404"):
            read(f"http://127.0.0.1:{server.server_port}/none.csv?signature=abc", target="churn")
    finally:
        server.shutdown()


def test_a_folder_of_images_is_read_from_a_uri(tmp_path):
    assert read(write_image_folder(tmp_path / "my photos", n_rows=30).as_uri()).classes == 3


@pytest.mark.parametrize(("uri", "message"), [("ftp://a/b", "cannot be read"), ("s3://a:b@c/d", "holds a password")])
def test_a_bad_uri_is_refused(uri, message):
    with pytest.raises(InputError, match=message):
        read(uri)
