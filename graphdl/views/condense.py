"""Shorten a long diagram: an activation joins the layer before it, and a run of equal layers becomes one."""

import bisect
import math

import networkx as nx
import numpy as np

from graphdl.views.layers import Layer, LayerKind

_LONGEST_UNCONDENSED = 24
_FEWEST_REPEATS = 3
_COLUMN_DEPTH = 14
_SLACK = 2


def condense(layers: nx.DiGraph) -> None:
    """Merge layers in place, if the graph is too deep for a page."""
    if nx.dag_longest_path_length(layers) <= _LONGEST_UNCONDENSED:
        return
    for layer in list(layers):
        before = _sole_predecessor(layers, layer)
        is_step = layer.kind is LayerKind.OP and not layer.name and layer.action.isidentifier()
        if before and before.kind is LayerKind.BLOCK and (is_step or layer.action == "batchnorm"):
            before.merged_ops.append(layer.action)
            _merge(layers, before, layer)
    runs: dict[Layer, list[Layer]] = {}
    for layer in layers:
        before = _sole_predecessor(layers, layer)
        repeats = before and layer.kind is LayerKind.BLOCK and _signature(before) == _signature(layer)
        runs[layer] = runs[before] if before and repeats else []
        runs[layer].append(layer)
    for first, *others in {id(run): run for run in runs.values() if len(run) >= _FEWEST_REPEATS}.values():
        first.name, first.repeats = f"{first.name} … {others[-1].name}", 1 + len(others)
        for layer in others:
            _merge(layers, first, layer)


def columns(layers: nx.DiGraph) -> list[list[Layer]]:
    """The layers, cut into columns if too long for a page. Cuts fall where few values cross, outside frames."""
    levels = list(nx.topological_generations(layers.reverse(copy=False)))[::-1]
    depth = {layer: at for at, level in enumerate(levels) for layer in level}
    # A parameter, an input or a constant stays with its first user.
    depth |= {layer: depth[layer] + 1 for layer in layers if not layers.in_degree(layer) and layers.out_degree(layer)}
    crossings = np.zeros(len(levels), int)
    for layer, users in layers.adjacency():
        is_framed = layer.scope and any(user.scope[:1] == layer.scope[:1] for user in users)
        crossings[depth[layer] + 1 : max(map(depth.__getitem__, users), default=0) + 1] += 2 if is_framed else 1
    cuts = [0]
    while len(levels) - cuts[-1] > (_COLUMN_DEPTH + _SLACK if cuts[-1] else _LONGEST_UNCONDENSED):
        left = len(levels) - cuts[-1]
        even = cuts[-1] + left // math.ceil(left / _COLUMN_DEPTH)
        cuts.append(min(range(even - _SLACK, even + _SLACK + 1), key=lambda at: (crossings[at], abs(at - even))))
    found: list[list[Layer]] = [[] for _ in cuts]
    for layer in layers:
        found[bisect.bisect(cuts, depth[layer]) - 1].append(layer)
    return found


def _signature(layer: Layer) -> object:
    return layer.kind, layer.action, layer.merged_ops, layer.shapes


def _sole_predecessor(layers: nx.DiGraph, layer: Layer) -> Layer | None:
    """The layer that feeds this one and nothing else, if this one reads no other."""
    feeding: list[Layer] = list(layers.predecessors(layer))
    return feeding[0] if len(feeding) == 1 and layers.out_degree(feeding[0]) == 1 else None


def _merge(layers: nx.DiGraph, first: Layer, second: Layer) -> None:
    first.nodes += second.nodes
    first.shapes, first.parameters = second.shapes, first.parameters + second.parameters
    layers.add_edges_from((first, after, edge) for _, after, edge in list(layers.out_edges(second, data=True)))
    layers.remove_node(second)
