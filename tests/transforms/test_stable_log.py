import numpy as np
import pytest
from scipy import special

from graphdl.ops import variable
from graphdl.ops.activations import sigmoid, softmax
from graphdl.ops.arithmetic import log
from graphdl.ops.control import identity
from graphdl.ops.shapes import index, transpose
from graphdl.transforms import evaluate, gradients, to_primitives

Z = variable("z", (2, 3))
LOGITS = np.array([[-1000.0, 0, 50], [1000, 2, -50]])


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (log(sigmoid(Z)), special.log_expit(LOGITS)),
        (log(1 - sigmoid(Z)), special.log_expit(-LOGITS)),
        (log(softmax(Z)), special.log_softmax(LOGITS, axis=1)),
        (log(transpose(identity(softmax(Z, 0)))), special.log_softmax(LOGITS, axis=0).T),
        (log(1 - index(sigmoid(Z), 1)), special.log_expit(-LOGITS[1])),
    ],
)
def test_logs_of_probabilities_come_from_the_logits(y, expected, compute):
    np.testing.assert_allclose(compute(y, z=LOGITS), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_their_gradients_do_too(precision, compute):
    y = -log(1 - sigmoid(Z))
    value, gradient = compute(y, *gradients(y, [Z]), z=LOGITS, precision=precision)
    assert (value[0, 2], gradient[0, 2]) == (50, 1)
    np.testing.assert_allclose(gradient, special.expit(LOGITS), rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "formula"),
    [
        (log(2 - sigmoid(Z)), lambda z: 2 - special.expit(z)),
        (log(1 - (1 - sigmoid(Z))), special.expit),
        (log(1 - softmax(Z)), lambda z: 1 - special.softmax(z, axis=1)),
    ],
)
def test_formulas_that_only_look_alike_keep_their_meaning(y, formula):
    z = LOGITS / 500
    np.testing.assert_allclose(evaluate([y], {"z": z})[0], np.log(formula(z)))


def test_a_supplied_probability_is_not_stepped_over():
    p = sigmoid(Z)
    roots = to_primitives([log(p)], given={p: variable("p", p.shape)})
    np.testing.assert_allclose(evaluate(roots, {"p": np.full((2, 3), 0.25)})[0], np.log(0.25))
