"""Learning rates that change as a fit goes on. Each scales its `lr`, which may be a schedule too."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from graphdl.graph import Array


@dataclass(frozen=True)
class Schedule(ABC):
    """The fields are the arguments that a user may give, in order."""

    lr: "float | Schedule"

    @abstractmethod
    def scale(self, steps: Array, per_epoch: int, epochs: int) -> Array:
        """The factor at these steps, which count from 0, of a fit that has so many epochs."""


@dataclass(frozen=True)
class Cosine(Schedule):
    def scale(self, steps: Array, per_epoch: int, epochs: int) -> Array:
        return np.asarray((1 + np.cos(np.pi * steps / (per_epoch * epochs))) / 2)


@dataclass(frozen=True)
class Staircase(Schedule):
    every: int
    factor: float = 0.1

    def scale(self, steps: Array, per_epoch: int, epochs: int) -> Array:
        return np.asarray(self.factor ** (steps // (per_epoch * self.every)))


@dataclass(frozen=True)
class Warmup(Schedule):
    epochs: float

    def scale(self, steps: Array, per_epoch: int, epochs: int) -> Array:
        return np.asarray(np.minimum((steps + 1) / max(1, per_epoch * self.epochs), 1))


def rates(lr: float | Schedule, steps: Array, per_epoch: int, epochs: int) -> Array:
    """The learning rate of each step."""
    if isinstance(lr, Schedule):
        return np.asarray(rates(lr.lr, steps, per_epoch, epochs) * lr.scale(steps, per_epoch, epochs))
    return np.full(len(steps), lr)


SCHEDULES: dict[str, type[Schedule]] = {"cosine": Cosine, "step": Staircase, "warmup": Warmup}
