import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from support import customers, write_image_folder

from treetune.inputs.errors import InputError
from treetune.search.coordination.creation import draft_job, new_record
from treetune.search.job.spec import make_spec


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


def test_one_file_is_read_from_a_uri_and_a_missing_one_is_named(tmp_path):
    customers().to_csv(tmp_path / "rows.csv.gz", index=False)
    assert read((tmp_path / "rows.csv.gz").as_uri(), target="churn").rows == 400
    with pytest.raises(InputError, match=r"none\.csv cannot be read"):
        read((tmp_path / "none.csv").as_uri(), target="churn")


def test_a_uris_folder_without_classes_is_refused_as_a_local_one_is(tmp_path):
    loose = write_image_folder(tmp_path, n_rows=30) / "plain"
    with pytest.raises(InputError, match="class folders"):
        read(loose.as_uri())
