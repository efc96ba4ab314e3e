"""Which files of a folder are its images, in what order, and of what class."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from graphdl._util.wording import counted, one_line
from graphdl.data.readers.files import is_image
from graphdl.data.tables.parsing import clean
from graphdl.errors import GraphdlError, Span
from graphdl.graph import Array

# What operating systems leave behind, beside all that starts with a dot
_LITTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"})
_HELD_OUT = frozenset({"test", "testing", "val", "valid", "validation"})


@dataclass(frozen=True)
class ImageFolder:
    path: Path
    images: list[Path]
    notices: list[str]

    @staticmethod
    def at(path: Path, span: Span | None) -> "ImageFolder":
        files = files_under(path)
        images, others = [file for file in files if is_image(file)], [file for file in files if not is_image(file)]
        example = f", such as {one_line(str(others[0].relative_to(path)))}" if others else ""
        skipped = [f"{path}: skipped {counted(len(others), 'file')} of other kinds{example}"] if others else []
        if not images:
            raise GraphdlError(f"{path} is a folder with no images in it", span, skipped)
        return ImageFolder(path, images, skipped)

    def labels(self, span: Span | None) -> Array:
        """For each image, the name of the subfolder that it is under. Folders that are all numbered give integers."""
        depth = len(self.path.parts)
        if loose := [image for image in self.images if len(image.parts) == depth + 1]:
            message = f"{one_line(str(loose[0]))} has no label, as it is not in a subfolder"
            raise GraphdlError(message, span, [f"put each class in its own folder, such as {self.path / 'cats'}"])
        labels = [clean(image.parts[depth]) for image in self.images]
        names = {label.casefold() for label in labels}
        if names & {"train", "training"} and names & _HELD_OUT:
            message = f"the subfolders of {self.path} are sets for training and testing, not classes"
            raise GraphdlError(message, span, ["name each under its own key: data { train = …, test = … }"])
        are_numbered = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names)
        return np.array(labels, np.int64 if are_numbered else str)


def files_under(folder: Path) -> list[Path]:
    """The files at any depth, less hidden ones, in an order that is the same on every system."""
    files, seen = [], set()
    for place, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        here = Path(place)
        if (real := here.resolve()) in seen:
            raise GraphdlError(f"{one_line(place)} leads by a link to a folder that was read already")
        seen.add(real)
        folders[:] = _visible(folders)
        files += [here / name for name in _visible(names)]
    return files


def _unreadable(error: OSError) -> NoReturn:
    raise GraphdlError(f"cannot read {one_line(str(error.filename))}: {error.strerror}")


def _visible(names: list[str]) -> list[str]:
    return sorted((name for name in names if name[0] != "." and name.lower() not in _LITTER), key=_counting_order)


def _counting_order(name: str) -> tuple[list[str | int], str]:
    """2.png comes before 10.png."""
    parts = re.split("([0-9]+)", clean(name).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
