"""Plain gradient descent, which finds its own learning rate at each step."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from graphdl.graph import Array
from graphdl.training.solvers.objective import Objective
from graphdl.training.solvers.problem import Problem, Solver
from graphdl.training.solvers.search import OnStep, Search

# A step must gain this share of what the gradient promises, or it may only hop across the valley.
_ENOUGH = 0.1


@dataclass(frozen=True)
class GradientDescent(Solver):
    iterations: int = 10_000

    def solve(self, problem: Problem) -> str | None:
        objective = Objective(problem)
        failure = Search(problem, objective, partial(_descend, objective), self.iterations).run(self.iterations)
        if failure and problem.iterations >= self.iterations:
            return f"the loss was still falling after {self.iterations} steps; inputs scaled by zscore need fewer"
        return failure


def _descend(objective: Objective, point: Array, on_step: OnStep) -> None:
    loss, gradient = objective(point)
    rate = 1 / max(np.abs(gradient).max(initial=0), 1e-300)
    while not np.array_equal(trial := np.clip(point - rate * gradient, objective.low, objective.high), point):
        new_loss, new_gradient = objective(trial)
        if loss - new_loss > _ENOUGH * (gradient @ (point - trial)):
            point, loss, gradient, rate = trial, new_loss, new_gradient, min(2 * rate, 1e300)
            if not on_step(point, loss):
                return
        else:
            rate /= 2
