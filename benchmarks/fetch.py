"""Downloads the ten `bench` tables from OpenML into a data folder. Its splits are new, and so are its scores."""

import argparse
import json
from pathlib import Path

from sklearn.datasets import fetch_openml
from sklearn.model_selection import train_test_split

OPENML_IDS = {
    "classification": {
        "adult": 1590,
        "bank_marketing": 1461,
        "letter": 6,
        "phoneme": 1489,
        "spambase": 44,
        "telco_churn": 42178,
    },
    "regression": {"california_housing": 43939, "kin8nm": 189, "concrete": 44959, "bike_sharing": 42712},
}


def fetch(data: Path) -> None:
    index = []
    for task, ids in OPENML_IDS.items():
        for name, data_id in ids.items():
            x, y = fetch_openml(data_id=data_id, as_frame=True, return_X_y=True)
            strata = y if task == "classification" else None
            parts = train_test_split(x.join(y), test_size=0.2, stratify=strata, random_state=0)
            (folder := data / "tables" / name).mkdir(parents=True, exist_ok=True)
            for part, rows in zip(("train", "test"), parts, strict=True):
                rows.to_csv(folder / f"{part}.csv", index=False)
            index.append({"name": name, "task": task, "target": y.name, "suite": "bench", "openml": data_id})
    (data / "tables" / "index.json").write_text(json.dumps(index, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    fetch(parser.parse_args().data)
