"""L-BFGS, by SciPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdl.graph import Array
from graphdl.training.non_finite import explain_start
from graphdl.training.solvers.objective import Objective
from graphdl.training.solvers.problem import Problem, Solver

_REMEMBERED_STEPS = 30


@dataclass(frozen=True)
class Lbfgs(Solver):
    iterations: int = 10_000

    def solve(self, problem: Problem) -> str | None:
        from scipy.optimize import Bounds, minimize

        objective = Objective(problem)
        point = objective.start
        first_loss, first_gradient = objective(point)
        if not np.isfinite(first_loss):
            raise explain_start(problem.evaluator, problem.train)
        loss = first_loss
        bounds = Bounds(objective.lowest, np.inf) if np.isfinite(objective.lowest).any() else None

        def guarded(trial: Array) -> tuple[float, Array]:
            """SciPy's line search steps back from a high loss, but not from an infinite one."""
            value, gradient = objective(trial)
            return (value, gradient) if np.isfinite(value) else (loss + abs(loss) + 1, np.zeros_like(trial))

        def accept(intermediate_result: Any) -> None:
            nonlocal point, loss
            if intermediate_result.fun <= loss:
                point, loss = intermediate_result.x.copy(), float(intermediate_result.fun)
                problem.accept(objective.params(point), loss - objective.excess(point))

        # With no tolerance, it runs until no step is better. A fresh memory then shows whether that is so.
        before = np.inf
        while point.size and loss < before and problem.iterations < self.iterations:
            before, left = loss, self.iterations - problem.iterations
            options = {"maxcor": _REMEMBERED_STEPS, "maxiter": left, "maxfun": np.inf, "maxls": 50}
            minimize(
                guarded, point, jac=True, method="L-BFGS-B", bounds=bounds, tol=0, callback=accept, options=options
            )

        if problem.iterations == self.iterations and loss < before:
            return f"the loss was still falling at the limit of iterations={self.iterations}"
        return objective.why_stuck(point, first_gradient)
