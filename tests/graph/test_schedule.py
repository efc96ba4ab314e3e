import networkx as nx
import numpy as np
import pytest

from graphdl.graph import OPS, walk
from graphdl.graph.schedule import Scheduler, topological_order
from graphdl.ops import variable

X = variable("x", (2,))


def random_graph(seed):
    random, nodes = np.random.default_rng(seed), [X, variable("y", (2,))]
    for _ in range(40):
        nodes.append(nodes[random.integers(len(nodes))] * nodes[random.integers(len(nodes))])
    return nodes[-3:]


@pytest.mark.parametrize("seed", range(5))
def test_each_value_is_computed_once_and_freed_after_its_last_use(seed):
    roots, alive = random_graph(seed), set()
    scheduler = Scheduler(roots)
    for node, frees in zip(scheduler.order, scheduler.frees(), strict=True):
        assert alive.issuperset(node.operands) and set(frees) <= set(node.operands)
        assert node not in alive
        alive = (alive | {node}) - set(frees)
    assert alive == set(roots)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_is_the_one_that_autodiff_reverses(seed):
    roots = random_graph(seed)
    assert Scheduler(roots).order == walk(roots)


def test_a_sort_moves_only_the_nodes_that_an_edge_holds_back():
    dag = nx.empty_graph("dcba", nx.DiGraph)
    dag.add_edge("b", "d")
    assert topological_order(dag) == list("cbda")


def test_a_depth_is_that_of_the_deepest_path():
    once = OPS["exp"](X)
    total = OPS["exp"](-once) + once
    depths = Scheduler([total]).depths(lambda node: node.op is OPS["exp"])
    assert [depths[node] for node in (X, once, total)] == [0, 1, 2]
