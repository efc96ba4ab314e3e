"""Makes a sweep's folder, or opens the one to resume."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from graphdl._util import writing
from graphdl._util.notices import note
from graphdl.errors import GraphdlError
from graphdl.outputs.paths import SWEEP_FILE
from graphdl.runs.folder import locked_folder, resumed_folder
from graphdl.training.fingerprint import Fact, data_version
from graphdl.tuning.trial_store import require_same, values_of

BEST_FOLDER = "best"


@contextmanager
def sweep_folder(name: str, chosen: Path | None, resume: bool, facts: Mapping[str, Fact]) -> Iterator[tuple[Path, str]]:
    """Lock the folder, and give it with the sweep's unique id. If no trial is begun, nothing is left behind."""
    with locked_folder(f"{name}-sweep", chosen, resume) as folder:
        file = folder / SWEEP_FILE
        if resume and file.exists():
            yield folder, _resumed_id(file, facts)
            return
        writing.remove_partial_files(folder)
        if any(path.name != ".lock" for path in folder.iterdir()):
            notes = ["give --out a new folder, or leave it out", *["--resume goes on with it"] * file.exists()]
            raise GraphdlError(f"{folder} {'already holds a sweep' if file.exists() else 'is not empty'}", notes=notes)
        note([f"{folder} has no sweep to resume, so it starts from the beginning"] * resume)
        sweep_id = secrets.token_hex(8)
        with writing.replacing(file) as stream:
            stream.write(json.dumps({"id": sweep_id, "facts": values_of(facts)}, indent=1).encode())
        try:
            yield folder, sweep_id
        except GraphdlError:
            with suppress(OSError):
                if {path.name for path in folder.iterdir()} <= {file.name, ".lock"}:
                    file.unlink()
            raise


def resumed_data_version(name: str, chosen: Path | None) -> int | None:
    """The `data_version` of the sweep that would be resumed. None if there is none, or its record is damaged."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        if folder := resumed_folder(f"{name}-sweep", chosen):
            return data_version(dict(json.loads((folder / SWEEP_FILE).read_bytes())["facts"]))
    return None


def _resumed_id(file: Path, facts: Mapping[str, Fact]) -> str:
    try:
        saved = json.loads(file.read_bytes())
        sweep_id, before = str(saved["id"]), dict(saved["facts"])
    except (KeyError, TypeError, ValueError):
        raise GraphdlError(f"{file} is damaged", notes=["start a new sweep"]) from None
    require_same(before, facts, f"cannot resume {file.parent}", "undo the rest, or start a new sweep")
    return sweep_id


def keep_as_best(run: Path) -> None:
    """Rename a run folder to `best`. An earlier winner is moved aside."""
    best = run.with_name(BEST_FOLDER)
    if best.exists():
        note([f"the earlier winner is kept as {writing.moved_aside(best, 'earlier-best-{}')}"])
    run.rename(best)
