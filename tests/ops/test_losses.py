import numpy as np
import pytest
from scipy import special, stats

import graphdl
from graphdl.errors import GraphdlError
from graphdl.graph import OPS, N
from graphdl.ops import variable
from graphdl.ops.activations import sigmoid, softmax
from graphdl.ops.losses import binary_cross_entropy, cross_entropy
from graphdl.ops.metrics import accuracy
from graphdl.ops.reductions import argmax
from graphdl.transforms import gradients

SCORES = variable("z", (N, 3))
LABELS = variable("y", (N,), classes=3)


@pytest.mark.parametrize(("name", "expected"), [("mse", 10 / 3), ("sse", 10), ("mae", 4 / 3), ("huber", 1)])
def test_a_column_and_a_vector_are_the_same(name, expected, compute):
    p, y = variable("p", (N, 1)), variable("y", (N,))
    values = compute(OPS[name](p, y), OPS[name](y, p), p=[[1], [2], [3]], y=[1, 3, 6], rows=3)
    np.testing.assert_allclose(values, expected)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_confident_wrong_answer_has_an_exact_loss_and_gradient(precision, compute):
    z = variable("z", (1,))
    loss = binary_cross_entropy(sigmoid(z), [0])
    value, slope = compute(loss, *gradients(loss, [z]), z=[50], precision=precision)
    assert (value, slope.tolist()) == (50, [1])
    loss = cross_entropy(softmax(SCORES), LABELS)
    value, slope = compute(loss, *gradients(loss, [SCORES]), z=[[1000, 0, -1000]], y=[2], rows=1, precision=precision)
    assert (value, slope.tolist()) == (2000, [[1, 0, -1]])


@pytest.mark.parametrize("target", [[0], [[1, 0, 0]]], ids=["index", "one-hot"])
def test_a_masked_class_costs_nothing(target, compute):
    z = variable("z", (1, 3))
    loss = cross_entropy(softmax(z), target)
    value, slope = compute(loss, *gradients(loss, [z]), z=[[0, 0, -np.inf]])
    np.testing.assert_allclose(value, np.log(2))
    np.testing.assert_allclose(slope, [[-0.5, 0.5, 0]])


def test_weights_give_the_weighted_mean(compute):
    random = np.random.default_rng(0)
    z, y, w = random.normal(size=(7, 3)), random.integers(0, 3, 7), random.random(7)
    classes, rows = np.array([1, 2, 5]), variable("w", (N,))
    many = cross_entropy(softmax(SCORES), LABELS, classes, rows)
    two = binary_cross_entropy(sigmoid(OPS["index"](SCORES, (..., 0))), LABELS > 0, classes[:2], rows)
    expected = [
        np.average(-special.log_softmax(z, axis=1)[range(7), y], weights=w * classes[y]),
        np.average(-special.log_expit(np.where(y, z[:, 0], -z[:, 0])), weights=w * classes[np.sign(y)]),
    ]
    np.testing.assert_allclose(compute(many, two, z=z, y=y, w=w, rows=7), expected)


@pytest.mark.parametrize(
    "score",
    [
        lambda: accuracy(softmax(SCORES), LABELS),
        lambda: accuracy(SCORES, OPS["reshape"](LABELS, [N, 1])),
        lambda: accuracy(argmax(SCORES), LABELS),
        lambda: accuracy(LABELS, argmax(SCORES)),
        lambda: accuracy(softmax(SCORES), OPS["one_hot"](LABELS, 3)),
        lambda: accuracy(sigmoid(OPS["index"](SCORES, (..., slice(1, 2)))), OPS["equal"](LABELS, 1)),
    ],
    ids=["probabilities", "column of labels", "indices", "swapped indices", "one-hot", "two classes"],
)
def test_accuracy(score, compute):
    z = [[2, -1, 0], [0, 3, 1], [0, -1, 4], [5, -1, 0]]
    assert compute(score(), z=z, y=[0, 1, 2, 1], rows=4) == 0.75


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cross_entropy(SCORES, LABELS), r"write cross_entropy\(softmax\(scores\), y\)"),
        (lambda: cross_entropy(softmax(softmax(SCORES)), LABELS), "apply softmax once"),
        (lambda: cross_entropy(sigmoid(SCORES), LABELS), "after sigmoid, use binary_cross_entropy"),
        (lambda: cross_entropy(softmax(SCORES, 0), LABELS), "classes on the last axis"),
        (lambda: cross_entropy(OPS["transpose"](softmax(SCORES)), [0, 1, 2]), "classes on the last axis"),
        (lambda: cross_entropy(softmax(variable("z", (N, 1))), LABELS), "softmax of one score is 1"),
        (lambda: cross_entropy(softmax(variable("z", (N, 2))), LABELS), "y has 3 classes, but .* only 2"),
        (lambda: cross_entropy(softmax(SCORES), variable("y", (N, 2))), r"class index for each row, \[N\]"),
        (lambda: cross_entropy(softmax(SCORES), LABELS, [1, 2]), r"one weight for each class, \[3\], not \[2\]"),
        (lambda: cross_entropy(softmax(SCORES), LABELS, row_weights=[1, 2]), r"needs the shape \[N\]"),
        (lambda: binary_cross_entropy(SCORES, SCORES), "straight from sigmoid"),
        (lambda: binary_cross_entropy(sigmoid(LABELS), LABELS), "two classes apart, but there are 3"),
        (lambda: OPS["mse"](SCORES, LABELS), r"\[N, 3\] and \[N\] differ"),
        (lambda: accuracy(LABELS, softmax(SCORES)), r"\[N\] and \[N, 3\] differ"),
    ],
)
def test_mistakes_are_refused_with_the_fix(mistake, message):
    with pytest.raises(GraphdlError, match=message):
        mistake()


def test_binary_targets_outside_0_to_1_are_refused(compute):
    z, y = variable("z", (3,)), variable("y", (3,))
    with pytest.raises(GraphdlError, match="must lie from 0 to 1"):
        compute(OPS["binary_cross_entropy"](OPS["sigmoid"](z), y), z=[0, 1, 2], y=[1, 2, 2])


def test_poisson_is_the_negative_log_likelihood(compute):
    rate, y = np.array([0, 0.5, 3, 40, 1e6]), np.array([0, 2, 0, 37, 1e6])
    loss = OPS["poisson"](variable("rate", (5,)), variable("y", (5, 1)))
    np.testing.assert_allclose(compute(loss, rate=rate, y=y[:, None]), -stats.poisson.logpmf(y, rate).mean(), rtol=1e-9)


@pytest.mark.parametrize(
    ("rate", "y", "loss", "slope"),
    [(0, 0, 0, 1), (0, 1, np.inf, -np.inf), (-1, 0, np.nan, 1), (1, np.nan, np.nan, np.nan)],
)
def test_poisson_at_the_edges(rate, y, loss, slope, compute):
    node = OPS["poisson"](given := variable("rate", ()), variable("y", ()))
    np.testing.assert_array_equal(compute(node, *gradients(node, [given]), rate=rate, y=y), [loss, slope])


@pytest.mark.parametrize("exposure", [None, 2])
def test_poisson_of_a_rate_that_underflows(exposure, compute):
    z = variable("z", (2,))
    loss = OPS["poisson"](exposure * OPS["exp"](z) if exposure else OPS["exp"](z), [3, 0])
    value, slope = compute(loss, *gradients(loss, [z]), z=[-1000, -1000], precision="float32")
    np.testing.assert_allclose(value, (3000 - 3 * np.log(exposure or 1) + np.log(6)) / 2, rtol=1e-6)
    np.testing.assert_array_equal(slope, [-1.5, 0])


@pytest.mark.parametrize(
    ("loss", "message"),
    [("poisson(exp(w * x), y - 2)", "cannot be negative"), ("poisson(y, exp(w * x))", "prediction first")],
)
def test_mistakes_with_poisson(loss, message):
    with pytest.raises(graphdl.GraphdlError, match=message):
        graphdl.loads(f"input x: [N]; input y: [N]; param w = 0; loss = {loss}").fit({"x": [1, 2], "y": [1, 3]})


def test_a_negative_count_in_the_data_is_found_by_its_row():
    with pytest.raises(graphdl.GraphdlError, match=r"(?s)cannot be negative.*row \d"):
        graphdl.loads("input y: [N]; param z = 0; loss = poisson(exp(z) + 0 * y, y)").fit({"y": [1, 3, -1]})
