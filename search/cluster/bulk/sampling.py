"""A sample of a Parquet table that the head could not hold, drawn by the workers."""

import logging
from functools import partial
from urllib.parse import urlsplit

from treetune.inputs.files.limits import room_for_data
from treetune.inputs.preparing.labelled_rows import find_targets
from treetune.inputs.preparing.sampling.draw import Draw
from treetune.inputs.preparing.sampling.sample import Sample, rows_that_fit
from treetune.search.cluster.bulk.mapping import count_cores, map_pieces
from treetune.search.cluster.bulk.pieces import TablePiece, parquet_sizes, table_pieces
from treetune.search.cluster.bulk.places import Place
from treetune.search.coordination.reading import wanted_targets
from treetune.search.job.spec import JobSpec

logger = logging.getLogger(__name__)

_DRAWS_JOINED_AT_ONCE = 64


def sample_if_too_large(spec: JobSpec) -> Sample | None:
    """Sample the job's data where it lies, if it is Parquet whose files alone are more than there is room for."""
    if urlsplit(str(spec.data)).scheme.startswith("http"):
        return None
    place = Place.named(str(spec.data))
    with place.being("read"):
        if not place.holds() or sum(parquet_sizes(place).values()) <= room_for_data():
            return None
    logger.info("Workers draw a sample of the data")
    pieces = table_pieces(place, count_cores())
    first_part = next(pieces[0].parts(spec.dialect))
    target = find_targets(first_part.cells, wanted_targets(spec))[0]
    n_wanted = rows_that_fit(first_part)
    share = n_wanted / sum(map(len, pieces))
    draws: list[Draw] = []
    for draw in map_pieces(partial(_draw_from, spec=spec, target=target, share=share), pieces):
        draws.append(draw)
        if len(draws) > _DRAWS_JOINED_AT_ONCE:
            draws = [Draw.joined(draws).narrowed(share)]
    return Sample.of(Draw.joined(draws), n_wanted, target)


def _draw_from(number: int, piece: TablePiece, spec: JobSpec, target: str, share: float) -> Draw:
    draws: list[Draw] = []
    for part in piece.parts(spec.dialect):
        n_before = piece.n_before + sum(draw.n_seen for draw in draws)
        draws.append(Draw.of(part, find_targets(part.cells, [target])[0], n_before, spec.seed).narrowed(share))
    return Draw.joined(draws).narrowed(share)
