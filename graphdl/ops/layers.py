"""What the standard layers are built on."""

from __future__ import annotations

import math
from typing import Any

from graphdl.errors import GraphdlError
from graphdl.graph import Dim, Node, mismatch
from graphdl.ops.activations import softmax
from graphdl.ops.arithmetic import sqrt, where
from graphdl.ops.control import checked_indices
from graphdl.ops.define import as_tuple, composite
from graphdl.ops.reductions import mean, positions, sum_, var
from graphdl.ops.shapes import zeros
from graphdl.ops.statistics import column_size, down_columns
from graphdl.ops.structural import contract, gather, raw_reshape
from graphdl.ops.windows import per_axis, spatial_shape


@composite()
def kernel_layout(layer: str, x: Node, filters: Any, size: Any, groups: Any, rank: int = 2) -> Node:
    """Zeros in the shape of a layer's kernel. Its complaints name the layer, which is what the user called."""
    spatial_shape(layer, x, rank)
    if isinstance(filters, bool) or not isinstance(filters, Dim) or (isinstance(filters, int) and filters < 1):
        raise GraphdlError(f"{layer} needs a whole number of filters, from 1 up")
    if type(groups) is not int or groups < 1:
        raise GraphdlError(f"{layer} needs a whole number of groups, from 1 up")
    if any(type(each) is not int for each in as_tuple(size)):
        raise GraphdlError(f"the size of {layer} must be a whole number{', or [height, width]' * (rank == 2)}")
    for count, what in ((x.shape[-1], "input channels"), (filters, "filters")):
        if count // groups * groups != count:
            raise mismatch(f"{layer} cannot divide {count} {what} into {groups} groups", count)
    return zeros((*per_axis(layer, "size", size, rank), x.shape[-1] // groups, filters))


def _standardised(x: Node, usual_mean: Node, usual_variance: Node, eps: float) -> tuple[Node, Node]:
    """x in units of each column's deviation from its mean, and 1 over that deviation."""
    axes, has_spread = down_columns(x), column_size(x) > 1
    gain = 1 / sqrt(where(has_spread, var(x, axes), usual_variance) + eps)
    return (x - where(has_spread, mean(x, axes), usual_mean)) * gain, gain


def _normalise_gradient(
    position: int, g: Node, out: Node, x: Node, scale: Node, shift: Node, *usual: Node, eps: float
) -> Node:
    """Two sums, neither of which waits for the other, serve every operand. The chain rule would need them in turn."""
    z, gain = _standardised(x, usual[0], usual[1], eps)
    total, moment = sum_(g, down_columns(x)), sum_(g * z, down_columns(x))
    has_spread = column_size(x) > 1
    share = has_spread / column_size(x)
    by_x = (g - total * share - z * (moment * share)) * (scale * gain)
    by_usual = where(has_spread, 0, -scale * gain)
    return (by_x, moment, total, by_usual * total, by_usual * gain * moment / 2)[position]


@composite(gradients=_normalise_gradient)
def normalise_batch(x: Node, scale: Node, shift: Node, usual_mean: Node, usual_variance: Node, eps: float) -> Node:
    """Give each column this deviation and mean. The usual statistics stand in for those of a single entry."""
    return _standardised(x, usual_mean, usual_variance, eps)[0] * scale + shift


@composite()
def rows_of(table: Node, x: Node) -> Node:
    """Unlike `take`, it refuses negative indices."""
    return gather(table, checked_indices(x, table.shape[0]), 0)


@composite()
def attend(query: Node, key: Node, value: Node, heads: int, causal: bool) -> Node:
    """Scaled dot-product attention on `[N, steps, size]`, with the size split among the heads."""
    rows, steps, size = query.shape
    if heads < 1 or size // heads * heads != size:
        raise mismatch(f"attention cannot divide a size of {size} among {heads} heads", size)
    query, key, value = (raw_reshape(x, (rows, steps, heads, size // heads)) for x in (query, key, value))
    scores = contract(query, key, "nthd", "nshd", "nhts") * (1 / sqrt(size // heads))
    if causal:
        scores = where(positions(scores, 3) <= positions(scores, 2), scores, -math.inf)
    return raw_reshape(contract(softmax(scores), value, "nhts", "nshd", "nthd"), (rows, steps, size))
