"""Integer graphs keep their values and types through an import, and through a new export."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from graphdl.interop import to_onnx  # noqa: E402
from tests.interop.test_import_opsets import imported, parsed  # noqa: E402

LARGE = np.array([[2**60 + 1, -(2**55) - 3, 7], [-5, 987654321, 2**31 + 1]])
SMALL = np.array([[100, -7, 3], [-128, 5, -1]])
TABLE = ", ".join(str((-3) ** power) for power in range(20, 39))


def run(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("given", "result", "steps", "x"),
    [
        ("int64", "float", "i = Mod(x, three) y = Gather(floats, i)", LARGE),
        ("int64", "int64", "i = Mod(x, three) y = Gather(table, i)", LARGE),
        ("int64", "int64", "y = Div(x, three)", LARGE),
        ("int64", "int64", "y = Mod<fmod = 1>(x, three)", SMALL),
        ("int64", "int64", "m = Mul(x, x) y = Mod(m, three)", LARGE),
        ("int64", "int64", "y = Clip(x, three)", LARGE),
        ("int64", "int64", "y = Pad(x, pads, huge)", LARGE),
        ("int64", "int64", "s = Shape(x) c = ConstantOfShape<value = int64[1] {16777217}>(s) y = Add(x, c)", LARGE),
        ("int64", "int64", "y = ReduceMean<axes = [1]>(x)", SMALL),
        ("int64", "int64", "y = Pow(x, three)", SMALL),
        ("int64", "int32", "y = Cast<to = 6>(x)", LARGE),
        ("int64", "bool", "y = Equal(x, huge)", LARGE),
        ("int32", "int32", "y = ReduceMean<axes = [0]>(x)", SMALL),
        ("int32", "float", "s = Mul(x, x) t = Mul(s, s) u = Mul(t, t) y = Cast<to = 1>(u)", SMALL),
        ("int8", "int8", "y = Add(x, x)", SMALL),
        ("uint8", "float", "c = Cast<to = 1>(x) y = Div(c, floats)", SMALL),
        ("bool", "bool", "y = Not(x)", SMALL > 0),
        ("float", "int64", "y = Cast<to = 7>(x)", SMALL / 3),
        ("float", "int64", "y = ArgMax<axis = 1>(x)", SMALL),
        ("float", "double", "y = Cast<to = 11>(x)", SMALL / 3),
    ],
)
def test_values_and_types_are_kept(given, result, steps, x, tmp_path):
    constants = f"""int64 three = {{3}}, int64 huge = {{{2**60 + 1}}}, int64[4] pads = {{0, 1, 0, 1}},
        float[3] floats = {{2, 4, 8}}, int64[19] table = {{{TABLE}}}"""
    model = parsed(f"g ({given}[n, 3] x) => ({result}[?, ?] y) <{constants}> {{ {steps} }}", 17)
    x = x.astype(given.replace("float", "float32"))
    ours, expected = imported(model, tmp_path), run(model, x)
    np.testing.assert_array_equal(ours.predict({"x": x})["y"], expected, strict=True)
    np.testing.assert_array_equal(run(to_onnx(ours), x), expected, strict=True)
