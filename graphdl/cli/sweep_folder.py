"""A sweep's own folder: a new one, or the one to go on with."""

import json
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from graphdl._util import writing
from graphdl._util.notices import note
from graphdl.errors import GraphdlError
from graphdl.outputs import paths
from graphdl.runs.folder import locked_folder, resumed_folder
from graphdl.sweep.trial_store import require_same, values_of
from graphdl.training.fingerprint import Fact, data_version

LEDGER_FILE = paths.TRIALS_LOG_FILE
TABLE_FILE = paths.TRIALS_TABLE_FILE
PLOT_FILE = paths.TRIALS_PLOT_FILE
BEST_FOLDER = "best"
FACTS_FILE = paths.SWEEP_FILE


@contextmanager
def sweep_folder(name: str, chosen: Path | None, resume: bool, facts: Mapping[str, Fact]) -> Iterator[tuple[Path, str]]:
    """The folder, and a name for it that no other sweep anywhere has. If no trial is begun, nothing is left."""
    with locked_folder(f"{name}-sweep", chosen, resume) as folder:
        file = folder / FACTS_FILE
        if resume and file.exists():
            yield folder, _resumed(file, facts)
            return
        writing.remove_partial_files(folder)
        if any(path.name != ".lock" for path in folder.iterdir()):
            notes = ["give --out a new folder, or leave it out", *["--resume goes on with it"] * file.exists()]
            raise GraphdlError(f"{folder} {'already holds a sweep' if file.exists() else 'is not empty'}", notes=notes)
        note([f"{folder} has no sweep to resume, so it starts from the beginning"] * resume)
        identity = secrets.token_hex(8)
        with writing.replacing(file) as stream:
            stream.write(json.dumps({"id": identity, "facts": values_of(facts)}, indent=1).encode())
        try:
            yield folder, identity
        except GraphdlError:
            with suppress(OSError):
                if {path.name for path in folder.iterdir()} <= {file.name, ".lock"}:
                    file.unlink()
            raise


def resumed_data_version(name: str, chosen: Path | None) -> int | None:
    """The `data_version` of the sweep that would be resumed. None if there is none, or its record is damaged."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        if folder := resumed_folder(f"{name}-sweep", chosen):
            return data_version(dict(json.loads((folder / FACTS_FILE).read_bytes())["facts"]))
    return None


def _resumed(file: Path, facts: Mapping[str, Fact]) -> str:
    try:
        kept = json.loads(file.read_bytes())
        identity, before = str(kept["id"]), dict(kept["facts"])
    except (KeyError, TypeError, ValueError):
        raise GraphdlError(f"{file} is damaged", notes=["start a new sweep"]) from None
    require_same(before, facts, f"cannot resume {file.parent}", "undo the rest, or start a new sweep")
    return identity


def keep_as_best(run: Path) -> None:
    """The winner of fewer trials is not lost."""
    best = run.with_name(BEST_FOLDER)
    if best.exists():
        note([f"the earlier winner is kept as {writing.moved_aside(best, 'earlier-best-{}')}"])
    run.rename(best)


def discard(run: Path) -> None:
    shutil.rmtree(run, ignore_errors=True)
