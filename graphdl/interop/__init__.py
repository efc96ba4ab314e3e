"""Models in from, and out to, other tools. Each needs an extra, which is imported on first use."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from graphdl._util.extras import requires_extra
from graphdl.model import Model
from graphdl.outputs.paths import as_path
from graphdl.outputs.protected import replacing

if TYPE_CHECKING:
    from onnx import ModelProto

    from graphdl.interop.estimators import GraphdlClassifier, GraphdlRegressor

__all__ = ["GraphdlClassifier", "GraphdlRegressor", "from_onnx", "to_onnx"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with requires_extra("sklearn"):
        from graphdl.interop import estimators

    return getattr(estimators, name)


def to_onnx(model: Model, outputs: Iterable[str] | None = None, *, file: str | Path | None = None) -> "ModelProto":
    """Export a model as ONNX, with `training` false.

    Args:
        model: The model.
        outputs: The top-level values to export. By default they are the outputs.
        file: An .onnx file to write it to.

    Returns:
        The ONNX model.
    """
    destination = None if file is None else as_path(file, (".onnx",))
    if destination:
        model.protected_files().check([destination])
    with requires_extra("onnx"):
        from graphdl.interop.onnx_out.export import exported

    proto = exported(model, outputs)
    if destination:
        with replacing(destination) as stream:
            stream.write(proto.SerializeToString())
    return proto


def from_onnx(onnx_file: str | Path, dlm_file: str | Path, until: Sequence[str] = ()) -> Model:
    """Write an ONNX model as a .dlm file with its weights beside it, and load that. No file is overwritten."""
    with requires_extra("onnx"):
        from graphdl.interop.onnx_in.files import import_file

    return import_file(Path(onnx_file), Path(dlm_file), [until] if isinstance(until, str) else until)
