"""The QR factorisation of a tall Jacobian in one pass of native code, which never stores it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphdl.graph import Array, Node
from graphdl.ops import Role, variable
from graphdl.ops.linalg import labels
from graphdl.ops.shapes import concat
from graphdl.ops.structural import contract
from graphdl.training.solvers.incremental_qr import Factors

_PRECONDITIONER = "@preconditioner"
# Products whose condition number is below this lose at most three more digits than reflections would.
_MOST_CONDITION = 1e3
_MOST_PASSES = 3


def products(residuals: Sequence[Node], tangents: Sequence[Sequence[Node]]) -> dict[str, Node]:
    """`BᵀB`, `Bᵀr` and `rᵀr`, where B is the Jacobian of the residuals r times a preconditioner."""
    totals: dict[str, Node] = {}
    for residual, blocks in zip(residuals, tangents, strict=True):
        jacobian, rows = concat(list(blocks), axis=-1), labels(residual.rank)
        preconditioner = variable(_PRECONDITIONER, jacobian.shape[-1:] * 2, Role.FITTED)
        b = contract(jacobian, preconditioner, rows + "i", "ij", rows + "j")
        terms = {
            "left": contract(b, b, rows + "i", rows + "j", "ij"),
            "right": contract(b, residual, rows + "i", rows, "i"),
            "squares": contract(residual, residual, rows, rows, ""),
        }
        totals = {name: totals[name] + term if totals else term for name, term in terms.items()}
    return totals


class CholeskyQR:
    """Normal equations square the condition number, so the Jacobian is first divided by the last R that was found."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._r: Array | None = None

    def factorise(self, evaluate: Callable[[Mapping[str, Array]], Mapping[str, Array]], rows: int) -> Factors | None:
        """None if the Jacobian is too near singular. `evaluate` gives the `products`, with some more arguments."""
        r = np.eye(self._columns) if self._r is None else self._r
        for _ in range(_MOST_PASSES):
            found = evaluate({_PRECONDITIONER: np.ascontiguousarray(np.linalg.inv(r))})
            norms = np.sqrt(found["left"].diagonal())
            if not np.isfinite(scaled := found["left"] / norms / norms[:, None]).all():
                return None
            values = np.linalg.eigvalsh(scaled)
            if values[0] <= 1e-14 * values[-1]:
                return None
            lower = np.linalg.cholesky(scaled) * norms[:, None]
            r = lower.T @ r
            if values[-1] < _MOST_CONDITION * values[0]:
                right = np.linalg.solve(lower, found["right"])
                self._r = r
                return Factors(r[None], right[None, :, None], float(found["squares"]), rows)
        return None
