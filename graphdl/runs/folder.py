"""Creates, locks and resumes run folders, and saves models in them."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from graphdl import storage
from graphdl._util.notices import note
from graphdl._util.writing import moved_aside, reporting_write_errors
from graphdl.errors import GraphdlError
from graphdl.model import Model
from graphdl.outputs.paths import HISTORY_FILE
from graphdl.training.checkpoints import held, latest

MODEL_FILE = storage.FILE_NAME

_RUNS = Path("runs")


@contextmanager
def claimed_folder(name: str, chosen: Path | None, resume: bool = False) -> Iterator[Path]:
    """Lock a folder for a run, and remove what was made for it if no model or checkpoint gets saved."""
    with locked_folder(name, chosen, resume) as folder:
        with _writing_in(chosen or _RUNS):
            _claim(folder, resume)
        try:
            yield folder
        finally:
            with suppress(OSError):
                if not ((folder / MODEL_FILE).exists() or latest(folder)):
                    (folder / HISTORY_FILE).unlink()


@contextmanager
def locked_folder(name: str, chosen: Path | None, resume: bool) -> Iterator[Path]:
    """Lock the chosen folder, or else a new `runs/NAME-1`, or to resume the newest of those.

    This comes before training, so that an unwritable folder costs no work. New folders that stay empty are removed.
    """
    place = chosen or _RUNS
    made: list[Path] = []
    with ExitStack() as lock:
        try:
            with _writing_in(place):
                made += itertools.takewhile(lambda path: not path.exists(), [place, *place.parents])
                place.mkdir(parents=True, exist_ok=True)
                folder = chosen or (_newest_folder(name) if resume else None)
                if folder is None:
                    folder = _new_numbered_folder(name)
                    made.insert(0, folder)
                try:
                    lock.enter_context(held(folder))
                except GraphdlError:
                    made.clear()  # it is another run's
                    raise
            yield folder
        finally:
            lock.close()  # on Windows, the lock is a file in the folder
            for path in made:
                with suppress(OSError):
                    path.rmdir()  # only if it is empty


@contextmanager
def _writing_in(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise GraphdlError(f"cannot save a run in {place}: {reason}", notes=["--out names another folder"]) from None


def save_model(model: Model, folder: Path) -> None:
    """Save a model in a run folder. An earlier model there is renamed, and on failure this one is saved elsewhere."""
    path = folder / MODEL_FILE
    try:
        if os.path.exists(path):  # noqa: PTH110 (it does not raise)
            if _is_same_model(path, model):
                note([f"{folder} was finished already, and its model has not changed"])
                return
            with reporting_write_errors(path):
                note([f"the earlier model is kept as {moved_aside(path, 'model-{}.safetensors')}"])
        model.save(path)
    except GraphdlError as error:
        raise GraphdlError(error.message, notes=[_save_elsewhere(model, folder)]) from None


def _is_same_model(path: Path, model: Model) -> bool:
    try:
        saved = storage.read(path)
    except GraphdlError:
        return False
    values = {**model.params, **model.state}.items()
    return saved.is_intact and all(np.array_equal(saved.tensors.get(name, ()), value) for name, value in values)


def _save_elsewhere(model: Model, folder: Path) -> str:
    """Save the model in the working folder or else the temporary one, and return a note on the outcome."""
    for place in (Path(), None):
        with suppress(GraphdlError, OSError):
            fallback = Path(tempfile.mkdtemp(prefix="graphdl-rescued-", dir=place))
            try:
                model.save(fallback)
            except GraphdlError:
                fallback.rmdir()
                raise
            return f"the trained model is saved in {fallback} instead"
    return "make room, and " + ("--resume goes on from the last checkpoint" if latest(folder) else "run it again")


def _numbered_folders(name: str) -> dict[int, Path]:
    matches = (re.fullmatch(rf"{re.escape(name)}-([0-9]+)", path.name) for path in _RUNS.iterdir())
    return {int(match[1]): _RUNS / match[0] for match in matches if match}


def resumed_folder(name: str, chosen: Path | None) -> Path | None:
    """The folder that `locked_folder` would resume, if there is one."""
    with suppress(OSError):
        return chosen or _newest_folder(name)
    return None


def _newest_folder(name: str) -> Path | None:
    folders = _numbered_folders(name)
    return folders[max(folders)] if folders else None


def _new_numbered_folder(name: str) -> Path:
    number = max(_numbered_folders(name), default=0)
    while True:
        number += 1
        folder = _RUNS / f"{name}-{number}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def _claim(folder: Path, resume: bool) -> None:
    """Mark the folder as this run's with an empty history file, unless that would overwrite other results."""
    history = folder / HISTORY_FILE
    if resume and (folder / MODEL_FILE).exists() and not latest(folder):
        message = f"cannot resume {folder}: it holds a trained model, but no checkpoint to go on from"
        raise GraphdlError(message, notes=["train.init starts a new run from that model"])
    has_results = (folder / MODEL_FILE).exists() or latest(folder)
    if not has_results and history.exists() and history.stat().st_size:
        raise GraphdlError(f"a run in {folder} would overwrite {history}", notes=["--out names another folder"])
    with suppress(FileExistsError):
        if resume or not has_results:
            history.touch(exist_ok=resume)
            return
    notes = ["give --out another folder, or leave it out", "--resume goes on with the run that is there"]
    raise GraphdlError(f"{folder} already holds a run", notes=notes)
