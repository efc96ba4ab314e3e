"""The quadratic model of a loss at a point, in units that do not depend on those of the data or the parameters."""

from dataclasses import dataclass

import numpy as np

from graphdl.graph import Array

# An eigenvalue of a scaled Hessian below this share of the largest is rounding error.
_NULL_EIGENVALUE = 1e-12


@dataclass(frozen=True)
class Curvature:
    """The eigenvectors of the Hessian, scaled to a diagonal of ones.

    The first axis of each array is over independent problems. An entry that rests on a bound takes no part.
    """

    loss: float
    gradient: Array
    is_free: Array
    # The roots of the Hessian's diagonal, and 0 for an entry that is not free
    norms: Array
    values: Array
    # One in each column
    vectors: Array
    # The scaled gradient along each eigenvector
    along: Array
    is_null: Array
    # False for the Gauss-Newton approximation, which cannot see a saddle
    is_exact: bool

    @staticmethod
    def of_hessian(loss: float, gradient: Array, hessian: Array, is_free: Array, noise: float = 0) -> "Curvature":
        """`noise` is the relative error of the Hessian, if it is more than rounding."""
        norms = np.sqrt(np.abs(hessian.diagonal())) * is_free
        inverse = _inverse(norms)
        values, vectors = np.linalg.eigh(
            np.nan_to_num(hessian * inverse * inverse[:, None]).clip(-1e100, 1e100) + np.diag(norms == 0)
        )
        is_null = np.abs(values) <= max(noise, _NULL_EIGENVALUE) * np.abs(values).max(initial=0)
        along = (gradient * inverse) @ vectors
        return Curvature(
            loss, gradient, is_free, norms[None], values[None], vectors[None], along[None], is_null[None], True
        )

    @staticmethod
    def of_jacobian(loss: float, jacobian: Array, residuals: Array, is_free: Array, tolerance: float) -> "Curvature":
        """For the loss `|residuals|²`. The Hessian is never formed, which would square its condition number."""
        norms = np.hypot.reduce(jacobian, axis=1) * is_free
        rest = np.eye(norms.shape[1]) * (norms == 0)[:, None]
        u, singular, vt = np.linalg.svd(np.concatenate([jacobian * _inverse(norms)[:, None], rest], 1), False)
        along = 2**0.5 * singular * np.einsum("pij,pi->pj", u[:, : residuals.shape[1]], residuals)
        gradient = 2 * np.einsum("pij,pi->pj", jacobian, residuals)
        is_null = singular <= tolerance * singular.max(initial=0)
        return Curvature(loss, gradient, is_free, 2**0.5 * norms, singular**2, vt.mT, along, is_null, is_exact=False)

    @property
    def decrement(self) -> float:
        """Newton's decrement: the root of twice the fall in the loss that the model promises."""
        return float(np.linalg.norm(self.along / np.sqrt(np.where(self.is_null, 1, np.abs(self.values)))))

    def reach(self, point: Array) -> float:
        """The point's length in the units of `decrement`, which says how far rounding can move it."""
        return float(np.linalg.norm(self.norms.ravel() * point))

    def direction(self, weights: Array) -> Array:
        """A sum of eigenvectors, in the units of the parameters."""
        return np.asarray(np.einsum("pij,pj->pi", self.vectors, weights) * _inverse(self.norms)).ravel()

    def null_part(self, point: Array) -> Array:
        """The part of a point that lies along the directions with no curvature."""
        scaled = self.norms * point.reshape(self.norms.shape)
        return self.direction(np.einsum("pij,pi->pj", self.vectors, scaled) * self.is_null)

    def newton_step(self) -> Array:
        return self.direction(np.where(self.is_null, 0, -self.along * _inverse(np.abs(self.values))))


def free_entries(point: Array, gradient: Array, low: Array, high: Array) -> Array:
    """False where a bound holds an entry against its gradient."""
    return np.asarray(~(((point <= low) & (gradient >= 0)) | ((point >= high) & (gradient <= 0))))


def _inverse(x: Array) -> Array:
    return np.divide(1, x, out=np.zeros(x.shape), where=x > 1e-300)
