"""From the user's graph to a Program."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from graphdl import interpret
from graphdl.graph import Array, Node, Program, located, walk
from graphdl.graph.program import Check
from graphdl.ops.arithmetic import logical_not
from graphdl.ops.control import require
from graphdl.ops.reductions import sum_
from graphdl.ops.shapes import zeros
from graphdl.transforms.expand import expand
from graphdl.transforms.precision import assign_types, stored_type
from graphdl.transforms.simplify import simplify


def to_primitives(
    roots: Iterable[Node], training: bool = False, given: Mapping[Node, Node] | None = None
) -> list[Node]:
    """Simplified, untyped primitives: the form that analyses read. It can be built upon, and passed in again."""
    return simplify(expand(roots, training, given))


@dataclass(frozen=True)
class Types:
    """The machine types of a program."""

    precision: str = "float64"
    # The type of a variable's array. Left out, it is float64 for statistics and controls, and else `precision`.
    stored: Mapping[str, str] = field(default_factory=dict)
    # Outputs to compute in float64, along with all that they read which depends on no parameter or state.
    wide: frozenset[str] = frozenset()


def build_program(
    outputs: Mapping[str, Node],
    updates: Mapping[Node, Node] | None = None,
    types: Types | None = None,
    *,
    training: bool = False,
    given: Mapping[Node, Node] | None = None,
    per_step: Iterable[str] = (),
) -> Program:
    """`updates` maps state variables to their new values, and `given` is as for `expand`."""
    updates, types = updates or {}, types or Types()
    roots = to_primitives([*outputs.values(), *updates.values()], training, given)
    guards = [node for node in walk(roots) if node.op is require]
    if guards:
        roots = to_primitives(
            [*roots, *map(_violations, guards)], given={guard: zeros(guard.shape) for guard in guards}
        )
    state = {node.attrs["name"]: stored_type(node, types.precision, types.stored) for node in updates}
    wanted = [*[None] * len(outputs), *state.values(), *[None] * len(guards)]
    wide = [root for name, root in zip(outputs, roots, strict=False) if name in types.wide]
    typed = iter(assign_types(roots, wanted, types.precision, types.stored, wide))
    results = {name: next(typed) for name in outputs}
    new_state = {name: next(typed) for name in state}
    checks = {
        f"@check {number}": Check(guard.attrs["message"], guard.origin.span) for number, guard in enumerate(guards)
    }
    return Program(results | {name: next(typed) for name in checks}, new_state, frozenset(per_step), checks)


def _violations(guard: Node) -> Node:
    with located(guard.origin):
        return sum_(logical_not(guard.operands[0]))


class InNumPy:
    """Named values in float64, for jobs too small to compile. The results are not copied, so some are views."""

    def __init__(self, roots: Mapping[str, Node]) -> None:
        self.roots = roots
        self._program = build_program(roots)
        self._formulas = interpret.Formulas(walk(self._program.roots))

    def __call__(self, values: Mapping[str, Array], rows: int = 0) -> dict[str, Array]:
        computed = self._formulas(values, rows)
        return self._program.checked({name: computed[node] for name, node in self._program.outputs.items()})


def evaluate(roots: Iterable[Node], values: Mapping[str, Array] | None = None, rows: int = 0) -> list[Array]:
    """For what is worked out once, such as a constant."""
    return list(InNumPy({str(position): root for position, root in enumerate(roots)})(values or {}, rows).values())
