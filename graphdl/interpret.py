"""The NumPy back end: one op at a time, as plainly as possible. It is the reference, and it folds constants."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array, Node, Program, bind, has_rows


class _NumPy:
    """NumPy, with the one function that it lacks."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(np, name))
        return found

    @staticmethod
    def erf(x: Array) -> Any:
        from scipy.special import erf

        return erf(x)


_XP = _NumPy()


def apply(node: Node, operands: Sequence[Array], rows: int = 0) -> Array:
    """The value of one primitive."""
    with np.errstate(all="ignore"):
        return _formula(node, rows)(*operands)


def _formula(node: Node, rows: int) -> Callable[..., Array]:
    formula, dtype, takes_bits = node.op.formula, np.dtype(node.dtype), node.op.dtype == "uint32"
    assert formula is not None
    attrs = {name: bind(value, {"N": rows}) for name, value in node.attrs.items()}

    def value(*operands: Array) -> Array:
        try:
            result = formula(_XP, *([as_type(x, "uint32") for x in operands] if takes_bits else operands), **attrs)
        except GraphdlError as error:
            error.span = error.span or node.origin.span
            raise
        return (
            result if type(result) is np.ndarray and result.dtype is dtype else as_type(np.asarray(result), node.dtype)
        )

    return value


class Formulas:
    """Nodes to compute in turn. Overflow and invalid operations give infinities and NaN, as they do natively.

    `frees` lists, for each node, the values that can be dropped once it has been computed.
    """

    def __init__(self, order: Sequence[Node], frees: Sequence[Sequence[Node]] | None = None) -> None:
        self._variables = [node for node in order if node.op.name == "variable"]
        self._steps = [step for step in zip(order, frees or [()] * len(order), strict=True) if step[0].op.formula]
        # For a full batch and for a short last one.
        self._bound = lru_cache(2)(lambda rows: [_formula(node, rows) for node, _ in self._steps])

    def __call__(self, values: Mapping[str, Array], rows: int = 0) -> dict[Node, Array]:
        with np.errstate(all="ignore"):
            computed = {node: np.asarray(values[node.attrs["name"]], node.dtype) for node in self._variables}
            for (node, frees), formula in zip(self._steps, self._bound(rows), strict=True):
                computed[node] = formula(*map(computed.__getitem__, node.operands))
                for dead in frees:
                    del computed[dead]
        return computed


def as_type(array: Array, dtype: str) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        # By way of int64, a float wraps round.
        return (array.astype("int64") if dtype == "uint32" else array).astype(dtype)


def swap_in_turn(items: Array, draws: Array) -> None:
    """Shuffle in place: each item changes places with itself or an earlier one, as 32 random bits choose."""
    shuffled = items.tolist()
    for at, draw in enumerate(draws[: len(items)].tolist()):
        other = draw * (at + 1) >> 32
        shuffled[at], shuffled[other] = shuffled[other], shuffled[at]
    items[:] = shuffled


class Interpreter:
    """An `Executable` that runs a program's schedule in NumPy."""

    def __init__(self, program: Program) -> None:
        from graphdl.graph.dag import schedule

        self._program = program
        self._steps = schedule(program.roots)
        self._formulas = Formulas([step.node for step in self._steps], [step.frees for step in self._steps])

    def run(self, values: Mapping[str, Array], rows: int = 0) -> dict[str, Array]:
        computed = self._formulas(values, rows)
        # Copies first: a result may be a view of state that is about to change.
        outputs = self._program.checked({name: computed[node].copy() for name, node in self._program.outputs.items()})
        updates = {name: computed[node].copy() for name, node in self._program.updates.items()}
        for name, value in updates.items():
            values[name][...] = value
        return outputs

    def scan(self, values: Mapping[str, Array], bounds: Array) -> dict[str, Array]:
        program = self._program
        by_row = [name for name, node in program.inputs.items() if has_rows(node)]
        by_step = program.per_step & program.inputs.keys()
        steps = []
        for step, (start, stop) in enumerate(itertools.pairwise(bounds.tolist())):
            given = {name: values[name][start:stop] for name in by_row} | {name: values[name][step] for name in by_step}
            steps.append(self.run({**values, **given}, stop - start))
        return {
            name: (np.concatenate if has_rows(node) else np.stack)([outputs[name] for outputs in steps])
            for name, node in program.outputs.items()
            if name not in program.checks
        }
