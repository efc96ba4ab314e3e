"""A dose or a time of 0 under a root or a power."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import graphdl

DOSE = np.array([0, 0.02, 0.06, 0.11, 0.22, 0.56, 1.1])
RATE = np.array([3.0, 62, 101, 131, 155, 196, 204])
HILL = """input dose: [N]; input rate: [N]
param top = 200; param half = 0.1; param n = 0.8
output p = top - top / (1 + {} ** n)
loss = sse(p, rate)"""


@pytest.mark.parametrize("root", ["sqrt(k * t)", "(t * k) ** 0.5", "sqrt(t / (1 / k))", "sqrt(-(k * -t))"])
def test_a_factor_of_zero_wins(backend, root):
    model = graphdl.loads(f"input t: [N]; k = 4; output slope = grad({root}, k)", backend=backend.name)
    assert model.predict({"t": [0, 9]})["slope"] == pytest.approx(0.75)


def test_a_real_pole_stays():
    assert graphdl.loads("k = 0; output slope = grad(sqrt(2 * k), k)").predict()["slope"] == np.inf


@pytest.mark.parametrize("solver", ["levenberg_marquardt()", "lbfgs()"])
def test_a_curve_with_a_control_row_is_fitted(solver):
    model = graphdl.loads(HILL.format("(dose / half)"))
    model.fit({"dose": DOSE, "rate": RATE}, optimizer=solver)
    expected, _ = curve_fit(lambda x, top, half, n: top - top / (1 + (x / half) ** n), DOSE, RATE, [200, 0.1, 0.8])
    np.testing.assert_allclose(list(model.params.values()), expected, rtol=1e-4)


@pytest.mark.parametrize("solver", ["levenberg_marquardt()", "lbfgs()", "gradient_descent()"])
def test_a_solver_that_cannot_start_names_the_op_and_the_row(solver):
    model = graphdl.loads("input x: [N]; input y: [N]\nparam a = 1\nloss = sse(exp(a) * log(x), y)")
    with pytest.raises(graphdl.GraphdlError, match="because log gives an infinity") as caught:
        model.fit({"x": [1, 2, 0, 3], "y": np.ones(4)}, optimizer=solver)
    assert caught.value.span.line == 3
    assert caught.value.notes[0].startswith("row 2 of the data")


@pytest.mark.parametrize(("settings", "is_advised"), [({}, True), ({"optimizer": "adam()"}, False)])
def test_a_curve_left_to_the_default_optimizer_is_shown_the_solver(settings, is_advised):
    history = graphdl.loads(HILL.format("(dose / half)")).fit({"dose": DOSE, "rate": RATE}, **settings)
    assert any("levenberg_marquardt()" in notice for notice in history.notices) == is_advised
