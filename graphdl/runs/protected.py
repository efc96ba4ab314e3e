"""The files that no command may write over: those that a model or its run names, and those of any trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from graphdl.runs.record import RECORD_FILE, read_record
from graphdl.cli.request import SETS, file_names
from graphdl.runs.folder import HISTORY_FILE, MODEL_FILE
from graphdl.cli.sweep_folder import FACTS_FILE, LEDGER_FILE, PLOT_FILE, TABLE_FILE
from graphdl.data.readers.files import is_image
from graphdl.data.readers.image_folder import files_under
from graphdl.errors import GraphdlError
from graphdl.lang import ModelFile
from graphdl.storage import is_saved_model
from graphdl.training.checkpoints import latest


def check_not_a_run(file: Path) -> None:
    """Refuse a file of any trained model. A link may lead to one, whatever its own name."""
    target = _real(file)
    is_in_run = target.name.lower() in (HISTORY_FILE, RECORD_FILE) and (
        target.with_name(MODEL_FILE).exists() or latest(target.parent)
    )
    if is_in_run or target.suffix.lower() == ".safetensors":
        raise GraphdlError(f"{file} belongs to a trained model, so nothing can be written there")


@dataclass
class ProtectedFiles:
    """A model's text, imports and data, and the data that the command was given. Its `init` is a trained model."""

    model: Path
    paths: list[Path]
    # Relative paths whose starting folder is not known, as in a saved model that has no run.json or has moved
    names: list[Path] = field(default_factory=list)

    @staticmethod
    def of(path: Path, file: ModelFile, given: Iterable[str | Path | None] = ()) -> "ProtectedFiles":
        """`file` is the model that was loaded from `path`."""
        protected = ProtectedFiles(path, [*map(Path, filter(None, given))])
        if is_saved_model(path):
            protected._add_saved(file)
        else:
            protected.paths += [(path.parent if is_in_text else Path()) / name for name, is_in_text in _named(file)]
        return protected

    def _add_saved(self, file: ModelFile) -> None:
        folder = _real(self.model) if self.model.is_dir() else _real(self.model).parent
        record = None
        with suppress(GraphdlError):
            record = read_record(folder)
        starts = {True: record and record.model_folder, False: record and record.working_folder}
        named = [(starts[is_in_text], name) for name, is_in_text in _named(file)]
        named += [(".", name) for name in (record.data, *record.inputs.values()) if name] if record else []
        for start, name in named:
            if start:
                self.paths.append(folder / start / name)
            if not (start and _identity(folder / start / name)):
                self.names.append(Path(*(part for part in Path(name).parts if part != "..")))
        if (folder.parent / FACTS_FILE).exists():
            self.paths += [folder.parent / name for name in (FACTS_FILE, LEDGER_FILE, TABLE_FILE, PLOT_FILE)]

    def check(self, destinations: Sequence[Path], are_images: bool = False) -> None:
        """Refuse to replace any of these files, under whatever name, or to add images to a folder of data."""
        targets = {_real(each): each for each in destinations}
        paths = [*self.paths, *self._matches([*targets, *destinations])]
        folders = [path for path in paths if os.path.isdir(path)]  # noqa: PTH112 (it does not raise)
        if are_images or any(map(is_image, targets)):
            places = {place for target in targets for place in (target, *target.parents)}
            for folder in folders:
                if not places.isdisjoint(map(_real, [folder, *folder.iterdir()])):
                    raise GraphdlError(
                        f"{os.path.normpath(folder)} is the model's own data, so images cannot go into it"
                    )
        existing = {identity: each for each in destinations if (identity := _identity(each))}
        for folder in folders if existing else []:
            with suppress(GraphdlError):  # a folder that cannot be read is no reason to refuse other files
                paths += filter(is_image, files_under(folder))
        for path in paths:
            identity = _identity(path)
            if clash := existing.get(identity) if identity else targets.get(_real(path)):
                message = f"{clash} is the model's own data or one of its files, so nothing can be written there"
                raise GraphdlError(message, notes=["choose another name"])

    def _matches(self, destinations: Sequence[Path]) -> list[Path]:
        """What exists under each of `names`, from any folder above a destination, the model or the working folder."""
        if not self.names:
            return []
        nearby = {Path.cwd(), _real(self.model), *(each.absolute().parent for each in destinations)}
        starts = {start for place in nearby for start in (place, *place.parents)}
        return [start / name for name in self.names if name.parts for start in starts if _identity(start / name)]


def _named(file: ModelFile) -> Iterator[tuple[str, bool]]:
    """Each path that a model names, and whether it does so in its text rather than in an override."""
    headers = [file.header]
    if file.overrides:
        # The files that an override stands in for are still the model's.
        with suppress(GraphdlError):
            headers.append(ModelFile.from_sources(file.sources).header)
    yield from ((name, True) for name in file.sources)
    for header in headers:
        for setting in filter(None, map(header.data.get, SETS)):
            yield from ((name, setting.span is not None) for name in file_names(setting.value))


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise for a loop of links, or for a name that no file can have."""
    with suppress(ValueError):
        return Path(os.path.realpath(path))
    return path


def _identity(path: Path) -> tuple[int, int] | None:
    """What all the names of one file have in common, or None if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
