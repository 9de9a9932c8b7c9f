"""The pieces of a large table or image set, each of which is one task's work.

Ray Data's own `read_parquet` and `write_parquet` may change the order of the rows, so it is given these to map over.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow.parquet

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.frames import parquet
from treetune.inputs.images.pictures import Pictures, is_hidden
from treetune.inputs.images.pixels import SUFFIXES
from treetune.inputs.streaming.parts import parquet_file_parts
from treetune.inputs.tables import RawTable
from treetune.search.cluster.bulk.places import SHARING, Place

_PIECES_A_CORE = 4  # so that none waits long for the slowest
_ROWS_A_PIECE = 1_000, 500_000
_IMAGES_A_PIECE = 8, 256
_LISTING_THREADS = 16


@dataclass(frozen=True)
class TablePiece:
    """Some rows of one Parquet file.

    Args:
        place: The table.
        file: Its path inside.
        rows: Which of its rows.
        n_before: How many rows the table has before them.
    """

    place: Place
    file: str
    rows: range
    n_before: int

    def __len__(self) -> int:
        return len(self.rows)

    def parts(self, dialect: Dialect) -> Iterator[RawTable]:
        """Read the rows, as `treetune predict` does on one machine."""
        partitions = parquet.partitions_of(PurePosixPath(self.file), PurePosixPath())
        with self.place.being("read", self.file), self.place.system.open_input_file(self.place.path(self.file)) as file:
            yield from (part.table for part in parquet_file_parts(file, partitions, dialect, self.n_before, self.rows))


@dataclass(frozen=True)
class ImagePiece:
    """Some files of a folder of images."""

    place: Place
    files: Sequence[str]

    def __len__(self) -> int:
        return len(self.files)

    def parts(self, dialect: Dialect) -> Iterator[Pictures]:
        """Fetch the files, a few at a time."""
        for start in range(0, len(self), _IMAGES_A_PIECE[0] * 4):
            files = self.files[start : start + _IMAGES_A_PIECE[0] * 4]
            yield Pictures([self.place.shown(file) for file in files], list(map(self._content, files)))

    def _content(self, file: str) -> bytes:
        with self.place.being("read", file), self.place.system.open_input_file(self.place.path(file)) as opened:
            return bytes(opened.read())


def parquet_sizes(place: Place) -> dict[str, int]:
    """Return the size of each of a table's parts, in their order, or none if the place holds any other file."""
    sizes = {file: size for file, size in _sizes(place).items() if not parquet.is_left_out(PurePosixPath(file))}
    if any(PurePosixPath(place.path(file)).suffix.lower() not in parquet.SUFFIXES for file in sizes):
        return {}
    return {file: sizes[file] for file in sorted(sizes, key=lambda file: parquet.by_its_numbers(PurePosixPath(file)))}


def table_pieces(place: Place, n_cores: int) -> list[TablePiece]:
    """Cut a Parquet file, or a folder of them, into at least one piece."""

    def count_rows(file: str) -> int:
        with place.being("read", file):
            return int(pyarrow.parquet.read_metadata(place.path(file), filesystem=place.system).num_rows)

    files = list(parquet_sizes(place))
    if not files:
        raise InputError(f"{place.name} is neither a Parquet file nor a folder of only those, as a cluster needs.")
    with ThreadPoolExecutor(_LISTING_THREADS) as threads:
        counts = list(threads.map(count_rows, files))
    size = _piece_size(sum(counts), n_cores, *_ROWS_A_PIECE)
    pieces = []
    n_before = 0
    for file, count in zip(files, counts, strict=True):
        for start in range(0, count, size):
            pieces.append(TablePiece(place, file, range(start, min(start + size, count)), n_before + start))
        n_before += count
    return pieces or [TablePiece(place, files[0], range(0), 0)]


def image_pieces(place: Place, n_cores: int) -> list[ImagePiece]:
    """Cut a folder's images into pieces, in the order that they have on one machine."""
    files = [
        file
        for file in sorted(_sizes(place), key=Path)
        if Path(place.path(file)).suffix.lower() in SUFFIXES and not any(map(is_hidden, map(Path, Path(file).parts)))
    ]
    if not files:
        raise InputError(f"This model takes images, and {place.name} holds none. A cluster needs a folder of them.")
    size = _piece_size(len(files), n_cores, *_IMAGES_A_PIECE)
    return [ImagePiece(place, files[start : start + size]) for start in range(0, len(files), size)]


def _sizes(place: Place) -> dict[str, int]:
    with place.being("read"):
        if not place.holds():
            raise InputError(f"The cluster's head finds no {place.name}. {SHARING}")
        return place.sizes()


def _piece_size(n_items: int, n_cores: int, least: int, most: int) -> int:
    return min(max(math.ceil(n_items / (_PIECES_A_CORE * max(n_cores, 1))), least), most)
