"""One piece's answers, on a worker."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import ray

from treetune.models import answer_frame, outputs
from treetune.models.predictor import Predictor
from treetune.models.reading import Reader
from treetune.reports.parquet_output import write_parquet
from treetune.search.cluster.bulk.order import ScoringOrder
from treetune.search.cluster.bulk.pieces import ImagePiece, TablePiece
from treetune.workers.process import worker_name


@dataclass(frozen=True)
class Scored:
    """How many rows a piece had, which process answered them, and what its reader has to say."""

    n_rows: int
    worker: str
    reader: Reader


def score_piece(
    number: int, piece: TablePiece | ImagePiece, order: ScoringOrder, model: "ray.ObjectRef[Any]"
) -> Scored:
    """Write a piece's answers as one file, whose name sorts it into its place. A repeat writes the same file."""
    order.output.require_shared()
    predictor = _predictor(model)
    reader = Reader(predictor.schema, predictor.saved.profile, reads_a_piece=True)
    frames = (
        frame
        for part in piece.parts(order.dialect)
        for frame in predictor.frames_through(reader, part, order.inference, order.extras)
    )
    out = order.output.place
    name = f"part-{number:08}.parquet"
    with out.being("written", name), out.system.open_output_stream(out.path(name)) as file:
        write_parquet(frames, file, _label_types(predictor))
    return Scored(len(piece), worker_name(), reader)


@lru_cache(maxsize=1)
def _predictor(model: "ray.ObjectRef[Any]") -> Predictor:
    return Predictor(ray.get(model))


def _label_types(predictor: Predictor) -> dict[str, pa.DataType]:
    """Fix the labels' type for all files. An unreadable image has no label, and would leave it open in its own."""
    target = predictor.schema.target
    if not target.labels:
        return {}
    return dict.fromkeys(outputs.prediction_columns(target), pa.array(answer_frame.class_labels(target)).type)
