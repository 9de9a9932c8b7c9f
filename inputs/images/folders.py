"""The splits and classes of a folder of images, as data sets are downloaded."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from treetune.inputs.errors import InputError, listing
from treetune.inputs.images.pictures import image_files, is_hidden

_SPLIT_NAMES = {
    "train": re.compile(r"(train|training|trn)(set|data|dataset|images)?"),
    "test": re.compile(r"(test|testing|tests|tst)(set|data|dataset|images)?"),
    "validation": re.compile(r"(val|valid|validate|validation|eval|evaluation|dev|holdout)(set|data|dataset|images)?"),
}

Classes = dict[Path, str]
"""Each image's label, by its file."""


@dataclass(frozen=True)
class _Folder:
    """A folder, and all images at any depth below it."""

    path: Path
    files: list[Path]

    @property
    def loose(self) -> list[Path]:
        return [file for file in self.files if file.parent == self.path]

    @property
    def children(self) -> list["_Folder"]:
        """Those that hold images."""
        by_name = defaultdict(list)
        for file in self.files:
            if file.parent != self.path:
                by_name[file.parts[len(self.path.parts)]].append(file)
        return [_Folder(self.path / name, files) for name, files in by_name.items()]

    @property
    def split(self) -> str | None:
        """The split that its name says it is, as `Training`, `seg_test` and `test1` do."""
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.path.name).lower())
        return next((split for split, name in _SPLIT_NAMES.items() if any(map(name.fullmatch, words))), None)

    def without_extra_levels(self) -> "_Folder":
        """Go down through folders that hold nothing but one folder of folders."""
        children = self.children
        is_extra = len(children) == 1 and children[0].children and len(children[0].loose) < len(children[0].files) / 2
        return children[0].without_extra_levels() if is_extra and len(self.loose) < len(children[0].files) else self


def find_splits(path: Path, warnings: list[str]) -> tuple[Classes, Classes | None]:
    """Return the training images of a folder, and its test images if it has labelled ones."""
    root = _Folder(path, image_files(path)).without_extra_levels()
    children = root.children
    splits = defaultdict(list)
    for child in children:
        splits[child.split].append(child)
    # A class may be called "train" too, beside "car" and "bus".
    if splits["train"] and (splits["test"] or splits["validation"] or len(children) == 1 or _has_classes(splits)):
        return _from_split_folders(root, splits, warnings)
    if children and all(_is_split_inside(child) for child in children):
        return _from_split_classes(root, warnings)
    return _classes(root, warnings), None


def _has_classes(splits: dict[str | None, list[_Folder]]) -> bool:
    """Tell whether `train` alone holds folders, and the others, such as `to_predict`, only loose images."""
    return len(splits["train"][0].children) > 1 and not any(other.children for other in splits[None])


def _from_split_folders(
    root: _Folder, splits: dict[str | None, list[_Folder]], warnings: list[str]
) -> tuple[Classes, Classes | None]:
    if len(splits["train"]) > 1:
        names = listing([folder.path.name for folder in splits["train"]])
        raise InputError(f"{root.path} has several folders to train on: {names}. Give one of them, and --test.")
    train = _classes(splits["train"][0].without_extra_levels(), warnings)
    tests = [folder.without_extra_levels() for folder in splits["test"]]
    # Keras wants unlabelled images in a folder too, so one whose classes are all unknown has none.
    labelled = [test for test in tests if {child.path.name for child in test.children} & set(train.values())]
    _warn_unused(root, splits["validation"], "validation images are drawn from those to train on", warnings)
    _warn_unused(root, [test for test in tests if test not in labelled], "it has no folders of the classes", warnings)
    _warn_unused(root, [*splits[None], *labelled[1:]], "it is neither the training nor the test images", warnings)
    return train, _classes(labelled[0], warnings) if labelled else None


def _warn_unused(root: _Folder, folders: list[_Folder], reason: str, warnings: list[str]) -> None:
    if folders:
        names = listing([folder.path.relative_to(root.path) for folder in folders])
        warnings.append(f"{names} in {root.path} is not used: {reason}.")


def _is_split_inside(class_folder: _Folder) -> bool:
    splits = {child.split for child in class_folder.children}
    return not class_folder.loose and "train" in splits and None not in splits


def _from_split_classes(root: _Folder, warnings: list[str]) -> tuple[Classes, Classes | None]:
    """Read CLASS/train and CLASS/test."""
    by_split: dict[str | None, Classes] = defaultdict(dict)
    for class_folder in root.children:
        for part in class_folder.children:
            by_split[part.split] |= dict.fromkeys(part.files, class_folder.path.name)
    if by_split["validation"]:
        warnings.append(f"The validation folders in {root.path} are not used: those images are drawn from train.")
    return by_split["train"], by_split["test"] or None


def _classes(folder: _Folder, warnings: list[str]) -> Classes:
    path = folder.path
    classes = {file: child.path.name for child in folder.children for file in child.files}
    if not classes:
        raise InputError(
            f"{path} has no images in class folders. Put each class's images in {path}/CLASS/, "
            "or give a table of their files and labels."
        )
    if folder.loose:
        loose = listing([file.name for file in folder.loose], 5)
        warnings.append(f"Images in {path} that are in no class folder are left out: {loose}.")
    empty = {child.name for child in path.iterdir() if child.is_dir() and not is_hidden(child)} - set(classes.values())
    if empty:
        warnings.append(f"Folders in {path} that hold no images are left out: {listing(sorted(empty))}.")
    return classes
