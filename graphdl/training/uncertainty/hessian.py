"""The inverse of the Hessian of any smooth loss."""

from collections.abc import Mapping

import numpy as np

from graphdl.graph import Array, variables
from graphdl.training.solvers.curvature import Curvature
from graphdl.training.solvers.hessian import Hessian
from graphdl.training.uncertainty.solution import Inverse, NoErrors, Solution

# An eigenvalue of the scaled Hessian below this share of the largest has too few digits to give an error.
_NULL_EIGENVALUE = 1e-11
# One below this may be only a trace of the gradient that the solver has left.
_WEAK_EIGENVALUE = 1e-4


def inverse_hessian(solution: Solution) -> Inverse:
    problem, reached = solution.problem, variables([solution.loss])
    params = {name: value for name, value in solution.params.items() if name in reached}
    positions = _flat(solution.positions, params)
    is_free, hessian = solution.is_free[positions], Hessian(problem, list(params))

    def curvature(matrix: Array, noise: float, gradient: Array | float = 0) -> Curvature:
        matrix = np.where(is_free & is_free[:, None], matrix, 0)
        if not np.isfinite(matrix).all():
            raise NoErrors("the curvature of the loss is not finite")
        return Curvature.of_hessian(0, np.where(is_free, gradient, 0), matrix, is_free, noise)

    point, matrix = problem.latest_hessian or ({}, np.zeros(0))
    if list(point) != list(params) or not all(np.array_equal(point[name], params[name]) for name in params):
        matrix = hessian(params)
    found = curvature(matrix, noise := max(10 * hessian.noise, _NULL_EIGENVALUE))
    if (np.abs(found.values[~found.is_null]) < _WEAK_EIGENVALUE).any():
        # Along a level valley that curves, as for `a * c`, the curvature is 0 only where the gradient is.
        gradient = _flat(problem.evaluator.compute(problem.evaluator.gradients(), problem.train), params)
        step = np.zeros(solution.size)
        step[positions] = curvature(matrix, _WEAK_EIGENVALUE, gradient).newton_step()
        found = curvature(hessian({name: x + step[solution.positions[name]] for name, x in params.items()}), noise)
    return solution.whole(positions, Inverse.of(found))


def _flat(arrays: Mapping[str, Array], names: Mapping[str, Array]) -> Array:
    return np.concatenate([arrays[name].ravel() for name in names])
