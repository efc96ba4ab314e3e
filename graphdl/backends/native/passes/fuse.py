"""Fusion: a new kernel joins the last one that it reads from, if it reads only the point that was just computed.

That one rule puts bias, activation, masks and the optimiser's update in a product's epilogue.
"""

from collections import defaultdict

from graphdl.backends.native.ir.expr import Axis, Buffer, Const, Expr, Index, Load, Reduce
from graphdl.backends.native.ir.kernel import HostCall, Kernel
from graphdl.backends.native.passes.column_layout import is_narrow_sum

# Beyond this, registers run out and code grows with little gain.
_MOST_EXPRS = 96
_LONGEST_JOINED_REDUCTION = 4096


class Fuser:
    """Collects kernels in an order in which they can run."""

    def __init__(self, is_small: bool) -> None:
        self._is_small = is_small
        self._steps: list[Kernel | HostCall] = []
        self._writers: defaultdict[Buffer, list[int]] = defaultdict(list)
        self._fills: list[Kernel] = []
        self._last_scalar: dict[int, int] = {}

    def fill(self, kernel: Kernel) -> None:
        """A kernel that reads nothing, and runs before all other writers of its buffer."""
        self._fills.append(kernel)
        self._writers[kernel.writes[0]].append(-1)

    def add(self, step: Kernel | HostCall, depth: int) -> None:
        """`depth` counts the reductions before it. Scalars of one depth share a kernel, to save calls."""
        place = max((writer for buffer in step.reads for writer in self._writers[buffer]), default=-1)
        is_scalar = isinstance(step, Kernel) and not step.all_axes
        if is_scalar:
            place = max(place, self._last_scalar.get(depth, -1))
        host = self._steps[place] if place >= 0 else None
        joined = self._joined(host, step) if isinstance(host, Kernel) and isinstance(step, Kernel) else None
        if joined:
            self._steps[place] = joined
        else:
            place = len(self._steps)
            self._steps.append(step)
        if is_scalar:
            self._last_scalar[depth] = place
        for buffer in step.writes:
            self._writers[buffer].append(place)

    def finish(self, kept: set[Buffer]) -> list[Kernel | HostCall]:
        """The steps, without the stores that nothing reads."""
        needed, steps = set(kept), []
        for step in reversed([*self._fills, *self._steps]):
            if isinstance(step, Kernel):
                stores = tuple(store for store in step.stores if store.buffer in needed)
                is_empty = any(axis.extent == 0 for axis in step.axes)
                step = Kernel(step.axes, () if is_empty else stores, step.origin)
            if step.writes:
                needed.update(step.reads)
                steps.append(step)
        return steps[::-1]

    def _joined(self, host: Kernel, new: Kernel) -> Kernel | None:
        if len(host.exprs) + len(new.exprs) > _MOST_EXPRS or not set(host.writes).isdisjoint(new.writes):
            return None
        if new.reductions and any(map(_is_heavy, host.reductions + new.reductions)):
            return None
        if self._is_small and is_narrow_sum(host):
            return None
        stored = {store.buffer: store for store in host.stores}
        loads = [load for load in new.loads if load.buffer in stored]
        if any(len(self._writers[load.buffer]) > 1 or stored[load.buffer].combiner for load in loads):
            return None
        pairing = _pair_axes(new, loads[0], host, stored[loads[0].buffer].index) if loads else {}
        if len(pairing) != len(new.axes) or set(pairing.values()) != set(host.axes):
            return None
        terms = {ours: Index.of(theirs) for ours, theirs in pairing.items()}
        if any(load.index.substitute(terms) != stored[load.buffer].index for load in loads):
            return None
        values: dict[Expr, Expr] = {load: stored[load.buffer].value for load in loads}
        moved = new.changed(lambda buffer, index: (buffer, index.substitute(terms)), exprs=values)
        return Kernel(host.axes, host.stores + moved.stores, host.origin)


def _pair_axes(new: Kernel, load: Load, host: Kernel, index: Index) -> dict[Axis, Axis]:
    theirs = {(index.step(axis), axis.extent, axis.per_row): axis for axis in host.axes}
    keys = {axis: (load.index.step(axis), axis.extent, axis.per_row) for axis in new.axes}
    pairing = {axis: theirs[key] for axis, key in keys.items() if key in theirs}
    return pairing if len(set(pairing.values())) == len(pairing) else {}


def _is_heavy(reduction: Reduce) -> bool:
    """A long reduction, one over rows, or one that reuses operands: each wants a loop nest of its own."""
    (body,) = reduction.args
    inner = [arg for arg in body.args if not isinstance(arg, Const) and not arg.axes.isdisjoint(reduction.over)]
    is_product = len(inner) > 1 and all(isinstance(arg, Load) for arg in inner) and inner[0].axes != inner[1].axes
    return is_product or reduction.steps > _LONGEST_JOINED_REDUCTION or any(axis.per_row for axis in reduction.over)
