"""As many rows of a table as a search has room for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset
from treetune.inputs.dialect import Dialect
from treetune.inputs.files import progress
from treetune.inputs.files.limits import MAX_CELLS, check_packed_cells, room_for_data
from treetune.inputs.frames.conversion import as_pandas, is_frame
from treetune.inputs.preparing.labelled_rows import find_targets, names_of_targets
from treetune.inputs.preparing.sampling.draw import Draw
from treetune.inputs.streaming.parts import TablePart, read_parts
from treetune.inputs.tables import RawTable, TableFile, TableSource, typed_table

_COPIES_OF_THE_CELLS = 4  # while they are drawn, read and encoded
_LEAST_BYTES_A_CELL = 8
_MOST_WAITING = 1.5  # times the sample's size
_FRAME_PART_CELLS = 1_000_000


@dataclass(frozen=True)
class Sample:
    """Some rows of a table, in their order.

    Args:
        table: Those rows, with a note that says how they were chosen.
        positions: Where each stands in the whole table, counted from 0.
        n_rows: How many rows that has.
    """

    table: RawTable
    positions: NDArray[np.intp]
    n_rows: int

    @classmethod
    def of(cls, draw: Draw, n_wanted: int, target: str) -> Self:
        """End the draw of a whole table."""
        draw = draw.sampled(n_wanted / draw.n_seen)
        manner = f"stratified by {target!r}" if draw.is_stratified else "drawn at random"
        note = (
            f"The table is too large for the {room_for_data() / 1e9:.2g} GB that data may take here, so the search "
            f"uses a sample: {len(draw.lots):,} of its {draw.n_seen:,} rows, {manner}."
        )
        notes = (note, *draw.table.notes) if len(draw.lots) < draw.n_seen else draw.table.notes
        return cls(replace(draw.table, notes=notes), draw.lots.position.to_numpy(), draw.n_seen)

    def placed(self, dataset: Dataset) -> Dataset:
        """Return the sample's dataset with its rows' positions in the whole table. A validation file's follow those."""
        own = np.arange(len(dataset.folds)) if dataset.positions is None else dataset.positions
        following = self.n_rows + np.arange(len(own))
        return replace(dataset, positions=np.append(self.positions, following)[own])


def rows_that_fit(part: RawTable) -> int:
    """Estimate from a part of a table how many of its rows a search has room for."""
    n_rows, n_columns = part.cells.shape
    row_bytes = max(part.cells.memory_usage(deep=True).sum() / max(n_rows, 1), _LEAST_BYTES_A_CELL * n_columns)
    return min(int(room_for_data() / (_COPIES_OF_THE_CELLS * row_bytes)), MAX_CELLS // (2 * n_columns))


def can_be_sampled(source: object) -> bool:
    """Tell whether a table can be read once more, as one in a pipe cannot."""
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    return is_frame(source) or (path is not None and (path.is_file() or path.is_dir()))


def draw_sample(source: TableSource, dialect: Dialect, targets: Sequence[str], seed: int) -> Sample:
    """Read a file or a frame in parts, and keep as many rows as fit, with each class in its true share."""
    step = progress.begin("Sampling the table", 100)
    waiting: list[Draw] = []
    n_seen = 0
    for part, share_read in _parts(source, dialect, targets):
        if not waiting:
            target = find_targets(part.cells, targets)[0]
            n_wanted = rows_that_fit(part)
        waiting.append(Draw.of(part, target, n_seen, seed))
        n_seen += len(part.cells)
        if sum(len(draw.lots) for draw in waiting) > _MOST_WAITING * n_wanted:
            waiting = [Draw.joined(waiting).narrowed(n_wanted / n_seen)]
        step.n_done = int(100 * share_read)
    return Sample.of(Draw.joined(waiting), n_wanted, target)


def _parts(source: TableSource, dialect: Dialect, targets: Sequence[str]) -> Iterator[TablePart]:
    if not isinstance(source, str | Path):
        frame = as_pandas(source)
        n_rows = max(1, min(_FRAME_PART_CELLS, int(room_for_data() / 100)) // len(frame.columns))
        for start in range(0, len(frame), n_rows):
            yield TablePart(typed_table(frame.iloc[start : start + n_rows], dialect, start), start / len(frame))
        return
    path = Path(source).expanduser()
    n_bytes = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    n_cells = 0
    for part in read_parts(TableFile(path, dialect), names_of_targets(targets)):
        n_cells += part.table.cells.size
        check_packed_cells(n_cells, n_bytes, path)
        yield part
