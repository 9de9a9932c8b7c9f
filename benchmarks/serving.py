"""Requests a second of `treetune serve`, by the number of clients. See docs/benchmarks.md."""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
from harness import print_header, print_row, scratch_home, search_table, table_suite

TABLES = ("telco_churn", "adult", "california_housing")
CLIENTS = (1, 4, 16, 64)
SECONDS = 8.0


def one_client(port: int, bodies: list[bytes], until: float) -> list[float]:
    """Send one request after another over one connection, and return each one's seconds."""
    seconds: list[float] = []
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while (started := time.perf_counter()) < until:
            body = bodies[len(seconds) % len(bodies)]
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            answer = json.load(connection.getresponse())
            if len(answer["predictions"]) != 1:
                raise RuntimeError(answer)
            seconds.append(time.perf_counter() - started)
    return seconds


def load_cell(port: int, bodies: list[bytes], n_clients: int) -> str:
    started = time.perf_counter()
    with ThreadPoolExecutor(n_clients) as clients:
        each = clients.map(lambda own: one_client(port, bodies[own:], started + SECONDS), range(n_clients))
        seconds = np.concatenate(list(each))
    return f"{len(seconds) / (time.perf_counter() - started):.0f} ({1000 * np.quantile(seconds, 0.99):.0f} ms)"


def measure(model: str, rows: pd.DataFrame, *options: str) -> list[str]:
    bodies = [f'{{"dataframe_records": [{row.to_json()}]}}'.encode() for _, row in rows.iterrows()]
    command = [sys.executable, "-P", "-m", "treetune", "serve", model, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[0])
            load_cell(port, bodies, max(CLIENTS))  # until every worker is up
            return [load_cell(port, bodies, n_clients) for n_clients in CLIENTS]
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    given = parser.parse_args()
    print_header("Table", "Models in `best`", "Workers", *(f"{n} at a time" for n in CLIENTS))
    for table in table_suite(given.data, "bench", given.tables):
        test = pd.read_csv(given.data / "tables" / table["name"] / "test.csv", nrows=500).drop(columns=table["target"])
        with scratch_home() as home:
            job = search_table(given.data, table, "--budget=60s")["job"]
            n_models = len(list(home.glob("jobs/*/picks/best/member-*")))
            for n_workers in (1, 2):
                print_row([table["name"], n_models, n_workers, *measure(job, test, f"--workers={n_workers}")])
