"""ONNX's own node tests, imported and run."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import graphdl
from graphdl.interop.onnx_in.convert import convert

# The inputs that hold sizes or axes. Exporters write them as constants, but the node tests feed them at run time.
SETTINGS = {"Pad": (1, 2, 3), "Slice": (1, 2, 3, 4), "ConstantOfShape": (0,), "Resize": (1, 2, 3), "Dropout": (2,)}
SETTINGS |= dict.fromkeys(["Reshape", "Squeeze", "Unsqueeze", "Split", "Expand", "Tile", "Reduce"], (1,))


@cache
def cases():
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in node.collect_testcases(None) if not _is_random(case)}


def _is_random(case):
    """Its expected values are one draw of NumPy's."""
    return any(node.op_type.startswith("Random") for node in case.model.graph.node)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def imported(case):
    """The conversion, the inputs and the expected outputs. Raises GraphdlError for a case that is refused."""
    model, (inputs, outputs) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    feeds = {declared.name: _array(value) for declared, value in zip(model.graph.input, inputs, strict=True)}
    for node in model.graph.node:
        positions = SETTINGS.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type, ())
        for name in {node.input[at] for at in positions if at < len(node.input)} & feeds.keys():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    return (
        convert(model),
        feeds,
        dict(zip((each.name for each in model.graph.output), map(_array, outputs), strict=True)),
    )


def check(case, converted, feeds, expected, backend):
    model = graphdl.loads(converted.text, backend=backend, precision=converted.precision)
    for name, tensor in converted.tensors.items():
        (model.params if name in model.params else model.state)[name] = tensor
    theirs = converted.renamed
    results = model.predict({name: np.asarray(feeds[theirs.get(name, name)]) for name in model.declarations.inputs})
    assert len(results) == len(expected)
    for name, result in results.items():
        result, wanted = np.asarray(result), np.asarray(expected[theirs.get(name, name)])
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(result, wanted, strict=True)
        else:
            tolerances = case.rtol, max(case.atol, 2e-6)
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), *tolerances, strict=True)
