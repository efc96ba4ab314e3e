"""run.json: a run's scores, and where its data was. It holds no row of the data."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from graphdl import storage
from graphdl._util import writing
from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.outputs.paths import RECORD_FILE
from graphdl.outputs.printing import with_nulls


@dataclass(frozen=True)
class RunRecord:
    """The content of run.json. Paths are relative to the run folder, so that a project can move as a whole."""

    scores: Mapping[str, Mapping[str, float | None]]
    rows: dict[str, int]
    optimizer: str | None
    # None if the run started from a saved model, whose own paths are never opened.
    model_folder: str | None
    working_folder: str
    data: str | None
    inputs: dict[str, str]
    data_checksum: str
    params_checksum: str


def write_record(folder: Path, record: RunRecord) -> None:
    with writing.replacing(folder / RECORD_FILE) as stream:
        stream.write(json.dumps(with_nulls(asdict(record)), indent=1).encode())


def read_record(folder: Path) -> RunRecord | None:
    """Read and validate a folder's run.json, if it has one."""
    file = folder / RECORD_FILE
    if not file.is_file():
        return None
    try:
        record = RunRecord(**json.loads(file.read_bytes()))
        for path in (record.model_folder or "", record.working_folder, record.data or "", *record.inputs.values()):
            (folder / path).resolve()
        for count in (*record.rows.values(), *(x for scores in record.scores.values() for x in scores.values())):
            format(count or 0, "g")
    except (AttributeError, OSError, RecursionError, TypeError, ValueError):
        raise GraphdlError(f"{file} is damaged", notes=["delete it, and give the data with --data FILE"]) from None
    return record


def data_checksum(sets: Mapping[str, Dataset]) -> str:
    """A checksum of the data and its split. Arrays that several sets share count once."""
    named = {id(array): (f"{part} {name}", array) for part, data in sets.items() for name, array in data.arrays.items()}
    indices = {part: data.index for part, data in sets.items() if data.index is not None}
    return storage.checksum(dict(named.values()) | indices)
