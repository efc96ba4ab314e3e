"""Which operations share a kernel. A lost fusion changes no result, so only these tests would notice it."""

import pytest

from graphdl.backends.native.codegen.timing import describe
from graphdl.backends.native.ir.expr import Axis, Buffer, Index, load
from graphdl.backends.native.ir.kernel import Kernel, Store
from graphdl.backends.native.passes.fuse import Fuser
from graphdl.backends.native.passes.lower import lower
from graphdl.training.optimizers import Adam, Sgd
from tests.backends.native.programs import forward, stages, training_step

DECLARATIONS = "input x: [N, 64]; input z: [N, 64]; input s: []; param w: [64, 64] = 0; param b: [64] = 0\n"


def kernels(program, rows=256):
    return [call for call in lower(program, rows).calls if isinstance(call, Kernel)]


def work(text):
    """The operations of each kernel, in order."""
    return [describe(kernel).work for kernel in kernels(forward(DECLARATIONS + text))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("output y = exp(sin(x) + z)", ["sin, add, exp"]),
        ("output y = relu(x @ w + b)", ["product, add, relu"]),
        ("output y = tanh((w @ w).T)", ["product, tanh"]),
        ("h = exp(x); output p = h + 1; output q = sin(h)", ["exp, add, sin"]),
        ("m = max(x, 1); output y = sum(exp(x - m[:, None]), 1)", ["max, sum"]),
        ("output p = exp(s); output q = sin(s)", ["exp, sin"]),
    ],
)
def test_a_reader_of_the_point_just_computed_joins_its_producer(text, expected):
    assert work(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("output y = tanh(x @ w) @ w", ["product, tanh", "product"]),
        ("h = tanh(w @ w); output y = h + h.T", ["product, tanh", "add"]),
        ("h = x @ w; output y = h + h[:, ::-1]", ["product", "add"]),
        ("h = x @ w; output y = h[:, 1:] + h[:, :-1]", ["product", "add"]),
        ("output y = exp((x @ w)[:, :32])", ["product", "exp"]),
        ("output y = x - mean(x, 0)", ["sum, divide", "subtract"]),
    ],
)
def test_a_reader_of_other_points_does_not(text, expected):
    assert work(text) == expected


def test_two_products_do_not_compete_for_the_registers():
    assert work("output y = tanh(x @ w + z @ w)") == ["product", "product, add, tanh"]
    assert work("h = x @ w; output y = sum(exp(h[:, :, None] * b), 2)") == ["product", "sum"]


def test_a_long_chain_is_cut_into_a_few_kernels():
    assert work("h = x @ w; for i in range(150) { h = sin(h) }; output y = h") == ["product, sin", "sin"]


def test_nothing_is_fused_across_a_host_op():
    calls = lower(forward(DECLARATIONS + "output y = exp(solve(w @ w, b))"), 1).calls
    names = [describe(call).work if isinstance(call, Kernel) else call.node.op.name for call in calls]
    assert [name for name in names if name != "copy"] == ["product", "solve_matrices", "exp"]


def test_a_value_that_only_its_own_kernel_reads_is_not_stored():
    (kernel,) = kernels(forward(DECLARATIONS + "h = x @ w + b; output p = relu(h); output q = tanh(h)"))
    assert sorted(buffer.argument for buffer in kernel.writes) == [("output", "p"), ("output", "q")]


@pytest.mark.parametrize(("optimizer", "arrays"), [(Sgd(), 1), (Adam(), 3)])
def test_weights_are_updated_in_place_by_the_kernel_of_their_gradient(optimizer, arrays):
    planned = [kernel for stage in stages(training_step([600, 500, 400], optimizer), 32) for kernel in stage.kernels]
    for size in (600 * 500, 500 * 400):
        (kernel,) = [each for each in planned if any(x.argument and x.size == size for x in each.writes)]
        assert [reduction.is_dot_product for reduction in kernel.reductions] == [True]
        assert [buffer.argument[0] for buffer in kernel.writes] == ["input"] * arrays


def test_in_a_small_step_narrow_weights_are_updated_by_a_flat_loop_of_their_own():
    names = [describe(kernel).work for kernel in kernels(training_step([20, 3]), rows=16)]
    assert names[names.index("product") + 1] == "multiply, subtract"


def test_each_layer_adds_four_kernels_to_a_step():
    """They are its forward pass, the gradient of its input, and the updates of its weights and its bias."""
    counts = [len(kernels(training_step([64] * (layers + 1)))) for layers in (1, 2, 3, 4)]
    assert counts == [6, 10, 14, 18]


def copy(source, destination, combiner=None):
    axis = Axis(8)
    return Kernel((axis,), (Store(destination, Index.of(axis), load(source, Index.of(axis)), combiner),))


@pytest.mark.parametrize(("combiners", "expected"), [([None], 1), (["sum"], 2), ([None, None], 3)])
def test_a_buffer_that_is_accumulated_or_has_two_writers_is_read_from_memory(combiners, expected):
    source, middle, result = (Buffer("float32", 8) for _ in range(3))
    fuser = Fuser(is_small=False)
    for combiner in combiners:
        fuser.add(copy(source, middle, combiner), depth=0)
    fuser.add(copy(middle, result), depth=0)
    assert len(fuser.finish({result})) == expected
