import math

import numpy as np
import pytest

from graphdl.graph import OPS, N, as_node, walk
from graphdl.ops import variable
from graphdl.ops.arithmetic import sin
from graphdl.ops.control import if_training, stop_gradient
from graphdl.transforms import evaluate, gradients
from graphdl.transforms.gradient_check import check_gradients

X = variable("x", ())


def gradient(y, node=X, at=3.0, **options):
    return evaluate(gradients(y, [node], **options), {"x": np.array(at)})[0]


def test_any_order():
    y = sin(X)
    for order in range(1, 6):
        (y,) = gradients(y, [X])
        assert evaluate([y], {"x": 0.3})[0] == pytest.approx(math.sin(0.3 + order * math.pi / 2))


def test_equal_values_are_differentiated_apart():
    a, b = 2 * X, 2 * X
    assert (gradient(a + b, a), gradient(a + b)) == (1, 4)


def test_by_a_value_inside_a_composite_and_by_what_it_reads_at_once():
    p = OPS["sigmoid"](X)
    assert evaluate(gradients(OPS["log"](p), [p, X]), {"x": 0.0}) == [2, 0.5]


def test_what_is_not_reached_has_a_gradient_of_zeros():
    assert gradient(X * X, variable("w", (2,))).tolist() == [0, 0]
    assert gradient(X * stop_gradient(X)) == 3
    assert gradient(X > 1) == 0


def test_a_seed_weights_the_entries():
    assert gradient(X * as_node([1, 10]), seed=as_node([2, 3])) == 32


@pytest.mark.parametrize(("training", "expected"), [(True, 6), (False, 1)])
def test_the_branch_that_is_not_taken_passes_nothing_back(training, expected, compute):
    y = if_training(X * X, X)
    assert gradient(y, training=training) == expected
    assert compute(*gradients(y, [X]), x=3, training=training) == expected


def test_broadcasting_is_undone_over_the_rows(compute):
    x, bias, scale = variable("x", (N, 2)), variable("b", (2,)), variable("s", (N, 1))
    grads = compute(*gradients(x * scale + bias, [bias, scale]), x=[[1, 2], [3, 4], [5, 6]], rows=3)
    assert [each.tolist() for each in grads] == [[3, 3], [[3], [7], [11]]]


def test_a_deep_graph_with_shared_values_has_a_gradient_of_linear_size():
    y = X
    for _ in range(1000):
        y = (y + y) / 2
    assert len(walk(gradients(y, [X]))) < 10 * len(walk([y]))
    assert gradient(y) == 1


STEPS = [
    lambda a, b: OPS["tanh"](a * b),
    lambda a, b: a - OPS["mean"](b, 0),
    lambda a, b: OPS["softmax"](a @ OPS["transpose"](b)) @ a,
    lambda a, b: OPS["index"](OPS["concat"]([a, b], 1), (slice(None, None, -1), slice(1, None, 2))),
    lambda a, b: a / (1 + OPS["var"](b, 1, True)),
    lambda a, b: OPS["take"](a, [2, 0, 0], 1) + OPS["logsumexp"](b),
    lambda a, b: OPS["reshape"](OPS["transpose"](a), [N, 3]) * OPS["sigmoid"](b),
]


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_match_finite_differences(seed):
    random = np.random.default_rng(seed)
    nodes = [variable("x", (N, 3)), variable("y", (N, 3))]
    for step in random.choice(STEPS, 6):
        nodes.append(step(nodes[-1], nodes[random.integers(len(nodes))]))
    values = {name: random.normal(size=(5, 3)) for name in "xy"}
    assert check_gradients(nodes[-1], nodes[:2], values, rows=5) == []
