"""A link into MLflow's interface that opens on the runs, the best first, with the columns that compare them."""

import json
from typing import TYPE_CHECKING

from treetune.search.job.records import JobRecord
from treetune.search.tracking.client import ensure_experiment

if TYPE_CHECKING:
    from mlflow import MlflowClient

_VIEW_TAG = "mlflow.sharedViewState."  # as the interface's own Share button stores a view
_METRICS = ("val_error", "test_error", "params", "leaves", "latency_ms", "seconds")
_PARAMS = ("family", "heads", "depth", "share_depth", "width")
_NAME_COLUMN = "attributes.`Run Name`"
_NAME_WIDTH = 360


def store_runs_view(client: "MlflowClient", experiment: str, job: JobRecord | None) -> str:
    """Store a view of one job's runs or of all jobs', and return what follows the server's address in its link.

    It leaves out pruned trials, whose error is of a part of the rows, and failed ones, which have none.
    """
    conditions = ["tags.`treetune.state` != 'pruned'", "tags.`treetune.state` != 'failed'"]
    columns = [*(f"metrics.`{name}`" for name in _METRICS), *(f"params.`{name}`" for name in _PARAMS)]
    if job is None:
        columns += ["tags.`treetune.job`", "attributes.`Dataset`", "attributes.`User`"]
    else:
        # A deleted job's runs stay, and its name may have been used again.
        conditions += [f"tags.`treetune.job` = '{job.spec.name}'", f"attributes.created >= {int(1000 * job.started)}"]
    view = {
        "searchFilter": " AND ".join(conditions),
        "orderByKey": "metrics.`val_error`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, *columns],
        "columnWidths": {_NAME_COLUMN: _NAME_WIDTH},
    }
    key = f"treetune-{job.id}" if job else "treetune"
    experiment_id = ensure_experiment(client, experiment)
    client.set_experiment_tag(experiment_id, _VIEW_TAG + key, json.dumps(view))
    return f"/#/experiments/{experiment_id}/runs?viewStateShareKey={key}&workflowType=machine_learning"
