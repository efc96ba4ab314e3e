import numpy as np
import pytest
from scipy import special

from graphdl.backends.native.executable import NativeExecutable
from graphdl.graph import OPS, N
from graphdl.ops import variable
from graphdl.transforms import Types, build_program

REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "sqrt")}
REFERENCES["erf"] = special.erf
EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30, 88.7, 89.0, -110.0, 709.7, 710.0, -800.0]


def native(name, *arrays):
    inputs = {f"x{number}": array for number, array in enumerate(arrays)}
    node = OPS[name](*(variable(key, (N,)) for key in inputs))
    program = build_program({"y": node}, types=Types(str(arrays[0].dtype)))
    return NativeExecutable(program, 100_000).run(inputs, len(arrays[0]))["y"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", REFERENCES)
def test_within_four_ulp(name, dtype):
    rng = np.random.default_rng(0)
    spread = rng.choice([-1, 1], 50_000) * 10 ** rng.uniform(-12, 9, 50_000)
    x = np.concatenate([spread, rng.uniform(-6, 6, 40_000), 1 + rng.normal(0, 1e-3, 5000), EDGES]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](x.astype(np.float64)).astype(dtype)
    got, finite = native(name, x), np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    # Results near the smallest normal number are flushed to zero.
    allowed = np.maximum(4 * np.spacing(np.abs(expected[finite])), 2 * np.finfo(dtype).tiny)
    assert (np.abs(got[finite] - expected[finite]) <= allowed).all()


@pytest.mark.parametrize("name", ["mod", "floor_divide", "power", "maximum", "minimum"])
def test_binary_edges_follow_numpy(name):
    numbers = [0.0, 0.1, 1.0, -1.0, 2.5, -2.5, 7.0, -7.0, np.nan]
    a, b = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(native(name, a, b), getattr(np, name)(a, b), rtol=1e-15)


def test_the_callers_denormals_survive():
    native("exp", np.zeros(3))
    assert np.float64(5e-324) * np.float64(2) > 0
