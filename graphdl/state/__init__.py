"""The train state: every number that a model has learnt, and how far its training has come."""

from graphdl.state.train_state import Snapshot, TrainState

__all__ = ["Snapshot", "TrainState"]
