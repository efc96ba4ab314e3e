"""Outputs as files."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphdl.runs import image_outputs
from graphdl.runs import table_outputs
from graphdl.runs.protected import ProtectedFiles, check_not_a_run
from graphdl.runs.replacing import replacing
from graphdl.data.tables.integers import long_rows
from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph import Array, N, Shape, show
from graphdl.graph.model import ModelGraph
from graphdl.inference.blanks import NO_CLASS
from graphdl._util.wording import printable
from graphdl._util.writing import faults_named


def require_values(graph: ModelGraph, asked: list[str]) -> None:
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
    at_risk = image_outputs.files_at_risk(file, shapes, sources) if image_outputs.is_folder(file) else []
    protected.check([file, *at_risk], image_outputs.takes_images(file))
    if image_outputs.takes_images(file):
        image_outputs.check_images(file, shapes)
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
    with faults_named(file):
        if image_outputs.takes_images(file):
            image_outputs.write_images(file, outputs, shapes, sources)
            return
        outputs = with_files(outputs, shapes, sources)
        with replacing(file) as stream:
            if kind == ".npz":
                _write_archive(stream, outputs)
            else:
                write = table_outputs.write_parquet if kind == ".parquet" else table_outputs.write_csv
                write(stream, table_outputs.columns(outputs, labels))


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
