"""Exported models keep their digits."""

import numpy as np
import pytest
from scipy import special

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


def fitted(formula, x):
    """A model that trains, so its precision is float32."""
    text = f"input x: [N]; input y: [N]; output p = dense({formula}, 1); loss = mse(p, y)"
    model = graphdl.loads(text, backend="numpy")
    model.fit({"x": x, "y": np.linspace(0, 1, len(x))}, optimizer="adam(lr=0.01)", epochs=2)
    return model


TIMES = 1_650_000_000 + 3 * np.arange(40)


@pytest.mark.parametrize(
    ("formula", "x", "dtype"),
    [
        ("zscore(x)", TIMES, "float64"),
        ("minmax(x)", TIMES + 0.5, "float64"),
        ("zscore(x)", 51.5 + 1e-6 * np.arange(40), "float64"),
        ("(x - 1.65e9) / 100", TIMES, "float64"),
        ("sin(x / 60)", TIMES, "float64"),
        ("x % 10", TIMES + 0.25, "float64"),
        ("x % 10", 2**60 + np.arange(40), "int64"),
        ("x - 1650000000000000000", TIMES[0] * 10**9 + np.arange(40), "int64"),
        ("x == 1650000003", TIMES, "int64"),
        ("embedding(x // 3 % 7, 7, 2)", TIMES, "int64"),
        ("x", np.arange(40), "float32"),
        ("zscore(x)", 2005 + np.arange(40) % 3, "float32"),
        ("zscore(x)", np.geomspace(1e9, 1e13, 40), "float32"),
        ("log(x) * (x > 0.5)", np.linspace(0.1, 3, 40), "float32"),
        ("x // 16", np.arange(40, dtype=np.uint8), "float32"),
    ],
)
def test_an_input_has_64_bits_only_where_the_answers_need_them(formula, x, dtype):
    model = fitted(formula, x)
    graph = to_onnx(model).graph
    assert dtypes([*graph.input, *graph.output]) == {"x": dtype, "p": "float32"}
    np.testing.assert_allclose(run(model, x=x), model.predict({"x": x})["p"], rtol=1e-4, atol=1e-4)


def test_an_ordinary_model_holds_no_float64():
    graph = onnx.shape_inference.infer_shapes(to_onnx(fitted("zscore(x)", np.arange(40.0)))).graph
    assert set(dtypes(graph.value_info).values()) <= {"float32", "int64"}


def test_an_output_with_a_large_offset_keeps_its_digits():
    text = "input x: [N]; input t: [N]; output p = unscale(dense(x, 1), t); loss = mse(p, t)"
    model, x = graphdl.loads(text, backend="numpy"), np.linspace(-1, 1, 40)
    model.fit({"x": x, "t": TIMES}, optimizer="adam()", epochs=1)
    np.testing.assert_allclose(run(model, x=x), model.predict({"x": x})["p"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint16", "bool", "float32", "float64"])
def test_astype_sets_the_type_of_an_input_and_an_output(dtype):
    model = graphdl.loads(f'input x: [N]; output y = astype(astype(x, "{dtype}") * 100, "{dtype}")')
    assert dtypes(to_onnx(model).graph.input) == {"x": dtype}
    x = np.array([0, 1, 120]).astype(dtype)
    np.testing.assert_array_equal(run(model, x=x), (x.astype(np.int64) * 100).astype(dtype), strict=True)


def test_a_convolution_of_integers_is_exact():
    model = graphdl.loads('input x: [N, 5, 1]; output y = conv(astype(x, "int64"), [[[-1]], [[1]]])')
    x = 2**55 + np.arange(10).reshape(2, 5, 1) ** 2
    np.testing.assert_array_equal(run(model, x=x), np.diff(x, axis=1), strict=True)


@pytest.mark.parametrize(("start", "dtype"), [(20.5, "float32"), (1.65e9, "float64")])
def test_a_difference_of_columns_is_widened_if_they_are_large(start, dtype, tmp_path):
    x = start + np.arange(40.0).reshape(20, 2) ** 1.5
    np.savetxt(tmp_path / "d.csv", np.c_[x, np.arange(20)], delimiter=",", header="begin,end,y", comments="")
    text = "input x: [N, 2] from rest; input y: [N]; output p = dense(x[:, 1] - x[:, 0], 1); loss = mse(p, y)"
    (tmp_path / "m.dlm").write_text(f'{text}\ndata {{ train = "d.csv" }}')
    model = graphdl.load(tmp_path / "m.dlm", backend="numpy")
    model.fit(optimizer="adam()", epochs=1)
    assert dtypes(to_onnx(model).graph.input) == {"x": dtype}
    np.testing.assert_allclose(run(model, x=x), model.predict({"x": x})["p"], rtol=1e-4)


def test_integers_that_pass_int64_on_the_way_to_a_float():
    model = graphdl.loads('input x: [N, 8]; t = astype(x, "int64"); output y = mean(t, axis=1) + sqrt(t * t)[:, 0]')
    x = TIMES.reshape(5, 8) * 10**9
    np.testing.assert_allclose(run(model, x=x), x.mean(1) + x[:, 0], rtol=1e-14)


AS_IN_NUMPY = ["tan", "arctan", "arcsin", "arccos", "sinh", "cosh", "log2", "log10", "round", "sort", "cumsum"]
FUNCTIONS = {f"{name}(x)": getattr(np, name) for name in AS_IN_NUMPY}
FUNCTIONS |= {
    "erfc(x)": special.erfc,
    "log(normal_cdf(x))": special.log_ndtr,
    "lgamma(abs(x))": lambda x: special.gammaln(abs(x)),
}
FUNCTIONS |= {"arctan2(x, x[::-1])": lambda x: np.arctan2(x, x[::-1]), "median(x[2:])": lambda x: np.median(x[2:])}


@pytest.mark.parametrize("formula", FUNCTIONS)
def test_functions_keep_their_digits_in_float64(formula):
    sizes = np.concatenate([np.geomspace(1e-30, 1e6, 200), np.linspace(0, 5, 21), [710.3]])
    x = np.concatenate([sizes, -sizes / 2, [np.inf, np.nan]])[:: 1 if "cumsum" in formula else -1]
    got = run(graphdl.loads(f"input x: [N]; output y = {formula}", precision="float64"), x=x)
    with np.errstate(all="ignore"):
        # onnxruntime's sine and cosine are right only to about 1e-16, not to 16 digits.
        np.testing.assert_allclose(got, FUNCTIONS[formula](x), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize(
    "formula",
    [
        "inv(x)",
        "logdet(x)",
        "cholesky(x + 1.5 * eye(4))",
        "grad(sin(inv(x)), x)",
        "grad(sin(cumsum(sort(x[:3], 1), 0)), x)",
        "grad(grad(sin(quantile(x[:3], [0.2, 0.5], 2)), x) ** 2, x)",
        "round(x, 2) + round(100 * x, -1)",
    ],
)
def test_matrices_and_gradients_of_sorting(formula):
    x = np.random.default_rng(0).normal(size=(30, 4, 4))
    x[3], x[4, 0, 0], x[5, 2, 1], x[6], x[7] = 1, 0, np.nan, -np.eye(4), x[7] @ x[7].T
    model = graphdl.loads(f"input x: [N, 4, 4]; output y = {formula}", precision="float64", backend="numpy")
    np.testing.assert_allclose(run(model, x=x), model.predict({"x": x})["y"], rtol=1e-8, atol=1e-12)


def test_whole_numbers_are_sorted_and_summed_exactly():
    x = np.array([2**55 + 3, 2**55 + 1, 2**55 + 2])
    model = graphdl.loads('input x: [N]; output y = round(cumsum(sort(astype(x, "int64"))), 1)')
    np.testing.assert_array_equal(run(model, x=x), np.cumsum(np.sort(x)), strict=True)


def test_a_large_matrix_is_refused_at_its_line():
    with pytest.raises(graphdl.GraphdlError, match="ONNX has no op for inv") as caught:
        to_onnx(graphdl.loads("input x: [40, 40]\noutput y = inv(x)"))
    assert caught.value.span.line == 2


@pytest.mark.parametrize("values", [1234567890123456789 + np.arange(4), 1.7e9 + np.arange(4) / 4])
def test_an_output_that_repeats_a_column_keeps_its_digits(values):
    table = pytest.importorskip("pandas").DataFrame({"key": values, "x": [1.0, 2, 3, 4], "y": [2.0, 4, 6, 9]})
    model = graphdl.loads(
        "input key: [N]; input x: [N]; input y: [N]; param a = 1; output row = key; output p = a * x; loss = mse(p, y)"
    )
    model.fit(table, epochs=1)
    assert run(model, key=values, x=table.x).tolist() == values.tolist()
