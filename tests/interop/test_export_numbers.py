"""Exported models keep their digits."""

import numpy as np
import pytest

import graphdl
from graphdl.interop import to_onnx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run(model, **arrays):
    """The first output of the export, for arrays that are converted to the types that it declares."""
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    feeds = {name: np.asarray(arrays[name], dtype) for name, dtype in dtypes(exported.graph.input).items()}
    return onnxruntime.InferenceSession(exported.SerializeToString()).run(None, feeds)[0]


def dtypes(declared):
    return {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type).name for x in declared}


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("formula", "function"),
    [("log1p(x)", np.log1p), ("expm1(x)", np.expm1), ("softplus(x)", lambda x: np.logaddexp(0, x))],
)
def test_functions_near_zero(formula, function, precision):
    sizes = np.geomspace(1e-30, 80, 400)
    x = np.concatenate([sizes, -sizes, [0, -1, np.inf, -np.inf]]).astype(precision)
    got = run(graphdl.loads(f"input x: [N]; output y = {formula}", precision=precision), x=x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, function(x.astype(float)), rtol=8 * np.finfo(precision).eps)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("sign", "function"), [("//", np.floor_divide), ("%", np.mod)])
def test_division_with_a_remainder(sign, function, precision):
    numbers = np.array([0, 0.1, 0.3, 0.7, 1, 3, 6, 9, 987654336, np.inf], precision)
    a, b = (each.ravel() for each in np.meshgrid(*[np.concatenate([numbers, -numbers])] * 2))
    got = run(graphdl.loads(f"input a: [N]; input b: [N]; output y = a {sign} b", precision=precision), a=a, b=b)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, function(a, b), rtol=np.finfo(precision).eps)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(("size", "dilation"), [(2, 4), (3, 2), (3, 4)])
def test_dilated_pools(kind, size, dilation):
    text = f'input x: [N, 9, 1]; output y = {kind}pool(x, {size}, stride=1, padding="same", dilation={dilation})'
    x, border = np.random.default_rng(0).normal(size=(2, 9, 1)) - 2, (size - 1) * dilation // 2
    padded = np.pad(x, [(0, 0), (border, border), (0, 0)], constant_values=np.nan)
    windows = [padded[:, at * dilation :][:, :9] for at in range(size)]
    expected = (np.nanmax if kind == "max" else np.nanmean)(windows, axis=0)
    np.testing.assert_allclose(run(graphdl.loads(text, precision="float32"), x=x), expected, rtol=1e-5)
