import networkx as nx
import numpy as np
import pytest

from graphdl.errors import GraphdlError
from graphdl.graph import N, Origin, aligned_zeros, as_node, has_rows, located, rewrite, variables
from graphdl.graph.dag import to_networkx
from graphdl.graph.schedule import Scheduler
from graphdl.ops import variable
from graphdl.ops.activations import softmax
from graphdl.transforms import build_program, evaluate

X = variable("x", (2,))


def test_the_networkx_graph_keeps_repeated_operands_and_origins():
    with located(Origin(scope=("dense_1",))):
        square = X * X
    dag = to_networkx([square])
    assert nx.is_directed_acyclic_graph(dag)
    assert dag.edges[X, square]["positions"] == [0, 1]
    assert dag.nodes[square] == {"op": "multiply", "shape": (2,), "span": None, "scope": ("dense_1",)}


def test_depth_is_no_limit():
    y = X
    for _ in range(3000):
        y = -y
    other = variable("z", (2,))
    (swapped,) = rewrite([y], lambda node, operands: other if node is X else node.with_operands(*operands))
    assert len(Scheduler([swapped]).order) == 3001
    assert variables([swapped]) == {"z": other}


def test_arrays_and_lists_become_tensors():
    first, second = evaluate([np.array([1, 2]) * as_node(3), as_node([X, [N, 5]])], {"x": np.ones(2)}, rows=4)
    assert (first.tolist(), second.tolist()) == ([3, 6], [[1, 1], [4, 5]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: softmax(), "needs the argument x"),
        (lambda: softmax(X, 0, 1), "takes at most 2 arguments, but got 3"),
        (lambda: softmax(X, axes=0), "did you mean axis"),
        (lambda: softmax(X, 0, axis=0), "got axis twice"),
        (lambda: softmax(X, True), "needs a whole number for axis, but got true"),
        (lambda: as_node(10**400), "too large"),
    ],
)
def test_a_wrong_call_is_a_message(call, message):
    with pytest.raises(GraphdlError, match=message):
        call()


def test_only_a_leading_row_axis_counts_as_rows():
    assert [has_rows(variable("x", shape)) for shape in [(N, 2), (2, N), (N, N), ()]] == [True, False, False, False]


def test_updates_are_all_computed_from_the_old_state(backend):
    other = variable("y", (2,))
    program = build_program({"old": X}, {X: other, other: X + other})
    state = {name: aligned_zeros((2,), "float64") for name in "xy"}
    state["y"] += 1
    executable = backend.compile(program)
    assert [executable.run(state)["old"][0] for _ in range(7)] == [0, 1, 1, 2, 3, 5, 8]
    assert state["x"].ctypes.data % 64 == 0
