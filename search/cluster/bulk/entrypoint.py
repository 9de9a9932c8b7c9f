"""What the head runs for `treetune predict`."""

import os
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from treetune.inputs.errors import InputError
from treetune.inputs.schema import TableSchema
from treetune.models.reading import Reader
from treetune.models.saved import SavedModel
from treetune.search.cluster.bulk.order import ScoringOrder
from treetune.search.cluster.bulk.pieces import image_pieces, table_pieces
from treetune.search.cluster.errands import report
from treetune.search.cluster.head import settle_on_head
from treetune.search.job.remote_data import is_uri
from treetune.search.tracking.archive import Uploads
from treetune.search.tracking.client import open_client


def main(digest: str, mlflow_uri: str) -> None:
    """Carry out the order that has `digest` in MLflow. `mlflow_uri` is for a head that knows no address itself."""
    settle_on_head(mlflow_uri)
    with tempfile.TemporaryDirectory(prefix="treetune") as scratch:
        Uploads(open_client()).get(digest, packed := Path(scratch, "order.tar"))
        order, saved = ScoringOrder.unpack(packed)
    try:
        if is_uri(order.output.place.address):
            order.output.claim()
        try:
            _score(order, saved)
        finally:
            order.output.discard()
    except InputError as error:
        report({"refusal": str(error)})
    report(None)


def _score(order: ScoringOrder, saved: SavedModel) -> None:
    import ray

    from treetune.search.cluster.bulk.mapping import count_cores, map_pieces
    from treetune.search.cluster.bulk.scoring import score_piece

    order.output.require_shared()
    ray.init(address="auto", log_to_driver=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # after Ray has set its own
    pieces = (table_pieces if isinstance(saved.schema, TableSchema) else image_pieces)(order.data, count_cores())
    reader = Reader(saved.schema, saved.profile)
    workers = set()
    percent = 0
    for n_done, scored in enumerate(map_pieces(partial(score_piece, order=order, model=ray.put(saved)), pieces), 1):
        reader.absorb(scored.reader)
        workers.add(scored.worker)
        if 100 * n_done // len(pieces) > percent:
            percent = 100 * n_done // len(pieces)
            report({"share": percent / 100})
    order.output.finish()
    warnings = [[type(warning).__name__, str(warning)] for warning in reader.warnings()]
    report({"n_rows": sum(map(len, pieces)), "n_workers": len(workers), "warnings": warnings})


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # after a refusal, Ray Data's threads would hold the process
