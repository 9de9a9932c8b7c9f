"""Writes this release's stored formats to a new folder: python tests/stored/make.py tests/stored/VERSION.

A folder that is committed is never made again: it stands for what users have on their disks.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from treetune.models.registry import family_of

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import customers, prepared, run_trial, saved_model, stripes, tiny_backbone, with_features

from treetune.models import Predictor
from treetune.search.coordination.creation import draft_job, new_record
from treetune.search.coordination.trials import Trials
from treetune.search.job.records import TrialCounts
from treetune.search.job.spec import make_spec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import make_plan
from treetune.search.results.picks import save_picks
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Report
from treetune.workers.trial import Trial

GROWN = {"width": 4, "growth_epochs": 1, "max_levels": 2, "min_gain": -1}
MODELS = {
    "ant": ("ant", "several", {**GROWN, "embedding": "periodic"}),
    "ant-images": ("ant", "images", {**GROWN, "transformer": "conv", "router": "conv", "solver": "gap"}),
    "ant-readable": ("ant", "binary", {"readable": True, "max_leaves": 4, "rounds": 1, "teacher_rows": 0}),
    "dndt": ("dndt", "multiclass", {"mode": "tree", "cuts.age": 2, "cuts.plan": 1}),
    "dndt-forest": ("dndt", "regression", {"trees": 3, "columns_per_tree": 2}),
    "dndt-scorecard": ("dndt", "binary", {"scorecard": True, "teachers": 1}),
    "prototree": ("prototree", "images", {"backbone": "small", "depth": 2, "width": 4}),
    "prototree-parts": ("prototree", "images", {"parts": True, "mirror": False}),
    "treenet": ("treenet", "binary", {"width": 4, "heads": 2, "embedding": "bins", "exact_values": True}),
    "treenet-images": ("treenet", "images", {"backbone": "small", "width": 4, "heads": 2, "depth": 2}),
}


def write_models(folder):
    for name, (family, kind, params) in MODELS.items():
        data = prepared(kind)
        if params.get("parts"):
            params = params | tiny_backbone(Path())
            data = with_features(data, family_of(family, params).configure(params).frozen)
            Path(params["backbone_file"]).unlink()
        model = Predictor(saved_model(data, run_trial(data, family, params | {"epochs": 5})))
        model.save(folder / name)
        rows = stripes(5, seed=1)[0] if kind == "images" else customers(kind, n_rows=5, seed=1)
        answers = model.predict_proba(rows) if len(model.classes) else model.predict(rows)
        (folder / name / "answers.json").write_text(json.dumps(answers.tolist()))


def write_job(folder):
    """Cancelled with two of its three trials complete, and the third left running by a crash."""
    settings = {"target": "churn", "families": "dndt", "trials": 3, "folds": 1}
    settings["set"] = {"dndt": {"mode": "joint", "trees": 2, "columns_per_tree": 2, "epochs": 3}}
    draft = draft_job(new_record(make_spec(settings), folder.name, 0.0), {"data": customers(n_rows=60)})
    job, dataset, store = draft.record, draft.prepared.dataset, FileJobStore(JobFolder(folder))
    store.create(job, draft.summary)
    draft.write_files(store.folder)
    plan, budget = make_plan(job.spec, dataset.problem), Budget(0.0, job.spec.seconds, 3, 1, 0)
    trials = Trials(store.folder, Study(store), job, dataset, plan, budget, lambda ended: None)
    for _ in range(2):
        order = trials.begin()
        trials.handle_report(order.number, Report(Trial(replace(order, least_seconds=0), dataset).run(), 0.1))
    trials.begin()
    picks = save_picks(store.folder, trials.complete, dataset, None, plan.metric, plan.limits)
    ended = {"state": "cancelled", "picks": picks, "trials": TrialCounts(complete=2)}
    store.write_summary(draft.summary.model_copy(update=ended))
    store.release()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])  # so that no path of this machine is stored
    os.environ["MLFLOW_TRACKING_URI"] = "sqlite:////mlflow.db"
    write_models(Path("models"))
    write_job(Path("jobs", "old"))
