"""Solvers: optimisers that use all rows at once, in float64, and run until they converge."""

from graphdl.training.solvers.exact import Exact
from graphdl.training.solvers.gradient_descent import GradientDescent
from graphdl.training.solvers.lbfgs import Lbfgs
from graphdl.training.solvers.levenberg_marquardt import LevenbergMarquardt
from graphdl.training.solvers.problem import Problem, Solver, random_params, reads_training

SOLVERS: dict[str, type[Solver]] = {
    "exact": Exact,
    "levenberg_marquardt": LevenbergMarquardt,
    "lbfgs": Lbfgs,
    "gradient_descent": GradientDescent,
}

__all__ = [
    "SOLVERS",
    "Exact",
    "GradientDescent",
    "Lbfgs",
    "LevenbergMarquardt",
    "Problem",
    "Solver",
    "random_params",
    "reads_training",
]
