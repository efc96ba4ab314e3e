"""run.json: a run's scores, and where its data was. It holds no row of the data."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from graphdl import storage
from graphdl._util import writing
from graphdl.cli.request import Request
from graphdl.cli.results import Result, with_nulls
from graphdl.data import Dataset, Prepared
from graphdl.errors import GraphdlError

RECORD_FILE = "run.json"


@dataclass(frozen=True)
class Record:
    """Paths start at the run folder, so that a project can move as a whole."""

    scores: dict[str, dict[str, float | None]]
    rows: dict[str, int]
    optimizer: str | None
    # None if the run went on from a saved model, whose own paths are never opened.
    model_folder: str | None
    working_folder: str
    data: str | None
    inputs: dict[str, str]
    data_checksum: str
    params_checksum: str


def write_record(folder: Path, request: Request, prepared: Prepared, result: Result) -> None:
    def relative(path: Path) -> str:
        try:
            return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
        except ValueError:  # it is on another drive
            return path.resolve().as_posix()

    scores, rows = result.scores, result.rows
    if result.folds:
        scores, rows = {**scores, "mean of folds": result.folds.mean}, {**rows, "mean of folds": result.folds.rows}
    record = Record(
        with_nulls(scores),
        rows,
        result.optimizer,
        None if storage.is_saved_model(request.path) else relative(request.path.parent),
        relative(Path()),
        relative(request.data) if request.data else None,
        {name: relative(file) for name, file in request.inputs.items()},
        data_checksum(prepared.sets),
        storage.checksum(result.params),
    )
    with writing.replacing(folder / RECORD_FILE) as stream:
        stream.write(json.dumps(asdict(record), indent=1).encode())


def read_record(folder: Path) -> Record | None:
    file = folder / RECORD_FILE
    if not file.is_file():
        return None
    try:
        record = Record(**json.loads(file.read_bytes()))
        for path in (record.model_folder or "", record.working_folder, record.data or "", *record.inputs.values()):
            (folder / path).resolve()
        for count in (*record.rows.values(), *(x for scores in record.scores.values() for x in scores.values())):
            format(count or 0, "g")
    except (AttributeError, OSError, RecursionError, TypeError, ValueError):
        raise GraphdlError(f"{file} is damaged", notes=["delete it, and give the data with --data FILE"]) from None
    return record


def data_checksum(sets: Mapping[str, Dataset]) -> str:
    """It covers the split too. Sets that come from one source share its arrays, which count once."""
    named = {id(array): (f"{part} {name}", array) for part, data in sets.items() for name, array in data.arrays.items()}
    indices = {part: data.index for part, data in sets.items() if data.index is not None}
    return storage.checksum(dict(named.values()) | indices)
