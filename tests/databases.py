"""Real databases that hold a table named data, loaded in the ways that people load one."""

import csv
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import psycopg2
import pytest
from psycopg2 import sql
from psycopg2.extras import execute_values
from support import wait_for


def as_frame(cursor):
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


def header_of(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return next(csv.reader(lines))


class Sqlite:
    name = "sqlite"
    error = sqlite3.Error

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load_typed(self, frame):
        frame.to_sql("data", self.connection, index=False, if_exists="replace")

    def load_text(self, file):
        """As the shell's .import does: every cell is text, and an empty one is no NULL."""
        with file.open(newline="", encoding="utf-8") as lines:
            header, *rows = csv.reader(lines)
        self.load_typed(pd.DataFrame(rows, columns=header))

    def run(self, query):
        return as_frame(self.connection.execute(query))


class DuckDb:
    name = "duckdb"
    error = duckdb.Error

    def __init__(self):
        no_downloads = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self.connection = duckdb.connect(config={**no_downloads, "threads": 1})
        self.connection.execute("SET TimeZone = 'Asia/Tokyo'")

    def load_typed(self, frame):
        self.connection.register("frame", frame)
        self.connection.execute("CREATE OR REPLACE TABLE data AS FROM frame")

    def load_text(self, file, guess_types=False):
        reading = f"read_csv(?, header = true, all_varchar = {not guess_types})"
        self.connection.execute(f"CREATE OR REPLACE TABLE data AS FROM {reading}", [str(file)])

    def run(self, query):
        return as_frame(self.connection.execute(query))


class Postgresql:
    name = "postgresql"
    error = psycopg2.Error

    def __init__(self, connection):
        connection.autocommit = True
        self.cursor = connection.cursor()
        self.cursor.execute("SET TimeZone = 'Asia/Tokyo'")

    def load_typed(self, frame):
        """A gap among floats stays NaN, which this database can hold."""
        types = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp"}
        self._create({name: types.get(cells.dtype.kind, "text") for name, cells in frame.items()})
        columns = [
            cells.tolist() if cells.dtype.kind == "f" else cells.astype(object).where(cells.notna(), None).tolist()
            for _, cells in frame.items()
        ]
        execute_values(self.cursor, "INSERT INTO data VALUES %s", list(zip(*columns, strict=True)))

    def load_text(self, file):
        self._create(dict.fromkeys(header_of(file), "text"))
        with file.open("rb") as content:
            self.cursor.copy_expert("COPY data FROM STDIN (FORMAT csv, HEADER)", content)

    def run(self, query):
        self.cursor.execute(query)
        return as_frame(self.cursor)

    @contextmanager
    def another(self, options):
        """Make a second database on this server."""
        self.cursor.execute(f"CREATE DATABASE another TEMPLATE template0 {options}")
        with closing(psycopg2.connect(self.cursor.connection.dsn, dbname="another", client_encoding="UTF8")) as other:
            yield Postgresql(other)

    def _create(self, types):
        columns = sql.SQL(", ").join(sql.Identifier(name) + sql.SQL(f" {kind}") for name, kind in types.items())
        self.cursor.execute(sql.SQL("DROP TABLE IF EXISTS data; CREATE TABLE data ({})").format(columns))


@contextmanager
def postgresql_server():
    """Start a server that listens only on a socket in its own folder."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        initdb = [programs / "initdb", "--no-sync", "--username=test", "--encoding=UTF8", "--locale=C", "db"]
        subprocess.run(initdb, check=True, **options)
        server = subprocess.Popen([programs / "postgres", "-D", "db", "-F", "-h", "", "-k", folder], **options)

        def connect():
            assert server.poll() is None, "PostgreSQL has ended"
            try:
                return psycopg2.connect(host=folder, user="test", dbname="postgres")
            except psycopg2.OperationalError:
                return None

        try:
            with closing(wait_for(connect)) as connection:
                yield Postgresql(connection)
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
