"""Fitting a model: its settings, the trainer and its callbacks, optimisers, solvers and checkpoints."""

from graphdl.training.bound_model import BoundModel
from graphdl.training.history import History, Progress
from graphdl.training.settings import read_settings

__all__ = ["BoundModel", "History", "Progress", "read_settings"]
