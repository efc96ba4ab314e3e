"""Plain gradient descent, which finds its own learning rate at each step."""

from dataclasses import dataclass

import numpy as np

from graphdl.training.non_finite import explain_start
from graphdl.training.solvers.objective import Objective
from graphdl.training.solvers.problem import Problem, Solver

# A step must gain this share of what the gradient promises, or it may only hop across the valley.
_ENOUGH = 0.1


@dataclass(frozen=True)
class GradientDescent(Solver):
    iterations: int = 10_000

    def solve(self, problem: Problem) -> str | None:
        objective = Objective(problem)
        point = objective.start
        loss, first_gradient = objective(point)
        if not np.isfinite(loss):
            raise explain_start(problem.evaluator, problem.train)
        gradient = first_gradient
        rate = 1 / max(np.abs(gradient).max(initial=0), 1e-300)
        while problem.iterations < self.iterations:
            trial = np.maximum(point - rate * gradient, objective.lowest)
            if np.array_equal(trial, point):
                return objective.why_stuck(point, first_gradient)
            new_loss, new_gradient = objective(trial)
            if loss - new_loss > _ENOUGH * (gradient @ (point - trial)):
                point, loss, gradient, rate = trial, new_loss, new_gradient, min(2 * rate, 1e300)
                problem.accept(objective.params(point), loss - objective.excess(point))
            else:
                rate /= 2
        return f"the loss was still falling after {self.iterations} steps; inputs scaled by zscore need fewer"
