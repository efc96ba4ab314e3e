"""Linear least squares in closed form."""

from dataclasses import dataclass

import numpy as np

from graphdl.errors import GraphdlError
from graphdl.graph import Node
from graphdl.graph.cache import derived
from graphdl.graph.model import ModelGraph
from graphdl.training.solvers.least_squares import MOST_UNKNOWNS, LeastSquares, as_point, read_residuals, unknowns
from graphdl.training.solvers.problem import Problem, Solver
from graphdl.transforms.least_squares import first_nonlinear, may_be_linear_least_squares


@dataclass(frozen=True)
class Exact(Solver):
    def solve(self, problem: Problem) -> None:
        roots = read_residuals(problem.loss)
        if node := first_nonlinear(roots):
            message = "exact() needs a model that is linear in its parameters, but this is not"
            raise GraphdlError(message, node.origin.span, ["levenberg_marquardt() solves nonlinear least squares"])
        squares = LeastSquares(problem, roots)
        # From 0, the shortest step is the solution of least norm.
        factors = squares.factorise(np.zeros(squares.shape))
        step, rank = factors.least_step() if factors.is_finite else (factors.right * np.nan, 0)
        if not np.isfinite(step).all():
            notes = ["look for a log, a root or a division that some row makes infinite or NaN"]
            raise GraphdlError("exact() met numbers that are not finite in this loss", problem.loss.origin.span, notes)
        if rank < step.size:
            problem.notices.append(
                f"the problem has rank {rank} for {step.size} unknowns, so many solutions fit equally well: "
                "this is the one of minimum norm"
            )
        problem.accept(squares.params(as_point(step) + 0.0))


def is_linear_least_squares(graph: ModelGraph) -> bool:
    """Whether `exact()` can find what training steps would aim at."""
    loss = graph.loss
    return loss is not None and not graph.updates and derived("is linear", lambda: _is_solvable(loss), [loss])


def _is_solvable(loss: Node) -> bool:
    if not may_be_linear_least_squares(loss):
        return False
    try:
        roots = read_residuals(loss)
    except GraphdlError:
        return False
    return first_nonlinear(roots) is None and 0 < unknowns(roots)[2] <= MOST_UNKNOWNS
