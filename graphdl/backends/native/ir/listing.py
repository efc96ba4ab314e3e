"""A kernel as text, in which names depend only on structure."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphdl.backends.native.ir.expr import START, TASK, Apply, Axis, Const, Expr, Index, Load, Position, Reduce

if TYPE_CHECKING:
    from graphdl.backends.native.ir.kernel import Kernel, Store


def listing(kernel: Kernel) -> str:
    names: dict[object, str] = {START: "start", TASK: "task"}
    names |= {axis: f"i{number}" for number, axis in enumerate(kernel.all_axes)}
    names |= {buffer: f"b{number}" for number, buffer in enumerate(kernel.buffers)}
    names |= {expr: f"v{number}" for number, expr in enumerate(kernel.exprs)}

    def loops(axes: Iterable[Axis]) -> str:
        return ", ".join(f"{names[a]} < {f'{a.per_row}n <= ' * bool(a.per_row)}{a.extent}" for a in axes)

    def index(at: Index, base: int = 0) -> str:
        terms = sorted(f"{names[term]}{f'*{step}' * (step != 1)}" for term, step in at.steps)
        return " + ".join(terms + [str(at.offset - base)] * bool(at.offset - base or not terms))

    def entry(access: Load | Store) -> str:
        return f"{names[access.buffer]}[{index(access.index, kernel.bases[access.buffer])}]"

    def formula(expr: Expr) -> str:
        args = ", ".join(names[arg] for arg in expr.args)
        match expr:
            case Const():
                return repr(expr.value)
            case Load():
                return entry(expr)
            case Position():
                return index(expr.index)
            case Reduce():
                return f"{expr.combiner}({args} for {loops(expr.over)})"
        return f"{expr.op.name if isinstance(expr, Apply) else 'lookup'}({args})"

    lines = [f"{names[expr]}: {expr.dtype} = {formula(expr)}" for expr in kernel.exprs]
    lines += [f"{entry(s)} {s.combiner or ''}= {names[s.value]}" for s in kernel.stores]
    return "\n    ".join([f"for {loops(kernel.axes)}:", *lines])
