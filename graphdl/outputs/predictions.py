"""Outputs as files."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphdl._util.wording import printable
from graphdl._util.writing import reporting_write_errors
from graphdl.data.tables.integers import long_rows
from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph import Array, N, Shape, show
from graphdl.graph.model import ModelGraph
from graphdl.inference.blanks import NO_CLASS
from graphdl.outputs import images, tables
from graphdl.outputs.protected import ProtectedFiles, check_not_a_run, replacing


def no_results_error(path: Path, graph: ModelGraph) -> GraphdlError:
    notes = ["mark a value to print, as in `output y = 2 + 3`, or give a `loss` to train"]
    if graph.values:
        notes.append(f"to see a value without changing the file, run it with --output {list(graph.values)[-1]}")
    return GraphdlError(f"{path} has no output, loss or metric", notes=notes)


def require_values(graph: ModelGraph, asked: Sequence[str]) -> None:
    for name in asked:
        if name not in graph.values:
            notes = did_you_mean(name, graph.values) or [f"the named values are {', '.join(graph.values)}"]
            raise GraphdlError(f"the model has no value named {name}", notes=notes)


def check_destination(
    file: Path, shapes: Mapping[str, Shape], protected: ProtectedFiles, sources: Sequence[Path]
) -> None:
    """Refuse now what `write_outputs` would fail at after the work is done, and what would replace a protected file."""
    if not file.parent.is_dir():
        raise GraphdlError(f"cannot write {file}: there is no folder {file.parent}")
    if not shapes:
        raise GraphdlError(f"there is nothing to write to {file}", notes=["declare an `output`, or give --output NAME"])
    check_not_a_run(file)
    at_risk = images.files_at_risk(file, shapes, sources) if images.is_folder(file) else []
    protected.check([file, *at_risk], images.takes_images(file))
    if images.takes_images(file):
        images.check_images(file, shapes)
    elif file.suffix.lower() != ".npz":
        check_one_table(shapes)


def check_one_table(shapes: Mapping[str, Shape]) -> None:
    if len({shape[:1] or (1,) for shape in shapes.values()}) > 1:
        listed = ", ".join(f"{name} is {show(shape)}" for name, shape in shapes.items())
        raise GraphdlError(
            f"the outputs do not fit one table, as their numbers of rows differ: {listed}",
            notes=["choose some with --output NAME, or write a .npz file"],
        )


def write_outputs(
    file: Path,
    outputs: Mapping[str, Array],
    shapes: Mapping[str, Shape],
    labels: Mapping[str, list[Any]],
    sources: Sequence[Path],
) -> None:
    """`shapes` are the declared ones, and `labels` names the entries of the last axis of some outputs.

    `sources` are the files that the rows came from, if each has its own.
    """
    kind = file.suffix.lower()
    with reporting_write_errors(file):
        if images.takes_images(file):
            images.write_images(file, outputs, shapes, sources)
            return
        outputs = with_files(outputs, shapes, sources)
        with replacing(file) as stream:
            if kind == ".npz":
                _write_archive(stream, outputs)
            else:
                write = tables.write_parquet if kind == ".parquet" else tables.write_csv
                write(stream, tables.columns(outputs, labels))


def with_files(
    outputs: Mapping[str, Array], shapes: Mapping[str, Shape], sources: Sequence[Path]
) -> Mapping[str, Array]:
    """Rows that came from image files start with their file's name."""
    if sources and all(shape[:1] == (N,) for shape in shapes.values()):
        return {"file": np.array([printable(source.as_posix()) for source in sources]), **outputs}
    return outputs


def _write_archive(stream: IO[bytes], outputs: Mapping[str, Array]) -> None:
    # np.savez would take an output named `file` for its own argument.
    with zipfile.ZipFile(stream, "w") as archive:
        for name, value in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _unmasked(value), allow_pickle=False)


def _unmasked(value: Array) -> Array:
    """An .npy file has no mask. A blank class is -1, and other integers become floats with NaN, or text if long."""
    if not isinstance(value, np.ma.MaskedArray) or value.fill_value == NO_CLASS:
        return np.ma.filled(value)
    if len(long_rows(value.compressed())):
        return np.where(value.mask, "", value.data.astype(str))
    return np.where(value.mask, np.nan, value.data)
