"""Whole numbers stay exact, and data keeps its precision until it meets a parameter."""

import numpy as np
import pytest

import graphdl
from graphdl.ops.casts import DTYPES

TRAINS = "param w = 1; loss = mean((w * x * 0 - 1) ** 2); train { optimizer = sgd() }"
IDS = np.array([123456789, 2**53 + 1, 2**62 + 7, -(2**60) - 3])


def computed(formula, backend, x, rest=TRAINS):
    """In a model that trains in float32."""
    return graphdl.loads(f"input x: [N]; output y = {formula}; {rest}", backend=backend.name).predict({"x": x})["y"]


@pytest.mark.parametrize(
    "formula",
    ["x % 10", "x // 1000", "x % -7", "x // -1", "x - 1", "-abs(x)", "sum(x)", "max(x) - min(x)", "x - max(x) // 2"],
)
def test_whole_numbers_keep_every_digit(backend, formula):
    expected = eval(formula, {"x": IDS, "sum": np.sum, "max": np.max, "min": np.min})
    np.testing.assert_array_equal(computed(formula, backend, IDS), np.asarray(expected), strict=True)


def test_neighbouring_ids_are_told_apart(backend):
    ids = 2**60 + np.array([0, 2, 1])
    assert computed("argmax(x, axis=0)", backend, ids) == 1
    assert computed(f"x == {2**60 + 1}", backend, ids).tolist() == [0, 0, 1]
    assert computed(f"(x * 2 - {2**61}) / 4", backend, ids).tolist() == [0, 1, 0.5]


def test_a_sum_over_many_chunks_is_exact(backend):
    x = np.random.default_rng(0).integers(2**49, size=5000)
    assert computed("sum(x)", backend, x) == sum(x.tolist())
    assert computed("sum(x * 1000)", backend, x) == pytest.approx(1000 * sum(x.tolist()), rel=1e-12)


@pytest.mark.parametrize("formula", ["x ** 7", "x ** 7 - x ** 6", "x ** 7 > 10 ** 18 * x", "abs(x ** 7) / 3", "7 // x"])
def test_a_result_past_int64_carries_on_as_a_float(backend, formula):
    years = np.array([2, 0, -1999, 2024])
    with np.errstate(divide="ignore"):
        expected = eval(formula, {"x": years.astype(float)})
    np.testing.assert_allclose(computed(formula, backend, years), expected, rtol=1e-14)


def test_an_overflow_in_a_late_chunk_keeps_the_earlier_rows(backend):
    x = np.arange(40_000) ** 2
    np.testing.assert_allclose(computed("x ** 3", backend, x), x.astype(float) ** 3, rtol=1e-14)


def test_powers_of_years_are_scaled_as_floats_are(backend):
    model = "input x: [N]; output y = zscore(polynomial(x, 9))"
    found = []
    for years in (np.arange(1990, 2020), np.arange(1990.0, 2020)):
        (fitted := graphdl.loads(model, backend=backend.name)).fit({"x": years})
        found.append(fitted.predict({"x": years})["y"])
    np.testing.assert_allclose(*found, atol=1e-11)


def test_a_remainder_of_an_overflow_is_refused(backend):
    with pytest.raises(graphdl.GraphdlError, match="past the range of int64") as caught:
        computed("(x * x) % 7", backend, IDS)
    assert caught.value.span.column == 26


def test_constants_follow_the_same_rules():
    found = graphdl.loads(
        f"output a = [{2**60 + 1}, 5] % 10; output b = [2, 10 ** 6] ** 4; output c = 1.0 * [2]"
    ).predict()
    assert [(x.tolist(), x.dtype.kind) for x in found.values()] == [([7, 5], "i"), ([16, 1e24], "f"), ([2], "f")]


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_times_are_shifted_before_they_are_narrowed(backend, dtype):
    times = (1_700_000_000 + np.arange(200)).astype(dtype)
    model = graphdl.loads(f"input x: [N]; {TRAINS}; output y = w * ((x - 1.7e9) / 100)", backend=backend.name)
    np.testing.assert_array_equal(
        model.predict({"x": times})["y"], (np.arange(200) / 100).astype("float32"), strict=True
    )


@pytest.mark.parametrize(("given", "result"), [("float32", "float32"), ("uint8", "float32"), ("float64", "float64")])
def test_narrow_data_is_not_widened(backend, given, result):
    assert computed("sqrt(x / 255)", backend, np.arange(5, dtype=given)).dtype == result


def test_a_training_step_reads_the_exact_row(backend):
    model = graphdl.loads(
        "input id: [N]; param w: [10] = 0; loss = -sum(w[id % 10]); train { optimizer = sgd(lr=1), epochs = 1 }",
        backend=backend.name,
    )
    model.fit({"id": IDS})
    np.testing.assert_array_equal(model.params["w"], np.bincount(IDS % 10, minlength=10))


def test_a_position_past_float32_is_exact(backend):
    count = 2**24 + 3
    text = f"input x: [N]; param w: [{count}] = 0; output y = w[x]; output top = argmax(w); loss = sum(y)"
    model = graphdl.loads(text, backend=backend.name, precision="float32")
    model.params["w"][count - 2] = 5
    found = model.predict({"x": [count - 2, count - 3, -2]})
    assert (found["y"].tolist(), found["top"]) == ([5, 0, 5], count - 2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_astype_converts_as_numpy_does(backend, dtype):
    for x in (np.array([0, 1, -1, 300, 70_000, 2**40 + 5]), np.array([0, 0.5, 1.5, 100.9])):
        np.testing.assert_array_equal(computed(f'astype(x, "{dtype}")', backend, x), x.astype(dtype), strict=True)
        np.testing.assert_allclose(computed(f'astype(x, "{dtype}") - 1', backend, x), x.astype(dtype).astype(float) - 1)


@pytest.mark.parametrize("dtype", ["int32", "int16", "uint8"])
def test_astype_wraps_a_computed_number(backend, dtype):
    x = np.int32([2**30 + 1, -7, -(2**30) - 3])
    expected = (x.astype("int64") * 1000).astype(dtype)
    np.testing.assert_array_equal(computed(f'astype(x * 1000, "{dtype}")', backend, x), expected, strict=True)


def test_a_diagram_shows_the_exact_remainder():
    model = graphdl.loads("input x: [N]; output y = x % 1000")
    assert "= [977]" in model.diagram({"x": np.array([2**60 + 1])}, values=True).source


def test_a_tiny_or_fractional_condition_is_true(backend):
    assert computed(f"where(x, {2**60 + 1}, 0)", backend, np.array([0.5, 1e-300, 0])).tolist() == [2**60 + 1] * 2 + [0]
