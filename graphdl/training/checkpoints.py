"""The files from which a run goes on, and the lock that keeps a folder to one run."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter

import safetensors

from graphdl import storage
from graphdl._util import writing
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.training.fingerprint import Fact, changes, data_version

CHECKPOINT_FILE = "checkpoint.safetensors"
# Where the last step left off, from which a finished run can take more epochs.
LAST_STEP_FILE = "last-step.safetensors"

_FORMAT = "1"
_LEAST_SECONDS_BETWEEN = 10.0
# Writing takes at most one part in this many of the time.
_SPACING = 100

_held: set[tuple[int, int, Path]] = set()


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other processes and threads out of a folder. The system lets go when a process dies."""
    key = os.getpid(), threading.get_ident(), folder.resolve()
    if key in _held:
        yield
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Windows cannot lock a folder.
        descriptor = writing.lock_file(folder / ".lock" if sys.platform == "win32" else folder)
    except BlockingIOError:
        raise GraphdlError(f"another run is using {folder}", notes=["wait for it to end, or stop it"]) from None
    except OSError as error:
        raise GraphdlError(f"cannot save a run in {folder}: {error.strerror}") from None
    _held.add(key)
    try:
        yield
    finally:
        _held.remove(key)
        os.close(descriptor)


def latest(folder: Path) -> Path | None:
    """The file that a run in this folder would go on from."""
    return next((path for path in (folder / CHECKPOINT_FILE, folder / LAST_STEP_FILE) if path.exists()), None)


def facts_in(folder: Path) -> Mapping[str, str]:
    """The fingerprint of the run in a folder. It is empty if there is no readable checkpoint, which `load` reports."""
    with suppress(OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        if path := latest(folder):
            with safetensors.safe_open(path, "numpy") as file:
                return dict(json.loads(file.metadata()["facts"]))
    return {}


def data_version_in(folder: Path) -> int | None:
    """The `data_version` of the run in a folder, if it has one."""
    return data_version(facts) if (facts := facts_in(folder)) else None


@dataclass
class Checkpoints:
    """Those of one fit, in a folder that is held."""

    folder: Path
    describe: Callable[[], Mapping[str, Fact]]
    # Why the latest one could not be written. Training goes on without it.
    failure: str | None = None
    _due: float = 0.0

    @cached_property
    def _facts(self) -> Mapping[str, Fact]:
        return self.describe()

    @property
    def is_due(self) -> bool:
        return perf_counter() >= self._due

    def write(self, tensors: Mapping[str, Array], is_last: bool = False) -> None:
        facts = json.dumps({key: fact.value for key, fact in self._facts.items()})
        began = perf_counter()
        try:
            path = self.folder / (LAST_STEP_FILE if is_last else CHECKPOINT_FILE)
            storage.write_tensors(path, tensors, {"graphdl_checkpoint": _FORMAT, "facts": facts})
            if is_last:
                (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)
            self.failure = None
        except GraphdlError as error:
            self.failure = error.message
        self._due = perf_counter() + max(_LEAST_SECONDS_BETWEEN, (perf_counter() - began) * _SPACING)

    def load(self) -> dict[str, Array] | None:
        """Read the latest one, if there is any. It is refused if anything that it depends on has changed."""
        writing.remove_partial_files(self.folder)
        path = latest(self.folder)
        if path is None:
            return None
        damaged = GraphdlError(f"the checkpoint {path} is damaged", notes=["start a new run in another folder"])
        try:
            tensors, metadata = storage.read_tensors(path)
        except OSError as error:
            raise GraphdlError(f"cannot read {path}: {error.strerror or error}") from None
        except (safetensors.SafetensorError, AttributeError, TypeError, ValueError):
            raise damaged from None
        if metadata.pop("checksum", None) != storage.checksum(tensors, metadata):
            raise damaged
        if metadata.get("graphdl_checkpoint") != _FORMAT:
            raise GraphdlError(f"{path} is not a checkpoint that this version of graphdl can read")
        if found := changes(json.loads(metadata["facts"]), self._facts):
            message, span = f"cannot resume {self.folder}: {'; '.join(found)}", next(filter(None, found.values()), None)
            raise GraphdlError(message, span, ["only epochs may change: undo the rest, or start a new run"])
        return tensors
