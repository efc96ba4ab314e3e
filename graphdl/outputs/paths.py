"""Checks of the paths that callers give, and the names of the files in run and sweep folders."""

import os
import reprlib
from pathlib import Path

from graphdl.errors import GraphdlError

HISTORY_FILE = "history.csv"
RECORD_FILE = "run.json"

SWEEP_FILE = "sweep.json"
TRIALS_LOG_FILE = "trials.jsonl"
TRIALS_TABLE_FILE = "trials.csv"
TRIALS_PLOT_FILE = "trials.svg"

# A name with no suffix is a folder of images.
PREDICTION_SUFFIXES = (".csv", ".npz", ".parquet", ".png", ".jpg", ".jpeg", "")
DIAGRAM_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
REPORT_SUFFIXES = (".html", ".htm")


def as_path(path: object, suffixes: tuple[str, ...] = ()) -> Path:
    """Check that an argument is a path, with one of the `suffixes` if there are any."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise GraphdlError(f"expected a path, but got {reprlib.repr(path)}")
    if suffixes and Path(path).suffix.lower() not in suffixes:
        *others, last = filter(None, suffixes)
        choices = f"{', '.join(others)} or {last}" if others else last
        raise GraphdlError(f"{os.fspath(path)!r} must end in {choices}")
    return Path(path)
