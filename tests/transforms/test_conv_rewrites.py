import numpy as np
import pytest

from graphdl.errors import GraphdlError
from graphdl.graph import OPS, N, walk
from graphdl.ops import variable
from graphdl.ops.activations import relu
from graphdl.ops.images import avgpool, conv, maxpool
from graphdl.transforms import evaluate, gradients, to_primitives
from graphdl.transforms.conv_rewrites import conv_pool_rewrites


def random_network(rng):
    values = [variable("x", (N, int(rng.integers(14, 22)), int(rng.integers(14, 22)), 2))]
    params = [variable("k", (3, 2, 2, 2)), variable("b", (2,))]

    def pick(*options):
        return options[rng.integers(len(options))]

    moves = [
        lambda h: conv(h, params[0], pick(1, 2), pick("valid", "same", 1), pick(1, 2)) + params[1],
        lambda h: OPS[pick("relu", "tanh", "leaky_relu", "gelu", "elu", "softmax")](h),
        lambda h: pick(maxpool, maxpool, avgpool)(h, pick(2, 3), pick(None, 1, 2), pick("valid", "same", 1)),
        lambda h: h * pick(*values),
    ]
    while len(values) < 8:
        try:
            values.append(pick(*moves)(values[-1]))
        except GraphdlError:
            continue
    return OPS["sum"](OPS["sin"](values[-1])) + OPS["sum"](pick(*values)), [values[0], *params]


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients_are_unchanged(seed):
    rng = np.random.default_rng(seed)
    loss, wrt = random_network(rng)
    arrays = {node.attrs["name"]: rng.normal(size=[2 if dim == N else dim for dim in node.shape]) for node in wrt}
    quicker = conv_pool_rewrites([loss])
    ours = evaluate(to_primitives([loss, *gradients(loss, wrt, given=quicker)], given=quicker), arrays, 2)
    for got, expected in zip(ours, evaluate([loss, *gradients(loss, wrt)], arrays, 2), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-9)


def test_discarded_pixels_are_not_computed_and_relu_follows_the_pool():
    y = maxpool(relu(conv(variable("x", (N, 13, 13, 4)), variable("k", (3, 3, 4, 8)))), 2)
    shapes = {node.op.name: node.shape for node in walk(to_primitives([y], given=conv_pool_rewrites([y])))}
    assert (shapes["contract"], shapes["relu"]) == ((N, 10, 10, 8), (N, 5, 5, 8))
