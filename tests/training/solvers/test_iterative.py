import numpy as np
import pytest
import scipy.optimize

import graphdl
from graphdl.errors import GraphdlError

ROSENBROCK = "param a = -1.2\nparam b = 1\nparam unused = 5\nloss = (1 - a) ** 2 + 100 * (b - a ** 2) ** 2"
LINEAR = "input x: [N, 8]\ninput y: [N]\nparam w: [8] = 0.3\nparam b = 0\noutput p = x @ w + b\n"
both_solvers = pytest.mark.parametrize("solver", ["levenberg_marquardt", "lbfgs"])
both_backends = pytest.mark.parametrize("backend", ["native", "numpy"])


def rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 8))
    return {"x": x, "y": x @ [2, -1, 0, 0, 0.5, 0, 0, 0.02] + 1 + random.normal(size=200)}


@both_solvers
@both_backends
def test_rosenbrock_with_no_data(solver, backend):
    model, reports = graphdl.loads(ROSENBROCK, backend=backend), []
    history = model.fit(optimizer=solver, progress=reports.append)
    assert (history.converged, history.notices) == (True, [])
    assert (np.diff(history["train_loss"]) <= 0).all()
    assert (reports[-1].fraction, reports[-1].epoch) == (1, history.epochs)
    np.testing.assert_allclose(list(model.params.values()), [1, 1, 5], atol=1e-9)


@both_solvers
def test_the_limit_of_iterations_is_a_failure(solver):
    with pytest.warns(UserWarning, match="did not converge.*iterations=3"):
        history = graphdl.loads(ROSENBROCK).fit(optimizer=f"{solver}(iterations=3)")
    assert (history.converged, history.epochs) == (False, 3)


@both_solvers
def test_ctrl_c_leaves_the_last_accepted_parameters(solver):
    losses = []

    def interrupt(progress):
        losses.append(progress.loss)
        raise KeyboardInterrupt

    model = graphdl.loads(ROSENBROCK)
    with pytest.raises(KeyboardInterrupt):
        model.fit(optimizer=solver, progress=interrupt)
    assert model.evaluate()["loss"] == pytest.approx(losses[0])


@both_solvers
def test_a_curve_fit_matches_scipy_and_scores_the_validation_set(solver):
    t = np.linspace(0, 4, 60)
    y = 3 * np.exp(-1.3 * t) + np.random.default_rng(0).normal(0, 0.05, 60)
    model = graphdl.loads(
        "input t: [N]\ninput y: [N]\nparam a = 1\nparam k = 0.1\noutput p = a * exp(-k * t)\nloss = mse(p, y)\n"
        'data { validation = 0.25, split = "last" }'
    )
    history = model.fit({"t": t, "y": y}, optimizer=solver)
    a, k = scipy.optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t[:45], y[:45], ftol=1e-15, xtol=1e-15)[0]
    assert history.converged
    np.testing.assert_allclose([model.params["a"], model.params["k"]], [a, k], rtol=1e-6)
    assert history["validation_loss"][-1] == pytest.approx(np.mean((a * np.exp(-k * t) - y)[45:] ** 2), rel=1e-5)


@both_solvers
def test_it_steps_back_from_where_the_loss_is_undefined(solver):
    model = graphdl.loads("param a = 0.5\nloss = (log(a) + 5) ** 2")
    assert model.fit(optimizer=solver).converged
    assert model.params["a"] == pytest.approx(np.exp(-5))


@both_solvers
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("param a = 0\nloss = log(a) ** 2", "not finite where the solver starts"),
        ("param a = 1\nstate m = 0\nupdate m = a\nloss = a ** 2", "cannot update the state m"),
        ("param a: [2] = 1\ninput i: []\nloss = take(a, i) ** 2\ndata { train = {i: 2} }", "out of range"),
    ],
)
def test_refusals(solver, text, message):
    with pytest.raises(GraphdlError, match=message):
        graphdl.loads(text).fit(optimizer=solver)


@both_backends
@pytest.mark.parametrize("loss", ["mse(p, y) / 2 + 0.2 * l1(w)", "sse(p, y) + 0.4 * N * (l1(w[:3]) + sum(abs(w[3:])))"])
def test_lasso_matches_scikit_learn_with_exact_zeros(backend, loss):
    linear_model, data = pytest.importorskip("sklearn.linear_model"), rows()
    model = graphdl.loads(f"{LINEAR}loss = {loss}", backend=backend)
    assert model.fit(data, optimizer="lbfgs()").converged
    expected = linear_model.Lasso(0.2, tol=1e-14).fit(data["x"], data["y"]).coef_
    np.testing.assert_allclose(model.params["w"], expected, atol=1e-7)
    assert (model.params["w"] == 0).tolist() == (expected == 0).tolist() != [False] * 8


@both_backends
def test_logistic_regression_matches_scikit_learn(backend):
    linear_model, data = pytest.importorskip("sklearn.linear_model"), rows()
    data["y"] = (data["y"] > 1) * 1.0
    model = graphdl.loads(f"{LINEAR}loss = N * binary_cross_entropy(sigmoid(p), y) + l2(w) / 2", backend=backend)
    assert model.fit(data, optimizer="lbfgs()").converged
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(data["x"], data["y"])
    np.testing.assert_allclose(model.params["w"], expected.coef_[0], atol=1e-6)


@pytest.mark.parametrize("loss", ["mean(p)", "mean(exp(p))", "mae(p, y) - 2 * b"])
def test_lbfgs_says_so_when_it_finds_no_flat_point(loss):
    with pytest.warns(UserWarning, match="did not converge"):
        assert graphdl.loads(f"{LINEAR}loss = {loss}").fit(rows(), optimizer="lbfgs(500)").converged is False


@pytest.mark.parametrize("error", ["sse(p, y)", "60_001 * mse(p, y)"])
def test_a_curve_through_many_rows_is_scipys(backend, error):
    from scipy.optimize import curve_fit

    t = np.linspace(0, 5, 60_001)
    y = 3 * np.exp(-0.6 * t) + 0.5 + np.random.default_rng(0).normal(0, 0.1, len(t))
    text = "input t: [N]; input y: [N]; param a = 1; param k = 1; param c = 0; output p = a * exp(-k * t) + c\n"
    model = graphdl.loads(text + f"loss = {error} + 4 * k ** 2", backend=backend.name)
    assert model.fit({"t": t, "y": y}, optimizer="levenberg_marquardt()").converged

    def curve(_, a, k, c):
        return np.append(a * np.exp(-k * t) + c, 2 * k)

    expected, _ = curve_fit(curve, None, np.append(y, 0), [1, 1, 0], xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(list(model.params.values()), expected, rtol=1e-6)
