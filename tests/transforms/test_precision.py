import numpy as np
import pytest

from graphdl.graph import N, walk
from graphdl.ops import Role, variable
from graphdl.ops.activations import tanh
from graphdl.ops.reductions import mean
from graphdl.transforms import Types, build_program

X = variable("x", (N, 1))
W = variable("w", (1, 3), Role.PARAM)
CENTRE, SCALE = (variable(name, (1,), Role.FITTED) for name in ("centre", "scale"))
TIMES = 1.7e9 + np.arange(600.0)[:, None]


def run(backend, y, types, **values):
    return backend.compile(build_program({"y": y}, types=types), 600).run(values, 600)["y"]


def computed_types(y, types):
    nodes = walk(build_program({"y": y}, types=types).roots)
    return {node.op.name: node.dtype for node in nodes if node.shape and node.operands and not node.op.is_movement}


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_plain_network_is_computed_in_one_type(precision):
    assert set(computed_types(mean(tanh(X @ W) * 0.1), Types(precision)).values()) == {precision}


def test_data_is_centred_before_it_is_narrowed(backend):
    types = Types("float32", {"x": "float64"})
    scaled = run(backend, (X - CENTRE) / SCALE, types, x=TIMES, centre=TIMES.mean(0), scale=TIMES.std(0))
    assert len(np.unique(scaled)) == 600
    np.testing.assert_allclose(scaled, (TIMES - TIMES.mean()) / TIMES.std(), atol=1e-6)
    found = computed_types(tanh((X - CENTRE) / SCALE @ W), types)
    assert (found["subtract"], found["contract"], found["tanh"]) == ("float64", "float32", "float32")


def test_a_statistic_that_is_added_back_keeps_its_digits(backend):
    offsets = np.arange(600, dtype="float32")[:, None]
    restored = run(backend, X * SCALE + CENTRE, Types("float32"), x=offsets, centre=TIMES[0], scale=np.ones(1))
    np.testing.assert_array_equal(restored, TIMES)


def test_stored_bytes_do_not_wrap_round(backend):
    pixels = np.full((600, 1), 200, "uint8")
    result = run(backend, -(X + X), Types("float32", {"x": "uint8"}), x=pixels)
    np.testing.assert_array_equal(result, np.full((600, 1), -400, "int64"), strict=True)


def test_a_wide_output_is_summed_in_float64(backend):
    assert run(backend, mean(X), Types("float32", {"x": "float64"}, frozenset("y")), x=TIMES) == TIMES.mean()


def test_an_update_has_the_type_of_its_state():
    rate = variable("rate", (), Role.CONTROL)
    program = build_program({}, {W: W * (1 - rate)}, Types("float32"))
    assert (program.updates["w"].dtype, program.inputs["rate"].dtype) == ("float32", "float64")
