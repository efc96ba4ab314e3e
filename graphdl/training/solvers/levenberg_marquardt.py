"""Levenberg-Marquardt: Gauss-Newton steps, damped until they lower the loss."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from graphdl.graph import Array
from graphdl.training.solvers.convergence import Diagnosis, diagnose
from graphdl.training.solvers.curvature import Curvature, free_entries
from graphdl.training.solvers.incremental_qr import Factors
from graphdl.training.solvers.least_squares import LeastSquares, read_residuals
from graphdl.training.solvers.problem import Problem, Solver
from graphdl.training.solvers.search import OnStep, Search

# Losses this close may differ by rounding alone. The gradient still tells which point is nearer the minimum.
_LEVEL = 1e-11
_NEGLIGIBLE = 1e-15
# The reciprocal of a shorter length would overflow.
_TINY = 1e-300
# It stops once the cosine between the residuals and the Jacobian is below this, times the number of rows.
_COSINE_PER_ROW = 1e-14
# A descent that has taken so many iterations is probably crawling along a valley.
_PAUSE = 200
# From here on, each trial gets its best linear parameters (variable projection), which straightens most valleys.
_PROJECTING_FROM = 60
_UNDAMPED = 1e-4


@dataclass(frozen=True)
class LevenbergMarquardt(Solver):
    iterations: int = 1000

    def solve(self, problem: Problem) -> str | None:
        surface = SquaresSurface(problem)
        search = Search(problem, surface, partial(_descend, surface), self.iterations)
        failure = search.run(_PAUSE, surface.with_linear_solved)
        if not failure and (rank := surface.factors(search.point).least_step()[1]) < search.point.size:
            problem.notices.append(
                f"the Jacobian has rank {rank} for {search.point.size} unknowns here, so other parameters fit as well"
            )
        return failure


class SquaresSurface:
    """A least-squares loss as a `Surface`. A point holds the unknowns of each independent problem in turn."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._squares = squares = LeastSquares(problem, read_residuals(problem.loss))
        self.start, self.low, self.high = (squares.point(each).T.ravel() for each in (problem.start, *problem.bounds))
        self.is_linear = squares.is_linear.T
        self._latest: tuple[Array, Factors] | None = None
        self.factors(self.start)

    def params(self, point: Array) -> dict[str, Array]:
        return self._squares.params(self.by_problem(point).T)

    def by_problem(self, point: Array) -> Array:
        return point.reshape(self._squares.shape[::-1])

    def factors(self, point: Array) -> Factors:
        if self._latest is None or self._latest[0] is not point:
            self._latest = point, self._squares.factorise(self.by_problem(point).T)
        return self._latest[1]

    def loss(self, point: Array) -> float:
        """From the factors if those are at hand, and then NaN wherever the Jacobian is not finite."""
        if self._latest is None or self._latest[0] is not point:
            return self._problem.loss_at(self.params(point))
        factors = self.factors(point)
        return factors.squares + self._constant if factors.is_finite else np.nan

    @cached_property
    def _constant(self) -> float:
        """What the loss adds to the squares."""
        assert self._latest is not None
        point, squares = self._latest[0], self._latest[1].squares
        constant = self._problem.loss_at(self.params(point)) - squares
        return constant if abs(constant) > _LEVEL * squares else 0

    def linearised(self, point: Array, factors: Factors) -> tuple[Array, Array, Array]:
        """For each problem, the Jacobian's triangle, the residuals that go with it, and which entries are free."""
        count, size = self.by_problem(point).shape
        jacobian, residuals = np.broadcast_to(factors.left, (count, size, size)), factors.right.mT.reshape(count, size)
        gradient = np.einsum("pij,pi->pj", jacobian, residuals)
        return jacobian, residuals, self.by_problem(free_entries(point, gradient.ravel(), self.low, self.high))

    def diagnose(self, point: Array) -> Diagnosis:
        factors = self.factors(point)
        return diagnose(
            self, point, Curvature.of_jacobian(self.loss(point), *self.linearised(point, factors), factors.tolerance)
        )

    def with_linear_solved(self, point: Array) -> tuple[Array, float]:
        """The point with the best values of the parameters in which the model is linear, and its loss."""
        if not (np.isfinite(loss := self.loss(point)) and self.is_linear.any() and self.factors(point).is_finite):
            return point, loss
        jacobian, residuals, _ = self.linearised(point, factors := self.factors(point))
        step = Curvature.of_jacobian(0, jacobian, residuals, self.is_linear, factors.tolerance).newton_step()
        solved = np.clip(point + step, self.low, self.high)
        return (solved, found) if (found := self.loss(solved)) < loss else (point, loss)


def _descend(surface: SquaresSurface, point: Array, on_step: OnStep) -> None:
    here, loss, damping = surface.factors(point), surface.loss(point), 1e-3
    # Columns are measured by the greatest length that they have had, so units do not matter.
    norms = np.zeros(surface.by_problem(point).shape)
    for iteration in itertools.count() if here.is_finite else ():
        jacobian, residuals, is_free = surface.linearised(point, here)
        norms = np.maximum(norms, lengths := np.hypot.reduce(jacobian, axis=1))
        if is_projecting := iteration >= _PROJECTING_FROM:
            norms = np.where(surface.is_linear, lengths * _UNDAMPED, norms)
        scale = np.where(norms > _TINY, norms, 1)
        u, singular, vt = np.linalg.svd(jacobian * (is_free / scale)[:, None])
        along = np.einsum("pij,pi->pj", u, residuals)
        if np.linalg.norm(along * (singular > 0)) <= _COSINE_PER_ROW * here.rows * here.squares**0.5:
            return
        negligible = _NEGLIGIBLE * (np.linalg.norm(scale.ravel() * point) + here.squares**0.5)
        level = _LEVEL * here.squares + _NEGLIGIBLE * np.linalg.norm(lengths.ravel() * point) * here.squares**0.5
        growth = 2.0
        while True:
            scaled_step = -np.einsum("pji,pj->pi", vt, along * singular / (singular**2 + damping)) * is_free
            if not np.linalg.norm(scaled_step) > negligible:
                return
            trial = np.clip(point + (scaled_step / scale).ravel(), surface.low, surface.high)
            if is_projecting:
                trial = surface.with_linear_solved(trial)[0]
            there = surface.factors(trial)
            fall = here.squares - there.squares if there.is_finite else -np.inf
            if fall > level:
                # Nielsen's rule: the better the linear model foretold the fall, the less the next step is damped.
                foretold = np.sum(along**2 * (1 - (damping / (singular**2 + damping)) ** 2))
                damping *= max(1 / 3, 1 - (2 * min(fall / foretold, 1) - 1) ** 3)
                break
            if fall >= -level and _steepness(surface, trial, there) < _steepness(surface, point, here):
                damping /= 3
                break
            damping, growth = damping * growth, growth * 2
        point, here, loss, damping = trial, there, min(loss, surface.loss(trial)), max(damping, _NEGLIGIBLE**2)
        if not on_step(point, loss):
            return


def _steepness(surface: SquaresSurface, point: Array, factors: Factors) -> float:
    """The length of the gradient, with each column of the Jacobian at length 1."""
    jacobian, residuals, is_free = surface.linearised(point, factors)
    norms = np.hypot.reduce(jacobian, axis=1)
    return float(np.linalg.norm(np.einsum("pij,pi->pj", jacobian, residuals) * is_free / np.where(norms > 0, norms, 1)))
