"""Rows that stay in a file until they are indexed."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import InputError
from treetune.inputs.shards.rows import LARGEST_WHOLE_BYTES, chunks_of, is_sharded, sharded


@dataclass(frozen=True)
class _FileShard:
    """An open file's rows. It is mapped anew for each fetch, or every page that was read would stay in this process."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        return np.asarray(np.memmap(self.file, self.dtype, "r", self.offset, self.shape)[rows])

    def __del__(self) -> None:
        self.file.close()


def spooled(chunks: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate at least one array in a temporary file, which lasts as long as the result."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the shard closes it)
    n_rows = 0
    try:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).data)
            n_rows += len(chunk)
        file.flush()
    except OSError as error:
        raise InputError(
            f"The images cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room, or use a smaller --image-size."
        ) from error
    shard = _FileShard(file, 0, (n_rows, *chunk.shape[1:]), chunk.dtype)
    return sharded([shard], [n_rows], chunk) if n_rows else chunk


def save_rows(path: Path, x: NDArray[Any]) -> None:
    """Write an array, sharded or not, as `numpy.save` does."""
    if not is_sharded(x):
        np.save(path, x, allow_pickle=False)
        return
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": x.dtype.str, "fortran_order": False, "shape": x.shape})
        file.writelines(chunk.data for chunk in chunks_of(x))


def load_rows(path: Path) -> NDArray[Any]:
    """Open what `save_rows` wrote. A table or a few images are mapped into memory, and many images are sharded."""
    mapped = np.load(path, mmap_mode="r")
    if mapped.ndim < 4 or mapped.nbytes <= LARGEST_WHOLE_BYTES or not mapped.flags.c_contiguous:
        return np.asarray(mapped)
    return sharded([_FileShard(path.open("rb"), mapped.offset, mapped.shape, mapped.dtype)], [len(mapped)], mapped)
