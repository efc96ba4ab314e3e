"""`param k = 0.3 in [0.01, 2]` holds under every optimiser and solver."""

import numpy as np
import pytest
from scipy import optimize

import graphdl
from graphdl import GraphdlError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
DATA = {"x": X, "y": X @ [2, -1, 0.05, 0.5] + 3 + RANDOM.normal(0, 0.1, 60)}
LINE = """input x: [N, 4]; input y: [N]
param w: [4] in [0, [0.7, 1, 1, inf]]
param b = 1 in [-inf, 1.1]
loss = mse(x @ w + b, y)"""
LOW, HIGH = np.array([0, 0, 0, 0, -np.inf]), np.array([0.7, 1, 1, np.inf, 1.1])


@pytest.mark.parametrize(
    ("optimizer", "tolerance"),
    [
        *((solver, 1e-7) for solver in ("exact()", "levenberg_marquardt()", "lbfgs()", "gradient_descent()")),
        *((name + "(lr=cosine(0.03))", 0.01) for name in ("sgd", "adam", "adamw", "rmsprop")),
    ],
)
def test_every_optimizer_finds_the_bounded_minimum(backend, optimizer, tolerance):
    model = graphdl.loads(LINE, backend=backend.name)
    history = model.fit(DATA, optimizer=optimizer, **{"epochs": 400, "batch": "all"} if "lr" in optimizer else {})
    found = np.append(model.params["w"], model.params["b"]).astype(float)
    expected = optimize.lsq_linear(np.column_stack([X, np.ones(60)]), DATA["y"], (LOW, HIGH), "bvls").x
    assert history.converged is not False
    assert ((found >= LOW) & (found <= HIGH)).all()
    np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("solver", ["levenberg_marquardt()", "lbfgs()"])
def test_a_curve_ends_on_its_bound_as_scipys_does(solver):
    t = np.linspace(0, 4, 9)
    y = 8 * np.exp(-t)
    model = graphdl.loads(
        "input t: [N]; input y: [N]; param a = 5 in [0, 99]; param k = 0.3 in [0.1, 0.6]\n"
        "loss = sse(a * exp(-k * t), y)"
    )
    assert model.fit({"t": t, "y": y}, optimizer=solver).converged
    expected, _ = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, [5, 0.3], bounds=([0, 0.1], [99, 0.6]))
    assert (model.params["a"], model.params["k"]) == (pytest.approx(expected[0]), 0.6)


@pytest.mark.parametrize("solver", ["exact()", "levenberg_marquardt()", "lbfgs()"])
def test_each_output_of_a_regression_keeps_to_the_bounds(solver):
    y = X @ RANDOM.normal(size=(4, 3))
    model = graphdl.loads(
        "input x: [N, 4]; input y: [N, 3]; param w: [4, 3] = glorot in [0, inf]; loss = sse(x @ w, y)"
    )
    assert model.fit({"x": X, "y": y}, optimizer=solver).converged
    np.testing.assert_allclose(model.params["w"].T, [optimize.nnls(X, column)[0] for column in y.T], atol=1e-8)


def test_a_penalty_and_bounds_hold_together():
    expected = pytest.importorskip("sklearn.linear_model").Lasso(0.2, positive=True, tol=1e-14).fit(X, DATA["y"])
    model = graphdl.loads(
        "input x: [N, 4]; input y: [N]; param w: [4] in [0, inf]; param b = 0\n"
        "loss = mse(x @ w + b, y) / 2 + 0.2 * l1(w)"
    )
    assert model.fit(DATA).converged
    np.testing.assert_allclose(model.params["w"], expected.coef_, atol=1e-8)


def test_a_corner_and_a_bound_hold_together():
    model = graphdl.loads(
        "input y: [N]; param a = 0 in [-1, 1]; param b = 0; loss = mean(abs(y - a)) + mean(abs(y - b))"
    )
    assert model.fit({"y": [1.5, 2, 7]}).converged
    assert dict(model.params) == pytest.approx({"a": 1, "b": 2})


def test_starts_lie_within_the_bounds():
    model = graphdl.loads(
        "const c = true; param a: [2] in [1, 2]; param b: [50] = normal(1) in [0, 0.1]\n"
        "param d = 3 if c else 4 in [2, 5]; loss = sum(a)"
    )
    assert (model.params["a"].tolist(), model.params["d"]) == ([1, 1], 3)
    assert (model.params["b"].min(), model.params["b"].max()) == (0, pytest.approx(0.1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("param a = 5 in [0, 1]", "a starts outside its bounds"),
        ("param a = 1 in [2, 0]", "must be below its upper bound"),
        ("param a: [2] in [0, 1, 2]", r"must be \[low, high\]"),
        ("param a: [2] = 0 in [0, [1, 2, 3]]", "a bound of a must fit the shape"),
        ("param b = 1; param a = 0 in [0, b]", "must be constants"),
        ("state a = 0 in [0, 1]", "cannot have bounds"),
    ],
)
def test_mistakes_are_refused_at_their_line(line, message):
    with pytest.raises(GraphdlError, match=message) as caught:
        graphdl.loads(f"\n{line}\noutput y = a").predict()
    assert caught.value.span.line == 2


def test_a_value_outside_the_bounds_cannot_be_assigned():
    with pytest.raises(GraphdlError, match="outside its bounds"):
        graphdl.loads(LINE).params["b"] = 2
