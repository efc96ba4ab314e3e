"""Levenberg-Marquardt: Gauss-Newton steps, damped until they lower the loss."""

from dataclasses import dataclass

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.graph.model import ModelGraph
from graphdl.training.non_finite import explain_start
from graphdl.training.solvers.incremental_qr import Factors
from graphdl.training.solvers.least_squares import LeastSquares, as_point, read_residuals
from graphdl.training.solvers.problem import Problem, Solver, reads_training
from graphdl.transforms.least_squares import first_nonlinear

# Losses this close may differ by rounding alone. The gradient still tells which point is nearer the minimum.
_LEVEL = 1e-11
_NEGLIGIBLE = 1e-15
# At a minimum, the residuals are at right angles to the Jacobian, or are as small as rounding leaves them.
_SMALL_COSINE = 1e-6
_SMALL_RESIDUALS = 1e-12


@dataclass(frozen=True)
class LevenbergMarquardt(Solver):
    iterations: int = 1000

    def solve(self, problem: Problem) -> str | None:
        squares = LeastSquares(problem, read_residuals(problem.loss))
        point = squares.point(problem.evaluator.state.arguments())
        here = squares.factorise(point, is_one_of_many=True)
        if not (here.is_finite and np.isfinite(here.squares)):
            raise explain_start(problem.evaluator, problem.train)
        damping = 1e-3
        # Columns are measured by the greatest length that they have had, so units do not matter.
        norms = here.norms
        while problem.iterations < self.iterations:
            found = _descend(squares, point, here, np.where(norms > 0, norms, 1), damping)
            if found is None:
                break
            point, here, damping = found
            norms = np.maximum(norms, here.norms)
            problem.accept(squares.params(point))
        if (rank := here.least_step()[1]) < point.size:
            problem.notices.append(
                f"the Jacobian has rank {rank} for {point.size} unknowns here, so other parameters fit as well or "
                "better: other starting values may help"
            )
        reach = np.linalg.norm(as_point(here.norms) * point)
        if _gradient(here) <= _SMALL_COSINE * here.squares**0.5 + _SMALL_RESIDUALS * reach:
            return None
        if problem.iterations == self.iterations:
            return f"the loss was still falling at the limit of iterations={self.iterations}"
        return "no step lowers the loss, yet its slope is not 0; other starting values may help"


def _descend(
    squares: LeastSquares, point: Array, here: Factors, scale: Array, damping: float
) -> tuple[Array, Factors, float] | None:
    """A better point, its factors and the next damping, or None if only a negligible step is left."""
    u, singular, vt = np.linalg.svd(here.left / scale.mT)
    along, singular = u.mT @ here.right, singular[..., None]
    negligible = _NEGLIGIBLE * (np.linalg.norm(as_point(scale) * point) + here.squares**0.5)
    growth = 2.0
    while True:
        scaled_step = -vt.mT @ (along * singular / (singular**2 + damping))
        if not np.linalg.norm(scaled_step) > negligible:
            return None
        trial = point + as_point(scaled_step / scale)
        there = squares.factorise(trial, is_one_of_many=True)
        fall = here.squares - there.squares if there.is_finite else -np.inf
        if fall > _LEVEL * here.squares:
            # Nielsen's rule: the better the linear model foretold the fall, the less the next step is damped.
            foretold = np.sum(along**2 * (1 - (damping / (singular**2 + damping)) ** 2))
            return trial, there, max(damping * max(1 / 3, 1 - (2 * fall / foretold - 1) ** 3), _NEGLIGIBLE**2)
        if fall >= -_LEVEL * here.squares and _gradient(there) < _gradient(here):
            return trial, there, max(damping / 3, _NEGLIGIBLE**2)
        damping, growth = damping * growth, growth * 2


def _gradient(factors: Factors) -> float:
    """The length of the gradient, with each column of the Jacobian at length 1."""
    norms = factors.norms
    return float(np.linalg.norm(factors.left.mT @ factors.right / np.where(norms > 0, norms, 1)))


def is_curve_fit(graph: ModelGraph) -> bool:
    """Whether it is nonlinear least squares in single numbers, for which this solver is made."""
    if graph.loss is None or graph.updates or any(each.node.rank for each in graph.params.values()):
        return False
    try:
        return not reads_training(graph.loss) and first_nonlinear(read_residuals(graph.loss)) is not None
    except GraphdlError:
        return False
