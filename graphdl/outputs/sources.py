"""Finds the files that a model's data comes from."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphdl.data import Prepared
from graphdl.data.readers.files import is_image

SETS = ("train", "validation", "test")


def paths_in(source: Any) -> Iterator[Path]:
    """The paths in a data source: a path, a list of image files, or a map of those. Arrays and tables have none."""
    if isinstance(source, str | os.PathLike):
        yield Path(source)
    elif isinstance(source, Mapping | Prepared):
        for each in source.values() if isinstance(source, Mapping) else source.read_from or ():
            yield from paths_in(each)
    elif isinstance(source, list | tuple) and all(map(_is_image_path, source)):
        yield from map(Path, source)


def _is_image_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and is_image(Path(item))
