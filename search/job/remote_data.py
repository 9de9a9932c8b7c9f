"""Data that is named by a URI, such as s3://bucket/rows.csv."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from treetune.inputs.errors import InputError

_WEB = ("http", "https")
_SCHEMES = (*_WEB, "s3", "gs", "gcs", "abfs", "abfss", "hdfs", "file")
_TIMEOUT_SECONDS = 60


def is_uri(source: object) -> bool:
    """Say whether `source` is text that begins with a scheme."""
    return isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", source) is not None


def shown(source: str) -> str:
    """Return a path or URI as it may be printed: without the query, which in a signed link is the secret."""
    return source.partition("?")[0] if is_uri(source) else source


def check_uri(uri: str) -> None:
    """Refuse a URI that cannot be read, or that holds a password."""
    parts = urlsplit(uri)
    if parts.scheme not in _SCHEMES:
        raise InputError(f"{parts.scheme}:// cannot be read. Use a path, or one of: {', '.join(_SCHEMES)}.")
    if parts.password:
        raise InputError(
            "The data's URI holds a password, which would be stored with the job. Put it in the environment of "
            "the machine that reads the data: for s3://, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def fetch(uri: str, folder: Path) -> Path:
    """Copy a file, or a folder of images, into the new `folder`. It keeps its name, which tells its format."""
    check_uri(uri)
    parts = urlsplit(uri)
    folder.mkdir(parents=True)
    copy = folder / (Path(unquote(parts.path)).name.strip(".") or "data")
    try:
        if parts.scheme in _WEB:
            _download(uri, copy)
        else:
            _copy_from_file_system(uri, copy)
    except (OSError, ValueError) as error:
        raise InputError(f"{shown(uri)} cannot be read: {str(error).replace(uri, shown(uri))}") from None
    return copy


def _download(uri: str, copy: Path) -> None:
    from urllib.request import urlopen

    with urlopen(uri, timeout=_TIMEOUT_SECONDS) as response, copy.open("wb") as file:
        shutil.copyfileobj(response, file)


def _copy_from_file_system(uri: str, copy: Path) -> None:
    from pyarrow import fs

    system, path = fs.FileSystem.from_uri(uri)
    if system.get_file_info(path).type == fs.FileType.Directory:
        copy.mkdir()
        # An object store allows such a key, and pyarrow would follow it out of the folder.
        for entry in system.get_file_info(fs.FileSelector(path, recursive=True)):
            if ".." in entry.path.removeprefix(path).split("/"):
                raise ValueError(f"the name {entry.path!r} leads out of the folder. Rename or remove it.")
    fs.copy_files(path, str(copy), source_filesystem=system)
