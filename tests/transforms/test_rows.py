import numpy as np
import pytest

from graphdl.graph import OPS, N, as_node
from graphdl.graph.size import row_axis
from graphdl.ops import Role, variable
from graphdl.ops.reductions import mean, sum_, var
from graphdl.ops.shapes import concat, index, reshape, take, transpose
from graphdl.transforms import Rows, analyse_rows, evaluate, gradients, to_primitives

X = variable("x", (N, 4))
W = variable("w", (4, 3), Role.PARAM)
ALL = slice(None)

ROW_WISE = {
    "layer": OPS["softmax"](X @ W),
    "transposed": transpose(W) @ transpose(X),
    "columns": concat([index(X, (ALL, slice(None, None, -2))), X], 1),
    "chosen columns": take(X, [3, 0], 1),
    "several entries for each row": reshape(X, [-1, 2]),
    "split and joined": reshape(transpose(reshape(X, [N, 2, 2]), [0, 2, 1]), [N, 4]),
    "gradient by the rows": gradients(sum_(index(X, (ALL, 1)) ** 2), [X])[0],
}
MIXING = {
    "pairs of rows": X @ transpose(X),
    "reversed": index(X, slice(None, None, -1)),
    "shifted": index(X, slice(1, None)),
    "first row": index(X, 0),
    "chosen rows": take(X, [0, 1]),
    "stacked": concat([X, X]),
    "padded": OPS["pad"](X, 1),
    "scrambled": reshape(transpose(X), [N, 4]),
    "after mixing": sum_(X @ transpose(X), 1),
}


def info(y):
    (root,) = to_primitives([y])
    return analyse_rows([root])[root]


@pytest.mark.parametrize("name", ROW_WISE)
def test_a_row_wise_value_can_be_computed_in_pieces(name):
    y, random = ROW_WISE[name], np.random.default_rng(0)
    x, w = random.normal(size=(5, 4)), random.normal(size=(4, 3))
    whole, *pieces = (evaluate([y], {"x": part, "w": w}, len(part))[0] for part in (x, x[:2], x[2:]))
    assert info(y).kind is Rows.WISE
    np.testing.assert_allclose(np.concatenate(pieces, row_axis(y.shape)), whole)


@pytest.mark.parametrize("name", MIXING)
def test_values_that_read_other_rows_are_mixing(name):
    assert info(MIXING[name]).kind is Rows.MIXING


@pytest.mark.parametrize("y", [sum_(X), OPS["max"](X, 0), transpose(X) @ X, gradients(X @ W, [W])[0]])
def test_reductions_over_rows(y):
    assert info(y).kind is Rows.REDUCTION


@pytest.mark.parametrize("y", [sum_(W * W), as_node(N), mean(X)])
def test_values_without_rows(y):
    assert info(y).kind is Rows.FREE


def test_each_reduction_starts_a_stage():
    assert [info(y).stage for y in (X * 2, sum_(X), X - mean(X, 0), X / var(X, 0))] == [0, 0, 1, 2]
