"""A file's bytes, unpacked."""

import bz2
import gzip
import io
import lzma
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.limits import check_file_fits, check_packed_cells, check_unpacked_size

ZIP = b"PK\x03\x04"
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_OTHER_ARCHIVES = {b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z", b"Rar!\x1a": "rar", b"\x04\x22\x4d\x18": "lz4"}
_TAR_MARK = slice(257, 263)
_TABLE_ENDINGS = {".csv", ".tsv", ".parquet", ".xlsx", ".data", ".dat"}
_BLOCK_BYTES = 2**24


def unpacker_for(start: bytes) -> Callable[[IO[bytes]], Any] | None:
    """Return what opens a file of gzip, bzip2 or xz, given its first bytes."""
    return next((unpack for mark, unpack in _UNPACKERS.items() if start.startswith(mark)), None)


def other_archive(start: bytes) -> str | None:
    """Name the kind of archive that begins so, if it is one that is not read."""
    if start[_TAR_MARK] in (b"ustar\0", b"ustar ") and b"\0" in start[: _TAR_MARK.start]:
        return "tar"
    return next((name for mark, name in _OTHER_ARCHIVES.items() if start.startswith(mark)), None)


def read_bytes(path: Path) -> bytes:
    """Read a file, and unpack it if it is compressed or is a zip that holds one table."""
    check_file_fits(path.stat().st_size, path)
    content = path.read_bytes()
    packed = io.BytesIO(content)
    if unpack := unpacker_for(content):
        content = _unpacked(unpack(packed), packed, path)
    elif content.startswith(ZIP) and (member := _table_in_zip(packed, path)):
        content = _unpacked(member, packed, path)
    if kind := other_archive(content):
        raise InputError(f"{path} is packed by {kind}. Unpack it, and give the table or the folder that it holds.")
    return content


def _table_in_zip(packed: IO[bytes], path: Path) -> IO[bytes] | None:
    """Open a zip's one table. A workbook is a zip too, and has none."""
    archive = zipfile.ZipFile(packed)
    if "[Content_Types].xml" in archive.namelist():
        return None
    files = [
        entry
        for entry in archive.infolist()
        if not entry.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in entry.filename.split("/"))
    ]
    tables = [entry for entry in files if PurePosixPath(entry.filename).suffix.lower() in _TABLE_ENDINGS] or files
    if len(tables) != 1 or tables[0].flag_bits & 1:  # the bit of a password
        held = listing([entry.filename for entry in tables], 5) or "nothing"
        raise InputError(f"{path} holds {held}. Unpack it, and give one table or a folder of images.")
    return archive.open(tables[0])


def _unpacked(stream: IO[bytes], packed: IO[bytes], path: Path) -> bytes:
    # Until its size is known to be within the limit, a large file waits on disk and not in memory.
    n_cells = 0
    with stream, tempfile.SpooledTemporaryFile(_BLOCK_BYTES) as unpacked:
        while block := stream.read(_BLOCK_BYTES):
            n_cells += sum(map(block.count, b"\n\r,;\t|"))
            check_unpacked_size(stream.tell(), packed.tell(), path)
            check_packed_cells(n_cells, packed.tell(), path)
            unpacked.write(block)
        unpacked.seek(0)
        return unpacked.read()
