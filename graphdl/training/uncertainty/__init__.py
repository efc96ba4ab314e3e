"""The covariance of the parameters that a solver has found."""

from graphdl.training.uncertainty.estimate import estimate_covariance

__all__ = ["estimate_covariance"]
