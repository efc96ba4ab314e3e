"""An ONNX graph under construction."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, checker, helper, numpy_helper

from graphdl.errors import GraphdlError
from graphdl.graph import Dim, Size, bind, walk


class Writer:
    """Values are known by name. Positions and sizes are int64."""

    def __init__(self, dtype: str, taken: Iterable[str]) -> None:
        # The type of the numbers in the op that is being written.
        self.dtype = dtype
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        # The input whose first axis gives N.
        self.row_input: str | None = None
        self._taken = set(taken)
        self._sizes: dict[Size, str] = {}

    def name(self, stem: str) -> str:
        name, number = stem, len(self._taken)
        while name in self._taken:
            name, number = f"{stem}_{number}", number + 1
        self._taken.add(name)
        return name

    def op(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or self.name(kind.lower())
        self.nodes.append(helper.make_node(kind, inputs, [output], name=f"{kind}:{output}", **attributes))
        return output

    def outputs(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        """For an op that has several."""
        self.op(kind, *inputs, **attributes)
        self.nodes[-1].output.extend(self.name(kind.lower()) for _ in range(count - 1))
        return list(self.nodes[-1].output)

    def constant(self, value: Any, dtype: str | None = None, stem: str = "constant") -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype or self.dtype, copy=False)
        self.initializers.append(numpy_helper.from_array(array, self.name(stem)))
        return self.initializers[-1].name

    def prune(self, outputs: Iterable[str]) -> None:
        reads = {name: node.input for node in self.nodes for name in node.output}
        needed = set(walk(outputs, lambda name: reads.get(name, ())))
        self.nodes = [node for node in self.nodes if not needed.isdisjoint(node.output)]
        self.initializers = [tensor for tensor in self.initializers if tensor.name in needed]

    def cast(self, value: str, dtype: str | None = None) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def in_float32(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """For the ops that runtimes have for float32 alone."""
        if self.dtype == "float32":
            return self.op(kind, *inputs, **attributes)
        return self.cast(self.op(kind, *(self.cast(each, "float32") for each in inputs), **attributes))

    def size(self, dim: Dim) -> str:
        """An int64 scalar."""
        if isinstance(dim, int):
            return self.constant(dim, "int64")
        if dim not in self._sizes:
            at = [bind(dim, {"N": rows}) for rows in range(3)]
            if self.row_input is None or at[2] - at[1] != at[1] - at[0]:
                raise GraphdlError(f"cannot export the size {dim}: it must be k*N + c, where an input has N rows")
            rows = self.op("Gather", self.op("Shape", self.row_input), self.size(0))
            self._sizes[dim] = self.op("Add", self.op("Mul", rows, self.size(at[1] - at[0])), self.size(at[0]))
        return self._sizes[dim]

    def sizes(self, dims: Iterable[Dim]) -> str:
        """An int64 vector."""
        dims = list(dims)
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(dims, "int64")
        return self.op("Concat", *(self.op("Unsqueeze", self.size(dim), self.sizes([0])) for dim in dims), axis=0)

    def range(self, count: Dim) -> str:
        return self.op("Range", self.size(0), self.size(count), self.size(1))

    def reshape(self, value: str, shape: Iterable[Dim]) -> str:
        return self.op("Reshape", value, self.sizes(shape), allowzero=1)


def check_size(weights: Iterable[TensorProto]) -> None:
    """Past this, the onnx package can neither check a model nor write it to one file."""
    size = sum(math.prod(each.dims) * helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in weights)
    if size >= checker.MAXIMUM_PROTOBUF:
        raise GraphdlError(f"the weights take {size / 1e9:.1f} GB, but an ONNX model may have at most 2 GB")
