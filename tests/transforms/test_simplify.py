import numpy as np
import pytest

from graphdl.graph import OPS, N, as_node, walk
from graphdl.ops import interpret, variable
from graphdl.ops.arithmetic import exp
from graphdl.ops.shapes import index, ones, reshape, transpose
from graphdl.transforms import gradients, to_primitives
from graphdl.transforms.substitutions import expand

X = variable("x", (4, 6))


def op_names(y):
    return sorted(node.op.name for node in walk(to_primitives([y])) if node.operands)


def as_written(roots, x):
    computed = interpret.Formulas(walk(roots))({"x": x})
    return [computed[root] for root in roots]


@pytest.mark.parametrize(
    ("y", "left"),
    [
        (exp(X * 2) + exp(X * 2), ["add", "exp", "multiply"]),
        (X * 1 + 0 - 0, []),
        (X / 1, ["multiply"]),
        (X * (exp(as_node(0)) + 1), ["multiply"]),
        (transpose(transpose(X)), []),
        (reshape(reshape(X, [24]), [4, 6]), []),
        (index(index(X, slice(1, None)), slice(None, None, 2)), ["view"]),
        (X**4, ["multiply", "multiply"]),
        (X**0.5, ["sqrt"]),
        (exp(ones([N, 1000])), ["view"]),
    ],
)
def test_needless_work_is_dropped(y, left):
    assert op_names(y) == left


@pytest.mark.parametrize("y", [X * 0, X - X, X / X])
def test_nan_is_not_simplified_away(y):
    assert np.isnan(as_written(to_primitives([y]), np.full((4, 6), np.nan))).all()


def random_step(random, y):
    axis, size = int(random.integers(y.rank)), int(np.prod(y.shape))
    divisors = [each for each in range(1, size + 1) if size % each == 0]
    steps = [
        lambda: transpose(y, random.permutation(y.rank).tolist()),
        lambda: reshape(y, [int(random.choice(divisors)), -1, 1][: random.integers(2, 4)]),
        lambda: index(y, (*[slice(None)] * axis, slice(None, None, int(random.choice([-2, -1, 2]))))),
        lambda: OPS["pad"](y, [0, 1], float(random.integers(2))),
        lambda: OPS["concat"]([y, -y], axis),
        lambda: y * ones([2, *y.shape][-3:]),
        lambda: y + OPS["sum"](y, axis, keepdims=True),
        lambda: (OPS["abs"](-y) + 1) ** float(random.choice([-2, -0.5, 0, 1, 3])),
    ]
    return random.choice(steps)()


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_and_their_gradients_keep_their_values(seed):
    random, y = np.random.default_rng(seed), X
    for _ in range(6):
        y = random_step(random, y)
    roots, x = [y, *gradients(y * y, [X])], random.normal(size=(4, 6))
    for actual, expected in zip(as_written(to_primitives(roots), x), as_written(expand(roots), x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12, strict=True)
