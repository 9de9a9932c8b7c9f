"""The images that a table's column names."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from treetune.inputs.cells import as_texts, describe_rows
from treetune.inputs.errors import InputError, listing
from treetune.inputs.images.pictures import Pictures, image_files
from treetune.inputs.images.pixels import SUFFIXES
from treetune.inputs.tables import RawTable, TableFile, TableSource, find_column

_SAMPLED_CELLS = 20


def columns_of_files(table: RawTable) -> list[str]:
    """Name the columns whose cells end as image files do."""
    head = table.cells.head(_SAMPLED_CELLS).to_numpy(object)
    endings = tuple(SUFFIXES)
    return [
        name
        for name, cells in zip(table.cells, head.T, strict=True)
        if sum(isinstance(cell, str | Path) and str(cell).strip().lower().endswith(endings) for cell in cells)
        > len(cells) / 2
    ]


def find_image_column(table: RawTable, trained_on: str) -> str:
    """Find the column of files in a new table: the one that training had, or else the only one."""
    found = find_column(table.cells, trained_on) if trained_on else None
    candidates = [found] if found else columns_of_files(table)
    if len(candidates) != 1:
        wanted = f"the column {trained_on!r}" if trained_on else "one column"
        raise InputError(f"This model takes images, not a table, unless that has {wanted} of their files.")
    return candidates[0]


def folder_of(source: TableSource) -> Path:
    """Return the folder from which a table's paths count: its file's own, or for a frame the working one."""
    path = source.path if isinstance(source, TableFile) else source
    return Path(path).expanduser().parent if isinstance(path, str | Path) else Path()


def listed_pictures(cells: pd.Series, folder: Path) -> Pictures:
    """Find each cell's file. One that is not found is later told as unreadable.

    Raises:
        InputError: None is found, or a name fits several files.
    """
    finder = _Finder(folder)
    names = as_texts(cells).tolist()
    found = [finder.files_for(name) for name in names]
    for place, files in enumerate(found):
        if len(files) > 1:
            where = describe_rows(cells.index[[place]])
            raise InputError(f"{names[place]!r} ({where}) may be any of {listing(files, 3)}. Write its folder too.")
    if names and not any(found):
        raise InputError(
            f"No file of column {cells.name!r}, such as {names[0]!r}, is in the folder {folder.resolve()} or below it. "
            "Put the table beside the images' folder, or write their whole paths."
        )
    return Pictures(names, [files[0] if files else folder / name for name, files in zip(names, found, strict=True)])


class _Finder:
    """Looks for a path from the table's folder, from the working one, and at last by its end below the first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files_for(self, name: str) -> list[Path]:
        if not name:
            return []
        written = PurePosixPath(name.replace("\\", "/"))
        for path in (self._folder / name, self._folder / written, Path(written)):
            if path.is_file():
                return [path]
        parents = written.parts[:-1]
        return [file for file in self._by_name.get(written.name, ()) if file.parts[-len(parents) - 1 : -1] == parents]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Every image below the folder, by its name with and without its ending."""
        by_name = defaultdict(list)
        for file in image_files(self._folder):
            by_name[file.name].append(file)
            by_name[file.stem].append(file)
        return by_name
