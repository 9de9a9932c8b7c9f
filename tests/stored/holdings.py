"""What the stored homes, clusters and estimators were made from, and how a test gets a copy of one."""

import json
import tarfile
from pathlib import Path

import pandas as pd
from support import customers

MADE_IN = Path("/srv/treetune")
RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/models"))


def dated_customers(n_rows=80, seed=0):
    """With a date and a price in a currency, so that every kind of column is stored."""
    rows = customers(n_rows=n_rows, seed=seed)
    joined = pd.Timestamp("2020-01-13") + pd.to_timedelta(rows["age"] * 17, unit="D")
    return rows.assign(joined=joined.dt.strftime("%d/%m/%Y"), fee=[f"${age * 31:,}.50" for age in rows["age"]])


def new_rows():
    return dated_customers(n_rows=5, seed=1).drop(columns="churn")


def answers_of(predictor):
    predict = predictor.predict_proba if len(predictor.classes) else predictor.predict
    return predict(new_rows()).tolist()


def stored_answers(release, holder):
    return json.loads((release / "answers.json").read_text())[holder]


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")


def restore_redis(release, call):
    """`call` runs one Redis command."""
    for key, value in json.loads((release / "redis.json").read_text()).items():
        if isinstance(value, dict):
            call("HSET", key, *(part for entry in value.items() for part in entry))
        elif isinstance(value, list):
            call("SADD", key, *value)
        else:
            call("SET", key, value)
