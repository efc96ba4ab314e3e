"""An ONNX model as .dlm text and the tensors that go with it."""

import inspect
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator

from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph import Array, N, bind, show
from graphdl.interop.onnx_in import einsum, layers, pointwise, recurrent, tensors  # noqa: F401
from graphdl.interop.onnx_in.script import ROWS, Last, Script, Unsupported, Value, refuse_if
from graphdl.lang.model_file import column_owner
from graphdl.wording import one_line

_WHOLE_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, *_WHOLE_TYPES)
_OLDEST_OPSET = 7
_MOST_FOLDED_ENTRIES = 1 << 24
# Constants are worked out by ONNX's own evaluator, for the ops that are known to be safe on any input.
_MOVES = {"Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze", "Where"}
_FOLDED = {*pointwise.RULES, *_MOVES, "Cast", "Constant", "Range", "ReduceProd"}


@dataclass(frozen=True)
class Converted:
    text: str
    tensors: dict[str, Array]
    precision: str
    # ONNX's name for each input and output, where the language cannot have it.
    renamed: dict[str, str]


def convert(model: ModelProto, until: Sequence[str] = ()) -> Converted:
    """`until` names nodes or values that become the outputs; all that follows them is dropped."""
    model = onnx.shape_inference.infer_shapes(inline_local_functions(model) if model.functions else model)
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), _OLDEST_OPSET)
    if opset < _OLDEST_OPSET:
        raise GraphdlError(f"the model has opset {opset}, but graphdl reads {_OLDEST_OPSET} and later")
    return _Conversion(
        model, opset, [_value_of(model, name) for name in until] or [each.name for each in model.graph.output]
    ).run()


def _value_of(model: ModelProto, name: str) -> str:
    known = {node.name: node.output[0] for node in model.graph.node} | {
        out: out for node in model.graph.node for out in node.output
    }
    if name not in known:
        raise GraphdlError(f"the model has no node or value named {name}", notes=did_you_mean(name, known))
    return str(known[name])


class _Conversion:
    def __init__(self, model: ModelProto, opset: int, outputs: list[str]) -> None:
        graph, self._outputs, self._script = model.graph, outputs, Script(opset)
        self._graph, self._readers = graph, Counter(outputs)
        self._nodes: list[NodeProto] = []
        for node in reversed(graph.node):
            if any(self._readers[name] for name in node.output if name):
                self._nodes.insert(0, node)
                self._readers.update(node.input)
        self._types = {
            each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info, *graph.output)
        }
        self._types |= {each.name: each.data_type for each in graph.initializer}
        self._values: dict[str, Value] = {}
        self._problems: dict[str, None] = {}

    def run(self) -> Converted:
        script = self._script
        for weight in (each for each in self._graph.initializer if self._readers[each.name]):
            self._constant(weight.name, array := _array(weight), is_weight=array.dtype.kind == "f")
        inputs = [each for each in self._graph.input if self._readers[each.name] and each.name not in self._values]
        given, results = self._spellings([each.name for each in inputs])
        for each in inputs:
            self._input(each, given[each.name])
        for node in self._nodes:
            self._try(node)
        if self._problems:
            raise GraphdlError(f"cannot import this model: graphdl has nothing for {'; '.join(self._problems)}")
        for name, spelling in results.items():
            script.add(f"output {spelling} = {self._values[name]}")
        is_single = TensorProto.DOUBLE not in self._types.values() and TensorProto.FLOAT in self._types.values()
        renamed = {ours: theirs for theirs, ours in [*given.items(), *results.items()] if ours.strip("`") != theirs}
        return Converted(*script.finished(), "float32" if is_single else "float64", renamed)

    def _spellings(self, inputs: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        """Those of the inputs and of the outputs. All that keep their names have them before any name is made up."""
        script = self._script
        given = {name: script.keep(name) for name in inputs}
        own = {
            name: script.keep(name)
            for name in self._outputs
            if name not in given and not column_owner(name, self._outputs)
        }
        return (
            {name: spelling or script.name(name) for name, spelling in given.items()},
            {name: own.get(name) or script.name(name) for name in self._outputs},
        )

    def _input(self, declared: onnx.ValueInfoProto, name: str) -> None:
        kind = declared.type.tensor_type
        dims = [dim.dim_value if dim.HasField("dim_value") else None for dim in kind.shape.dim]
        if not declared.type.HasField("tensor_type") or kind.elem_type not in (*_TYPES, TensorProto.UINT8):
            self._problems[f"the type of the input {declared.name}"] = None
        elif None in dims[1:] or not kind.HasField("shape"):
            self._problems[f"a free size other than the first in the input {declared.name} (export it at one size)"] = (
                None
            )
        elif 0 in dims:
            self._problems[f"a size of 0 in the input {declared.name}"] = None
        else:
            shape = tuple(N if dim is None else dim for dim in dims)
            self._script.add(f"input {name}: {show(shape)}")
            self._values[declared.name] = Value(self._script, name, shape, names={False: name})

    def _constant(self, name: str, array: Array, **kind: Any) -> None:
        self._values[name] = Value(
            self._script,
            name,
            array.shape,
            array,
            readers=self._readers[name],
            is_zero=not np.count_nonzero(array),
            **kind,
        )

    def _try(self, node: NodeProto) -> None:
        """Convert a node, or note why not. Nodes after a failure are still checked by name, so all are told at once."""
        kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        try:
            if any(name and name not in self._values for name in node.input):
                refuse_if(kind not in {*tensors.RULES, *_FOLDED, "CastLike", "Shape", "Size"}, "")
            else:
                self._convert(kind, node, [self._values.get(name) for name in node.input])
                ends = [self._values[name] for name in node.output if name in self._outputs]
                refuse_if(any(0 in end.shape for end in ends), "an empty result")
        except (Unsupported, GraphdlError) as error:
            reason = error.message if isinstance(error, GraphdlError) else str(error)
            self._problems[f"{kind} with {reason}" if reason else kind] = None
        except (ArithmeticError, LookupError, ValueError):
            # ONNX's checker does not compare axes and positions with the shapes.
            self._problems[f"{kind} with settings that do not fit its inputs"] = None

    def _convert(self, kind: str, node: NodeProto, inputs: list[Value | None]) -> None:
        given, script = [x for x in inputs if x], self._script
        attributes = {each.name: _attribute(each) for each in node.attribute}
        if kind in ("Shape", "Size"):
            shape = np.array(bind(given[0].shape, {"N": ROWS}), np.int64)
            cut = slice(attributes.get("start"), attributes.get("end"))
            return self._constant(
                node.output[0], shape[cut] if kind == "Shape" else np.array(shape.prod()), is_size=True
            )
        if kind == "Identity" and given[0].is_weight:
            # PyTorch stores parameters that happen to be equal once. Training must be free to move them apart.
            given[0].readers -= 1
            return self._constant(node.output[0], given[0].array, is_weight=True)
        if _can_fold(kind, given, attributes):
            return self._fold(node, given)
        types = {
            self._types.get(name, TensorProto.FLOAT) for name in (*node.output, *node.input[kind == "Cast" :]) if name
        }
        for odd in types.difference(_TYPES):
            raise Unsupported(f"the type {TensorProto.DataType.Name(odd).lower()}")
        script.stem = node.name or node.output[0]
        if kind in ("Cast", "CastLike") or kind in pointwise.RULES:
            results: Any = self._pointwise(kind, node, inputs, attributes)
        else:
            refuse_if(kind not in tensors.RULES, "")
            takes_outputs = "outputs" in inspect.signature(tensors.RULES[kind]).parameters
            extra = (
                {"outputs": [self._readers[name] > 0 and name != "" for name in node.output]} if takes_outputs else {}
            )
            results = _called(tensors.RULES[kind], script, *inputs, **attributes, **extra)
        if isinstance(results, np.ndarray):
            return self._constant(node.output[0], results)
        results = results if isinstance(results, list) else [results]
        refuse_if(
            any(name and self._readers[name] for name in node.output[len(results) :]), f"{len(node.output)} outputs"
        )
        pairs = zip(node.output, results, strict=False)
        self._values |= {name: script.value(result, name) for name, result in pairs if name}
        # So that a recurrent layer can tell that it starts from nothing.
        if (kind in ("Slice", "Expand") and given[0].is_zero) or (
            kind == "ConstantOfShape" and not attributes.get("value")
        ):
            self._values[node.output[0]].is_zero = True
        return None

    def _fold(self, node: NodeProto, given: list[Value]) -> None:
        if node.op_type == "Range":
            start, stop, step = (float(x.array) for x in given)
            refuse_if(not abs(stop - start) <= _MOST_FOLDED_ENTRIES * abs(step), "so many entries, or one for each row")
        feeds = {name: self._values[name].constant for name in node.input if name}
        results = ReferenceEvaluator(node, opsets={"": self._script.opset}).run(None, feeds)
        for name, result in zip(node.output, results, strict=False):
            self._constant(name, np.asarray(result), is_size=any(x.holds_rows for x in given))

    def _pointwise(
        self, kind: str, node: NodeProto, inputs: list[Value | None], attributes: dict[str, Any]
    ) -> str | Last:
        """Channels stay last if they are last in every operand that has any."""
        result, source = self._types.get(node.output[0]), self._types.get(node.input[0])
        rule = (pointwise.WHOLE_RULES if result in _WHOLE_TYPES else {}).get(
            kind.removesuffix("Like"), pointwise.RULES.get(kind)
        )
        if kind.startswith("Cast"):
            inputs, attributes = inputs[:1], {}
            is_exact = result not in _WHOLE_TYPES or source in _WHOLE_TYPES
            rule = "{} != 0".format if result == TensorProto.BOOL else "{}".format if is_exact else rule
        shaped = [x for x in inputs if x and x.rank]
        is_last = any(x.is_last for x in shaped) and all(
            x.rank == shaped[0].rank and (x.is_last or x.constant is not None) for x in shaped
        )
        text = _called(rule, *(x and x.spelt(is_last) for x in inputs), **attributes)
        return Last(text) if is_last else str(text)


def _can_fold(kind: str, given: list[Value], attributes: dict[str, Any]) -> bool:
    if kind not in _FOLDED or any(x.constant is None or (x.is_weight and x.constant.size > 1) for x in given):
        return False
    if not any(x.holds_rows for x in given):
        return True
    # ROWS can stand for N only while the result is still k*N + c.
    if kind == "Div":
        return not given[1].holds_rows and not np.any(given[0].array % given[1].array)
    if kind == "Mul":
        return not all(x.holds_rows for x in given)
    if kind == "Cast":
        return attributes["to"] in (TensorProto.INT32, TensorProto.INT64)
    if kind == "Equal":
        return not _may_be_zero(given[0].array.astype(np.int64) - given[1].array)
    return kind in (*_MOVES, "Add", "Sub", "Neg", "Range", "ReduceProd")


def _may_be_zero(gaps: Array) -> bool:
    """Whether any k*N + c crosses 0 as the rows grow."""
    slopes = np.round(gaps / ROWS)
    return bool(np.any(slopes * (gaps - slopes * ROWS) < 0))


def _called(rule: Any, *args: Any, **attributes: Any) -> Any:
    """An attribute that a rule does not know is refused, never passed over."""
    try:
        return rule(*args, **attributes)
    except TypeError as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        raise Unsupported(f"the attribute {unknown[1]}" if unknown else "these inputs") from None


def _array(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError):
        raise GraphdlError(f"the model's tensor {one_line(tensor.name)} is damaged") from None


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else _array(value) if isinstance(value, TensorProto) else value
