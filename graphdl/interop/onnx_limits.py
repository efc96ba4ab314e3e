"""The most that one ONNX message holds."""

import math
from collections.abc import Iterable

from onnx import TensorProto, checker, helper

from graphdl.errors import GraphdlError


def check_size(weights: Iterable[TensorProto]) -> None:
    """Past this, the onnx package can neither check a model nor write it to one file."""
    size = sum(math.prod(each.dims) * helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in weights)
    if size >= checker.MAXIMUM_PROTOBUF:
        raise GraphdlError(f"the weights take {size / 1e9:.1f} GB, but an ONNX model may have at most 2 GB")
