"""Plain gradient descent, which finds its own learning rate at each step."""

from dataclasses import dataclass

import numpy as np

from graphdl.training.causes import explain_start
from graphdl.training.solvers.objective import Objective
from graphdl.training.solvers.search import Search, Solver

# A step must gain this share of what the slope promises, or it may only hop across the valley.
_ENOUGH = 0.1


@dataclass(frozen=True)
class GradientDescent(Solver):
    iterations: int = 10_000

    def solve(self, search: Search) -> str | None:
        objective = Objective(search)
        point = objective.start
        loss, first_slope = objective(point)
        if not np.isfinite(loss):
            raise explain_start(search.instance, search.train)
        search.limit, slope = self.iterations, first_slope
        rate = 1 / max(np.abs(slope).max(initial=0), 1e-300)
        while search.iterations < self.iterations:
            trial = np.maximum(point - rate * slope, objective.lowest)
            if np.array_equal(trial, point):
                return objective.why_stuck(point, first_slope)
            new_loss, new_slope = objective(trial)
            if loss - new_loss > _ENOUGH * (slope @ (point - trial)):
                point, loss, slope, rate = trial, new_loss, new_slope, min(2 * rate, 1e300)
                search.accept(objective.params(point), loss - objective.excess(point))
            else:
                rate /= 2
        return f"the loss was still falling after {self.iterations} steps; inputs scaled by zscore need fewer"
