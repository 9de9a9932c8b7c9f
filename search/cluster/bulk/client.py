"""The user's side of scoring on a cluster."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treetune.inputs.errors import InputError
from treetune.inputs.profiles.unfamiliar import UnfamiliarValuesWarning
from treetune.models.saved import SavedModel
from treetune.search.cluster.bulk.order import ScoringOrder
from treetune.search.cluster.errands import run_errand
from treetune.search.cluster.ray_api import RayApi
from treetune.search.job.remote_data import is_uri
from treetune.search.system.addresses import current_cluster
from treetune.search.system.redaction import without_credentials
from treetune.search.tracking.archive import Uploads, digest_of
from treetune.search.tracking.client import open_client


@dataclass(frozen=True)
class BulkAnswers:
    """The folder that holds the answers, how many there are, and how many processes gave them."""

    folder: str
    n_rows: int
    n_workers: int


def score_on_cluster(
    saved: SavedModel, order: ScoringOrder, address: str | None, on_progress: Callable[[float], None]
) -> BulkAnswers:
    """Send the model by way of MLflow, and wait for all answers. Whatever ends this early leaves none."""
    order.extras.check(saved.schema, bool(saved.intervals), saved.knows_its_images)
    data, out = (f"{place.address.rstrip('/')}/" for place in (order.data, order.output.place))
    if out.startswith(data):
        raise InputError(f"--out is inside the data, {order.data.name}. Choose another folder.")
    cluster = current_cluster(ray=address).require("ray", "mlflow")
    ray = RayApi(cluster)
    ray.check_versions()
    uploads = Uploads(open_client())
    with contextlib.ExitStack() as undo:
        if not is_uri(out):
            order.output.claim()
            undo.callback(order.output.discard)
        packed = order.pack(saved, Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="treetune"))))
        digest = digest_of(packed)
        undo.callback(uploads.delete, digest)
        uploads.put(packed, digest)
        arguments = digest, without_credentials(cluster.mlflow)
        errand = run_errand(ray, "predict", "treetune.search.cluster.bulk.entrypoint", arguments)
        outcome: dict[str, Any] = {}
        for news in undo.enter_context(contextlib.closing(errand)):
            outcome |= news
            on_progress(outcome.get("share", 0.0))
    if "refusal" in outcome:
        raise InputError(outcome["refusal"])
    for kind, text in outcome["warnings"]:
        warnings.warn(text, UnfamiliarValuesWarning if kind == UnfamiliarValuesWarning.__name__ else UserWarning, 3)
    return BulkAnswers(order.output.place.name, outcome["n_rows"], outcome["n_workers"])
