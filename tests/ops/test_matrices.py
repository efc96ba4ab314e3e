"""Functions of matrices against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import optimize, stats

import graphdl
from graphdl.graph import OPS, N
from graphdl.ops import variable
from graphdl.transforms import gradients
from graphdl.transforms.gradient_check import check_gradients

RANDOM = np.random.default_rng(0)
NUMPY = {"inv": np.linalg.inv, "cholesky": np.linalg.cholesky, "logdet": lambda a: np.linalg.slogdet(a)[1]}


def lopsided(*shape):
    """Matrices that are not symmetric, but whose lower triangles stand for positive definite ones."""
    return RANDOM.uniform(-1, 1, shape) + shape[-1] * np.eye(shape[-1])


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", NUMPY)
def test_a_bad_matrix_spoils_only_its_own_result(name, precision, compute):
    a = lopsided(9, 3, 3)
    expected = NUMPY[name](a)
    a[2], a[5, 1, 0] = 1, np.nan
    expected[2], expected[5] = np.nan, np.nan
    got = compute(OPS[name](variable("a", (N, 3, 3))), a=a, rows=9, precision=precision)
    np.testing.assert_allclose(got, expected, atol=10 * np.finfo(precision).eps)


@pytest.mark.parametrize("name", NUMPY)
def test_gradients_by_a_matrix_that_is_not_symmetric(name):
    a, values = variable("a", (2, 3, 3)), {"a": lopsided(2, 3, 3)}
    y = OPS["sin"](OPS[name](a))
    for _ in range(3):
        assert check_gradients(y, [a], values) == []
        (y,) = gradients(y, [a])


def test_singular_is_judged_free_of_units(compute):
    a, units = variable("a", (3, 3)), np.array([1e-12, 1, 1e12])
    assert np.isnan(compute(OPS["inv"](a), a=np.arange(1, 10).reshape(3, 3) / 10)).all()
    plain = lopsided(3, 3)
    got = compute(OPS["inv"](a), a=plain * units[:, None] * units)
    np.testing.assert_allclose(got, np.linalg.inv(plain) / units[:, None] / units, rtol=1e-12)


def test_logdet_of_huge_and_negative_determinants(compute):
    logdet = OPS["logdet"](variable("a", (41, 41)))
    np.testing.assert_allclose(compute(logdet, a=1e100 * np.eye(41)), 4100 * np.log(10), rtol=1e-14)
    assert np.isnan(compute(logdet, a=-lopsided(41, 41)))
    assert np.isnan(compute(logdet, a=np.diag([-1, -1, *[1] * 39])))


def test_a_gaussian_process_stays_positive_definite(backend):
    random = np.random.default_rng(0)
    t = np.sort(random.uniform(0, 6, 60))
    y = np.sin(t) + random.normal(0, 0.1, 60)
    text = """input t: [N]; input y: [N]; param width = 1; param noise = 0.5
        k = exp(-((t[:, none] - t[none]) / width) ** 2) + noise * eye(N)
        loss = logdet(k) + y @ inv(k) @ y"""
    model = graphdl.loads(text, backend=backend.name)
    assert model.fit({"t": t, "y": y}, optimizer="lbfgs()").converged

    def loss(at):
        return -stats.multivariate_normal.logpdf(y, cov=np.exp(-(((t[:, None] - t) / at[0]) ** 2)) + at[1] * np.eye(60))

    expected = optimize.minimize(loss, [2, 0.02], method="Nelder-Mead", options={"xatol": 1e-8}).x
    np.testing.assert_allclose([abs(model.params["width"]), model.params["noise"]], expected, rtol=1e-5)


@pytest.mark.parametrize("k", [0, 1, -2, 5])
def test_diag(k, backend):
    text = f"input v: [3]; input m: [3, 4]; input s: [N, 4, 3]; output a = diag(v, {k}); output b = diag(m, {k})"
    model = graphdl.loads(f"{text}; output c = diag(s, {k})", backend=backend.name)
    v, m, s = RANDOM.integers(2**60, size=3), RANDOM.integers(2**60, size=(3, 4)), RANDOM.normal(size=(2, 4, 3))
    s[:, 1, 0] = np.inf
    expected = [np.diag(v, k), np.diag(m, k), np.diagonal(s, k, 1, 2)]
    for got, wanted in zip(model.predict({"v": v, "m": m, "s": s}).values(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_matrix_with_a_row_and_a_column_for_each_row_of_the_data(backend):
    text = "input t: [N]; k = exp(-abs(t[:, none] - t[none])) + diag(t); output a = diag(inv(k)); output b = logdet(k)"
    t = RANDOM.uniform(1, 3, 6)
    found, k = graphdl.loads(text, backend=backend.name).predict({"t": t}), np.exp(-abs(t[:, None] - t)) + np.diag(t)
    np.testing.assert_allclose(found["a"], np.linalg.inv(k).diagonal(), rtol=1e-12)
    np.testing.assert_allclose(found["b"], np.linalg.slogdet(k)[1], rtol=1e-12)


@pytest.mark.parametrize("half_logdet", ["logdet(s) / 2", "sum(log(diag(cholesky(s))))"])
def test_a_solver_backs_off_from_a_covariance_that_is_not_positive_definite(half_logdet, backend):
    x = stats.multivariate_normal(cov=[[1, 0.99], [0.99, 1]]).rvs(200, random_state=0)
    text = f"""input x: [N, 2]; param a = 1; param b = 1; param c = 0
        s = [[a, c], [c, b]]
        loss = {half_logdet} + mean(sum(x @ inv(s) * x, 1)) / 2"""
    model = graphdl.loads(text, backend=backend.name)
    assert model.fit({"x": x}, optimizer="lbfgs()").converged
    np.testing.assert_allclose([model.params[name] for name in "acb"], (x.T @ x / 200).flat[[0, 1, 3]], rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inv(ones([2, 3]))", "inv needs a square matrix"),
        ("logdet([1, 2])", "logdet needs a square matrix"),
        ("diag(3)", "a vector or a matrix"),
        ("diag(x)", "which side of"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(graphdl.GraphdlError, match=message):
        graphdl.loads(f"input x: [N, 2]; output y = {text}").predict({"x": np.ones((3, 2))})
