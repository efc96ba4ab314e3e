"""Computing primitives with NumPy, for the NumPy back end and for constant folding."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array, Node, bind


class _NumPy:
    """NumPy, with the functions that it lacks."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(np, name))
        return found

    @staticmethod
    def erf(x: Array) -> Any:
        from scipy.special import erf

        return erf(x)

    @staticmethod
    def where_rare(mask: Array, compute: Callable[[], Array], usual: Array) -> Array:
        return np.where(mask, compute(), usual) if mask.any() else usual


_XP = _NumPy()
_BITS = np.dtype("uint32")


def apply(node: Node, operands: Sequence[Array], rows: int = 0) -> Array:
    """The value of one primitive."""
    try:
        with np.errstate(all="ignore"):
            return as_type(_formula(node, rows)(*operands), np.dtype(node.dtype))
    except GraphdlError as error:
        error.span = error.span or node.origin.span
        raise


def _formula(node: Node, rows: int) -> Callable[..., Any]:
    """Its result may be a NumPy scalar, or of another type than the node's."""
    assert node.op.formula is not None
    formula = partial(node.op.formula, _XP, **{name: bind(value, {"N": rows}) for name, value in node.attrs.items()})
    if node.op.dtype == "uint32":
        return lambda *operands: formula(*(as_type(x, _BITS) for x in operands))
    return formula


class Formulas:
    """Nodes to compute in turn. Overflow and invalid operations give infinities and NaN, as they do natively.

    `frees` lists, for each node, the values that can be dropped once it has been computed.
    """

    def __init__(self, order: Sequence[Node], frees: Sequence[Sequence[Node]] | None = None) -> None:
        self._variables = [(x, x.attrs["name"], np.dtype(x.dtype)) for x in order if x.is_variable]
        self._constants = {x: np.asarray(x.attrs["value"], x.dtype) for x in order if x.is_constant}
        steps = [
            (node, np.dtype(node.dtype), dead)
            for node, dead in zip(order, frees or [()] * len(order), strict=True)
            if not (node.is_variable or node.is_constant)
        ]
        # For a full batch and for a short last one.
        self._steps = lru_cache(2)(lambda rows: [(_formula(step[0], rows), *step) for step in steps])

    def __call__(self, values: Mapping[str, Array], rows: int = 0) -> dict[Node, Array]:
        with np.errstate(all="ignore"):
            computed = self._constants | {x: np.asarray(values[name], dtype) for x, name, dtype in self._variables}
            read = computed.__getitem__
            for formula, node, dtype, frees in self._steps(rows):
                try:
                    value = formula(*map(read, node.operands))
                except GraphdlError as error:
                    error.span = error.span or node.origin.span
                    raise
                computed[node] = value if type(value) is np.ndarray and value.dtype is dtype else as_type(value, dtype)
                for dead in frees:
                    del computed[dead]
        return computed


def as_type(array: Array, dtype: np.dtype) -> Array:
    """By way of int64, a float wraps round."""
    is_cut = dtype.kind in "iu" and np.asarray(array).dtype.kind == "f"
    return np.asarray(np.asarray(array, np.int64) if is_cut else array, dtype)
