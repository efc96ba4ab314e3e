"""Loop merging: two loops become one wherever every index treats them as one contiguous range."""

import itertools

from graphdl.backends.native.ir.expr import Axis, Index
from graphdl.backends.native.ir.kernel import Kernel


def merge_axes(kernel: Kernel) -> Kernel:
    while pair := _mergeable(kernel):
        outer, inner = pair
        merged = Axis(outer.extent * inner.extent, outer.per_row * inner.extent)
        terms = {outer: Index(), inner: Index.of(merged)}
        kernel = kernel.rewritten(
            lambda buffer, index, terms=terms: (buffer, index.substitute(terms)),  # type: ignore[misc]
            loops={outer: [merged], inner: []},
        )
    return kernel


def _mergeable(kernel: Kernel) -> tuple[Axis, Axis] | None:
    indices = kernel.indices
    for nest in (kernel.axes, *(reduction.over for reduction in kernel.reductions)):
        for outer, inner in itertools.permutations(nest, 2):
            if not inner.per_row and all(
                index.stride(outer) == index.stride(inner) * inner.extent for index in indices
            ):
                return outer, inner
    return None
