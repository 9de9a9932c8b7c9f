import subprocess
import sys

from treetune.search.tracking.client import open_client

KILLED_WHILE_MIGRATING = """
import os, sys
from sqlalchemy import Engine, event
from treetune.search.tracking.client import open_client

@event.listens_for(Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if "CREATE TABLE _alembic_tmp" in statement:
        os._exit(9)

open_client(sys.argv[1])
"""


def test_a_process_that_dies_while_making_the_database_does_not_spoil_it(tmp_path):
    uri = f"sqlite:///{tmp_path}/my runs/mlflow.db"
    assert subprocess.run([sys.executable, "-P", "-c", KILLED_WHILE_MIGRATING, uri], check=False).returncode == 9
    created = open_client(uri).create_experiment("churn", tmp_path.as_uri())
    assert open_client(f"{uri}?timeout=5").get_experiment_by_name("churn").experiment_id == created
    assert not list(tmp_path.glob("my runs/*.draft-*"))
