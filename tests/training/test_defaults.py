"""With no optimiser named, the graph decides."""

import numpy as np
import pytest

import graphdl

RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(30, 3)), "y": RANDOM.normal(size=30), "c": RANDOM.integers(3, size=30)}
HEAD = "input x: [N, 3]; input y: [N]; input c: [N] of 3\n"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("loss = mse(dense(x, 1), y)", "exact"),
        ("param a: [3]; loss = mse(a[c], y)", "exact"),
        ("param a = 1; param k = 1; loss = sse(a * exp(k * x[:, 0]), y)", "levenberg_marquardt"),
        ("param top = 1; loss = sse(top * sigmoid(dense(x, 1)), y)", "levenberg_marquardt"),
        ("param a: [3] = 1; param k = 0; loss = sse(a[c] * exp(k * x[:, 0]), y)", "levenberg_marquardt"),
        ("loss = cross_entropy(softmax(dense(zscore(x), 3)), c) + l2(params()) / 10", "lbfgs"),
        ("loss = binary_cross_entropy(sigmoid(dense(x, 1)), y > 0)", "lbfgs"),
        ("loss = huber(dense(x, 1), y)", "lbfgs"),
        ("loss = mse(x |> dense(4) |> tanh |> dense(1), y)", "adam"),
        ("param v: [4] = 1; loss = mse(sum(tanh(dense(x, 4)) * v, axis=1), y)", "adam"),
        ("loss = mse(sum(embedding(c, 3, 3) ** 2 * x, axis=1), y)", "adam"),
        ("loss = mse(dense(dropout(x), 1), y)", "adam"),
        ("param a = 1; state m = 0; update m = a; loss = mse(a * y, y)", "adam"),
        ("param a = 2; loss = mse(a * y, y * stop_gradient(a) / 2)", "adam"),
        ("param k = 1; loss = sse(exp(k * x[:, 0]), y); train { epochs = 2 }", "adam"),
    ],
)
def test_the_graph_chooses_the_optimizer(model, expected):
    assert graphdl.loads(HEAD + model, backend="numpy").fit(DATA).optimizer == expected
