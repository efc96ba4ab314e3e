"""Write new state straight over the old, wherever all readers of the old can go first."""

from collections import defaultdict
from collections.abc import Mapping

import networkx as nx

from graphdl.backends.native.ir.expr import Axis, Buffer, Index, load
from graphdl.backends.native.ir.kernel import HostCall, Kernel, Store
from graphdl.backends.native.schedule.dependencies import dependency_graph
from graphdl.graph.schedule import topological_order


def commit_state(steps: list[Kernel | HostCall], commits: Mapping[Buffer, Buffer]) -> list[Kernel | HostCall]:
    """`commits` maps the buffer of each new value to its state. What cannot be written in place is copied last."""
    dag = dependency_graph(steps)
    readers: defaultdict[Buffer, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        for buffer in step.reads:
            readers[buffer].append(position)
    steps, copies = list(steps), []
    for position, kernel in enumerate(steps):
        if not isinstance(kernel, Kernel):
            continue
        direct: dict[Buffer | None, Buffer] = {}
        for store in (store for store in kernel.stores if store.buffer in commits):
            state = commits[store.buffer]
            others = set(readers[state]) - {position}
            reads_same_entry = all(x.index == store.index for x in kernel.loads if x.buffer is state)
            if reads_same_entry and not any(nx.has_path(dag, position, other) for other in others):
                dag.add_edges_from((other, position) for other in others)
                direct[store.buffer] = state
            else:
                copies.append(_copy(store.buffer, state))
        if direct:
            steps[position] = kernel.changed(lambda buffer, index, to=direct: (to.get(buffer, buffer), index))  # type: ignore[misc]
    return [*(steps[position] for position in topological_order(dag)), *copies]


def _copy(source: Buffer, destination: Buffer) -> Kernel:
    axis = Axis(source.size)
    return Kernel((axis,), (Store(destination, Index.of(axis), load(source, Index.of(axis))),))
