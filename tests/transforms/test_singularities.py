"""Gradients where 0 meets infinity."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import graphdl
from graphdl.graph import walk
from graphdl.ops.arithmetic import chain

DOSE = np.array([0, 0.02, 0.06, 0.11, 0.22, 0.56, 1.1])
RATE = np.array([3.0, 62, 101, 131, 155, 196, 204])
HILL = """input dose: [N]; input rate: [N]
param top = 200; param half = 0.1; param n = 0.8
output p = {}
loss = sse(p, rate)"""
HILL_FORMS = [
    "top - top / (1 + (dose / half) ** n)",
    "top / (1 + (half / dose) ** n)",
    "top / (1 + exp(-n * log(dose / half)))",
    "top * sigmoid(n * (log(dose) - log(half)))",
    "top * dose ** n / (half ** n + dose ** n)",
    "top / (1 + exp(stack([log(dose), ones([N])], 1) @ stack([-n, n * log(half)])))",
]
# Each is finite at t = 0, where a naive chain rule gives NaN.
SINGULAR = [
    "sqrt(k * t)",
    "(t * k) ** 0.5",
    "sqrt(t / (1 / k))",
    "sqrt(-(k * -t))",
    "sqrt(1 - exp(-k * t))",
    "sqrt((1 + k * t) ** 2 - 1)",
    "sqrt(sum(stack([k * t, sin(k * t)], 1) ** 2, axis=1))",
    "sqrt(stack([t, t * t], 1) @ stack([k, k * k]))",
    "std(stack([k * t, t], 1), axis=1)",
    "t ** k",
    "where(t != 0, sin(k * t) / t, 1)",
    "where(t != 0, k * (sin(k * t) / (k * t)) ** 2, k)",
    "where(t > 0, k * log(t), 0)",
    "where(t > 1, k * sqrt(k * t - 1), 0)",
    "k / (1 + k * exp(k * (900 - 100 * t)))",
    "exp(-k / t)",
    "tanh(k / t)",
]


def values(formula, backend, k, t):
    text = f"input t: [N]; k = {k!r}; output y = sum({formula}); output first = grad(y, k)"
    return graphdl.loads(f"{text}; output second = grad(first, k)", backend=backend.name).predict({"t": t})


@pytest.mark.parametrize("formula", SINGULAR)
def test_a_factor_of_zero_wins(backend, formula):
    below, here, above = (values(formula, backend, 0.4 + step, [0.0, 9.0]) for step in (-1e-6, 0, 1e-6))
    assert here["first"] == pytest.approx((above["y"] - below["y"]) / 2e-6, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("formula", ["sqrt(k * t)", "where(t != 0, sin(k * t) / t, 1)", "exp(-k / t)", "t ** k"])
def test_the_rule_holds_for_second_derivatives(backend, formula):
    below, here, above = (values(formula, backend, 0.4 + step, [0.0, 9.0]) for step in (-1e-6, 0, 1e-6))
    assert here["second"] == pytest.approx((above["first"] - below["first"]) / 2e-6, rel=1e-5)


@pytest.mark.parametrize(
    "formula", ["0 * sqrt(k * t)", "where(t > 0, sin(k * t) / t, 1)", "where(t > 0, k * log(t), 0)", "0 * exp(k * t)"]
)
def test_a_nan_from_the_data_comes_out(backend, formula):
    assert np.isnan(values(formula, backend, 0.4, [np.nan, 9.0])["first"])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("sqrt(2 * k)", np.inf), ("sqrt([0, 1, 2] @ [k, k, k])", np.inf), ("log(k)", np.inf), ("sqrt(k - 1)", np.nan)],
)
def test_a_real_singularity_stays(backend, formula, expected):
    model = graphdl.loads(f"k = 0; output first = grad({formula}, k)", backend=backend.name)
    np.testing.assert_equal(model.predict()["first"], expected)


@pytest.mark.parametrize("solver", ["levenberg_marquardt()", "lbfgs()"])
@pytest.mark.parametrize("form", HILL_FORMS)
def test_a_curve_with_a_control_row_is_fitted(form, solver):
    model = graphdl.loads(HILL.format(form))
    model.fit({"dose": DOSE, "rate": RATE}, optimizer=solver)
    expected, _ = curve_fit(lambda x, top, half, n: top - top / (1 + (x / half) ** n), DOSE, RATE, [200, 0.1, 0.8])
    np.testing.assert_allclose(list(model.params.values()), expected, rtol=1e-4)


def test_a_distance_between_equal_rows_trains(backend):
    model = graphdl.loads(
        """input u: [N, 2]; input v: [N, 2]; input y: [N]
        apart = dense(u, 3, name="t") - dense(v, 3, name="t")
        loss = mse(sqrt(sum(apart ** 2, axis=1)), y)""",
        backend=backend.name,
    )
    u, v = np.random.default_rng(0).normal(size=(2, 40, 2))
    v[::4] = u[::4]
    data = {"u": u, "v": v, "y": 2 * np.linalg.norm(u - v, axis=1)}
    model.fit(data, optimizer="adam(lr=0.05)", epochs=100)
    assert model.evaluate(data)["loss"] < 1e-3


@pytest.mark.parametrize("loss", ["std(w * x)", "rmse(w * x, 0 * x)"])
def test_a_deviation_whose_square_underflows_has_no_gradient(backend, loss):
    model = graphdl.loads(f"input x: [N]; param w = 1; loss = {loss}", backend=backend.name, precision="float32")
    assert model.gradients({"x": np.float32([1e-30, 0, 0])}) == (0, {"w": 0})


@pytest.mark.parametrize("layer", ["dense(log(x), 3)", "conv1d(log(x), 3, 2)"])
def test_a_layer_takes_an_infinite_input_in_one_product(backend, layer):
    text = f"input x: [N, 4, 2]; loss = sum(tanh({layer}))"
    model = graphdl.loads(text, backend=backend.name, precision="float64")
    x = np.random.default_rng(0).uniform(0.5, 2, (5, 4, 2))
    x[1, 2, 0] = 0
    found = model.gradients({"x": x})[1]
    for name, nearby in model.gradients({"x": x + 1e-300})[1].items():
        np.testing.assert_allclose(found[name], nearby, rtol=1e-9)
    graph = model.declarations
    grads = graphdl.transforms.gradients(graph.loss, [each.node for each in graph.params.values()])
    assert [node.op.name for node in walk(graphdl.transforms.to_primitives(grads))].count("contract") == 2


def test_an_ordinary_network_does_not_pay_for_the_rule():
    model = graphdl.loads("""input x: [N, 6, 4]; input y: [N] of 3
    h = x |> zscore |> dense(8) |> layernorm |> attention(2, causal=true) |> gelu |> lstm(5) |> dropout(0.1)
    loss = cross_entropy(softmax(dense(h, 3)), y) + rmse(h[:, 0], y) + std(h)""")
    graph = model.declarations
    found = graphdl.transforms.gradients(graph.loss, [each.node for each in graph.params.values()], training=True)
    assert not [node for node in walk(graphdl.transforms.to_primitives(found, True)) if node.op is chain]


@pytest.mark.parametrize("solver", ["levenberg_marquardt()", "lbfgs()", "gradient_descent()"])
def test_a_solver_that_cannot_start_names_the_op_and_the_row(solver):
    model = graphdl.loads("input x: [N]; input y: [N]\nparam a = 1\nloss = sse(exp(a) * log(x), y)")
    with pytest.raises(graphdl.GraphdlError, match="because log gives an infinity") as caught:
        model.fit({"x": [1, 2, 0, 3], "y": np.ones(4)}, optimizer=solver)
    assert caught.value.span.line == 3
    assert caught.value.notes[0].startswith("row 2 of the data")
