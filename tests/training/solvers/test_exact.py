import tracemalloc

import numpy as np
import pytest

import graphdl
from graphdl.errors import GraphdlError

HEAD = "input x: [N, 3]\ninput y: [N]\ninput c: [N]\nparam w: [3] = 1\nparam b = 2\noutput p = x @ w + b\nr = p - y\n"


def rows(count=50, columns=3, outputs=()):
    random = np.random.default_rng(0)
    x = random.normal(size=(count, columns))
    y = x @ random.normal(size=(columns, *outputs)) + 3 + random.normal(size=(count, *outputs))
    return {"x": x, "y": y}


def weighted_rows(count=50):
    return rows(count) | {"c": np.random.default_rng(1).uniform(0, 2, count)}


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(
    ("loss", "is_weighted", "alpha"),
    [
        ("sse(p, y) + 4 * l2(w)", False, 4),
        ("7 + mse(p, y) / 2 + l2(w) * 0.1", False, 10),
        ("(dot(r, r) + sum(w * w)) / N", False, 1),
        ("sum(c * r * r) - -3 * (w @ w)", True, 3),
        ("sum(c * (p - y) ** 2) / sum(c)", True, 0),
        ("c @ r ** 2 + w[0] ** 2 + l2(w[1:])", True, 1),
        ("mse(p, y) / fitted(var(y))", False, 0),
        ("sum(solve([[2]], stack([r])) ** 2) + l2(w)", False, 4),
    ],
)
def test_ridge_matches_scikit_learn(backend, loss, is_weighted, alpha):
    linear_model, data = pytest.importorskip("sklearn.linear_model"), weighted_rows()
    model = graphdl.loads(f"{HEAD}loss = {loss}", backend=backend)
    history = model.fit(data)
    expected = linear_model.Ridge(alpha).fit(data["x"], data["y"], data["c"] if is_weighted else None)
    assert (history.optimizer, history.epochs, history.notices) == ("exact", 1, [])
    assert history["train_loss"][0] == model.evaluate(data)["loss"]
    np.testing.assert_allclose(model.params["w"], expected.coef_, rtol=1e-11)
    np.testing.assert_allclose(model.params["b"], expected.intercept_, rtol=1e-11)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"optimizer": "sgd(lr=0.005)", "batch": "all", "precision": "float64"}, 1e-6),
        ({"optimizer": "sgd(lr=cosine(0.005))", "batch": 8, "epochs": 500}, 2e-3),
        ({"optimizer": "levenberg_marquardt()"}, 1e-10),
        ({"optimizer": "lbfgs()"}, 1e-6),
    ],
)
def test_every_optimizer_finds_the_same_ridge(settings, tolerance):
    solved, other = (graphdl.loads(f"{HEAD}loss = sse(p, y) + 20 * l2(w)") for _ in range(2))
    solved.fit(weighted_rows())
    history = other.fit(weighted_rows(), **settings)
    assert history.epochs < 1000
    assert history.notices == []
    for name, value in solved.params.items():
        np.testing.assert_allclose(other.params[name], value, atol=tolerance)


@pytest.mark.parametrize("count", [4, 60, 50_000])
def test_one_hot_and_bias_give_the_minimum_norm_and_the_rank(count):
    data = rows(count, 1)
    data["x"] = np.c_[np.eye(3)[np.arange(count) % 3] * [1, 1, 50], data["x"]]
    model = graphdl.loads("input x: [N, 4]\ninput y: [N]\noutput p = dense(x, 1)\nloss = mse(p, y)")
    (notice,) = model.fit(data).notices
    assert "rank 4 for 5 unknowns" in notice
    found = np.concatenate([value.ravel() for value in model.params.values()])
    np.testing.assert_allclose(found, np.linalg.lstsq(with_ones(data["x"]), data["y"])[0], atol=1e-10)


@pytest.mark.parametrize(
    "body",
    [
        "output p = dense(x, 4)",
        "output p = unscale(dense(zscore(x), 4), y)",
        "param w: [4, 3]\nparam b: [4]\noutput p = x @ w.T + b",
        "param w: [16]\noutput p = x @ reshape(w[:12], [3, 4]) + w[12:]",
        "output p = concat([dense(x, 1), dense(x, 3)], axis=1)",
        "output p = dense(x - mean(x, axis=0), 4)",
    ],
)
def test_several_outputs(body):
    data = rows(200, 3, (4,))
    model = graphdl.loads(f"input x: [N, 3]\ninput y: [N, 4]\n{body}\nloss = mse(p, y)")
    assert model.fit(data).optimizer == "exact"
    design = with_ones(data["x"])
    np.testing.assert_allclose(model.predict(data)["p"], design @ np.linalg.lstsq(design, data["y"])[0], atol=1e-11)


def test_separate_outputs_may_have_more_unknowns_in_all_than_the_limit():
    linear_model, data = pytest.importorskip("sklearn.linear_model"), rows(300, 100, (60,))
    text = 'input x: [N, F]\ninput y: [N, K]\noutput p = dense(x, K)\nloss = sse(p, y) + 2 * l2(params("*.w"))'
    model = graphdl.loads(text)
    assert model.fit(data).optimizer == "exact"
    expected = linear_model.Ridge(2).fit(data["x"], data["y"])
    np.testing.assert_allclose(model.params["dense_1.w"], expected.coef_.T, atol=1e-11)


def test_a_large_problem_streams():
    import scipy.linalg

    data = rows(200_000, 50)
    model = graphdl.loads("input x: [N, 50]\ninput y: [N]\nparam w: [50]\nloss = sse(x @ w, y)\noutput p = x @ w")
    model.fit(data)
    tracemalloc.start()
    model.fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data["x"].nbytes / 4
    np.testing.assert_allclose(model.params["w"], scipy.linalg.lstsq(data["x"], data["y"])[0], atol=1e-11)


def test_a_loss_that_mixes_rows():
    data = weighted_rows()
    model = graphdl.loads(f"{HEAD}loss = l2(r[1:] - r[:-1]) + b ** 2")
    model.fit(data)
    expected = np.linalg.lstsq(np.diff(data["x"], axis=0), np.diff(data["y"]))[0]
    np.testing.assert_allclose(model.params["w"], expected)


@pytest.mark.parametrize(
    ("loss", "message", "culprit"),
    [
        ("sse(p, y) + 0.1 * l1(w)", "not a sum of squares", "l1(w)"),
        ("2 * rmse(p, y)", "not a sum of squares", "rmse(p, y)"),
        ("sse(p, y) + sum(r * p)", "not a sum of squares", "r * p"),
        ("sse(sigmoid(p), y)", "linear in its parameters", "sigmoid(p)"),
        ("sse(p * b, y)", "linear in its parameters", "p * b"),
        ("sse(p, y) - l2(w)", "negative", "l2(w)"),
        ("sse(p, stop_gradient(p))", "stop_gradient", "stop_gradient(p)"),
        ("sse(p, log(y - 100))", "not finite", "sse(p, log(y - 100))"),
        ("sse(p + take(w, c), y)", "out of range", "take(w, c)"),
    ],
)
def test_the_term_at_fault_is_named(loss, message, culprit):
    model = graphdl.loads(f"{HEAD}loss = {loss}", backend="numpy")
    with pytest.raises(GraphdlError, match=message) as caught:
        model.fit(weighted_rows(), optimizer="exact()")
    span = caught.value.span
    assert span.source.text.splitlines()[span.line - 1][span.column - 1 : span.end_column - 1] == culprit
    assert model.params["b"] == 2


@pytest.mark.parametrize(
    ("loss", "settings", "optimizer", "precision"),
    [
        ("mse(p, y)", {"seed": 1}, "exact", "float64"),
        ("mse(p, y)", {"precision": "float32"}, "exact", "float32"),
        ("mse(p, y)", {"epochs": 1}, "adam", "float32"),
        ("mse(p, y)", {"batch": "all"}, "gradient_descent", "float64"),
        ("mse(dropout(p, 0.1), y)", {}, "adam", "float32"),
        ("mse(p * b, y)", {}, "levenberg_marquardt", "float64"),
        ("mae(p, y)", {}, "lbfgs", "float64"),
        ("huber(p, y)", {"optimizer": "lbfgs()"}, "lbfgs", "float64"),
    ],
)
def test_default_optimizer_and_precision(loss, settings, optimizer, precision):
    model = graphdl.loads(f"{HEAD}loss = {loss}")
    assert model.fit(weighted_rows(), **settings).optimizer == optimizer
    assert model.params["w"].dtype == precision


def test_stepwise_keys_are_ignored_with_a_notice_but_no_epochs_trains_nothing():
    model = graphdl.loads(f"{HEAD}loss = mse(p, y)\ntrain {{ optimizer = exact(), batch = 4 }}")
    assert model.fit(weighted_rows(), epochs=0).epochs == 0
    assert model.params["b"] == 2
    assert model.fit(weighted_rows(), epochs=3).notices[0].endswith("ignores epochs, batch")


COLUMN = "input x: [N, 3]\ninput y: [N, 1]\nparam w: [3, 1]\noutput p = x @ w\nr = p - y\n"


@pytest.mark.parametrize(
    "loss", ["sum(r.T @ r + 2 * w.T @ w)", "(dot(r.T, 3 * r) + 6 * (w.T @ w))[0, 0] / N", "sum(r.T @ r) + 2 * l2(w)"]
)
def test_a_column_times_itself_is_a_square(loss):
    data, model = rows(outputs=(1,)), graphdl.loads(f"{COLUMN}loss = {loss}")
    assert model.fit(data).optimizer == "exact"
    x, y = data.values()
    np.testing.assert_allclose(model.params["w"], np.linalg.solve(x.T @ x + 2 * np.eye(3), x.T @ y), rtol=1e-11)


@pytest.mark.parametrize("loss", ["sum(r.T @ p)", "sum(r @ r.T)", "sum(r[::-1].T @ r)"])
def test_other_products_of_columns_are_not_squares(loss):
    with pytest.raises(GraphdlError, match="not a sum of squares"):
        graphdl.loads(f"{COLUMN}loss = {loss}").fit(rows(outputs=(1,)), optimizer="exact()")
