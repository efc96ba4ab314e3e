"""The error of a sum does not grow with its length, on either back end."""

import numpy as np
import pytest

from graphdl.graph import OPS, N
from graphdl.ops import variable
from graphdl.ops.structural import scatter
from graphdl.transforms import Types, build_program, gradients

TENTH = np.float32(0.1)


def run(backend, y, rows=0, precision="float32", **values):
    stored = {name: array.dtype.name for name, array in values.items()}
    return backend.compile(build_program({"y": y}, types=Types(precision, stored)), rows).run(values, rows)["y"]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3000, 3001), None),
        ((400_001, 19), 0),
        ((19, 400_001), 1),
        ((700, 3, 701, 5), [0, 2]),
        ((1, 2000, 2000, 1), [1, 2]),
    ],
)
@pytest.mark.parametrize("has_rows", [False, True])
def test_a_long_sum_keeps_its_digits(backend, shape, axes, has_rows):
    x = variable("x", (N, *shape[1:]) if has_rows else shape)
    total = run(backend, OPS["sum"](x, axes), shape[0] * has_rows, x=np.full(shape, TENTH))
    np.testing.assert_allclose(total, float(TENTH) * np.prod(shape) / total.size, rtol=1e-5)


def test_a_long_float64_sum_keeps_its_digits(backend):
    total = run(backend, OPS["sum"](variable("x", (2_000_000, 3)), 0), 0, "float64", x=np.full((2_000_000, 3), 0.1))
    np.testing.assert_allclose(total, 200_000, rtol=1e-13)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 1), (20, 40)])
def test_a_long_product_keeps_its_digits(backend, height, width):
    shapes = {"a": (height, 200_003), "b": (200_003, width)}
    arrays = {"a": np.full(shapes["a"], TENTH), "b": np.ones(shapes["b"], "float32")}
    total = run(backend, variable("a", shapes["a"]) @ variable("b", shapes["b"]), **arrays)
    np.testing.assert_allclose(total, 20_000.3, rtol=3e-5)


def test_blocks_take_each_term_once(backend):
    x = np.random.default_rng(0).integers(-9, 9, (5003, 7)).astype("float32")
    for rows in (0, 1, 1023, 1024, 4100, 5003):
        program = build_program({"y": OPS["sum"](variable("x", (N, 7)), 0)}, types=Types("float32"))
        np.testing.assert_array_equal(backend.compile(program, 5003).run({"x": x[:rows]}, rows)["y"], x[:rows].sum(0))


def test_many_terms_that_go_to_one_position_keep_their_digits(backend):
    rows = 3_000_000
    y = scatter(variable("x", (N,)), variable("c", (N,)), 0, 2)
    total = run(backend, y, rows, x=np.full(rows, TENTH), c=np.arange(rows) % 2)
    np.testing.assert_allclose(total, rows / 20, rtol=1e-6)


def test_the_gradient_of_a_long_window_keeps_its_digits(backend):
    x, kernel = variable("x", (1, 12_000, 1)), variable("kernel", (6000, 1, 1))
    found = run(backend, gradients(OPS["conv"](x, kernel), [x])[0], kernel=np.full((6000, 1, 1), TENTH))
    assert found.max() == pytest.approx(600, rel=1e-6)
