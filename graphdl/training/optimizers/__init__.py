"""Stepwise optimisers, with PyTorch's formulas and defaults, written once as graph ops.

The learning rate is data to a program, so two optimisers that differ only in `lr` are equal. Each parameter's update
is element-wise in its gradient, which lets a back end fuse it into the gradient's kernel.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from graphdl.graph import Node
from graphdl.ops import Role, variable
from graphdl.ops.arithmetic import sqrt
from graphdl.training.optimizers.schedules import Schedule

RATE = variable("@rate", (), Role.CONTROL)


class OptimizerState:
    """The variables that an optimiser carries from step to step, as graph nodes. They start at 0."""

    def __init__(self) -> None:
        self.updates: dict[Node, Node] = {}
        self._new: dict[str, Node] = {}

    def advance(self, name: str, param: Node | None, rule: Callable[[Node], Node]) -> Node:
        """The new value of a parameter's own tensor, or with None of a float64 number that all parameters share."""
        name = f"@{name}" if param is None else f"{param.attrs['name']}@{name}"
        if name not in self._new:
            old = variable(name, (), Role.CONTROL) if param is None else variable(name, param.shape, Role.STATE)
            self._new[name] = self.updates[old] = rule(old)
        return self._new[name]

    def average(self, name: str, param: Node | None, value: Node | float, decay: float) -> Node:
        return self.advance(name, param, lambda old: decay * old + (1 - decay) * value)


@dataclass(frozen=True)
class Optimizer(ABC):
    """The fields are the arguments that a user may give, in order."""

    lr: float | Schedule = field(default=0.001, compare=False)

    @abstractmethod
    def step(self, param: Node, gradient: Node, state: OptimizerState) -> Node:
        """The parameter's new value."""


def _decayed(gradient: Node, param: Node, weight_decay: float) -> Node:
    return gradient + weight_decay * param if weight_decay else gradient


def _velocity(push: Node, param: Node, momentum: float, state: OptimizerState) -> Node:
    return state.advance("velocity", param, lambda old: momentum * old + push) if momentum else push


@dataclass(frozen=True)
class Sgd(Optimizer):
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def step(self, param: Node, gradient: Node, state: OptimizerState) -> Node:
        gradient = _decayed(gradient, param, self.weight_decay)
        velocity = _velocity(gradient, param, self.momentum, state)
        return param - RATE * (gradient + self.momentum * velocity if self.nesterov else velocity)


@dataclass(frozen=True)
class Adam(Optimizer):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def step(self, param: Node, gradient: Node, state: OptimizerState) -> Node:
        return param - self._change(param, _decayed(gradient, param, self.weight_decay), state)

    def _change(self, param: Node, gradient: Node, state: OptimizerState) -> Node:
        first, second = self.betas
        mean = state.average("mean", param, gradient, first)
        square = state.average("square", param, gradient * gradient, second)
        # The running average of 1 is 1 - beta ** t. Both corrections go into scalars, to spare each entry a division.
        correction = sqrt(state.average("square weight", None, 1, second))
        rate = RATE * correction / state.average("mean weight", None, 1, first)
        return rate * mean / (sqrt(square) + self.eps * correction)


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 0.01

    def step(self, param: Node, gradient: Node, state: OptimizerState) -> Node:
        return param * (1 - RATE * self.weight_decay) - self._change(param, gradient, state)


@dataclass(frozen=True)
class RmsProp(Optimizer):
    lr: float | Schedule = field(default=0.01, compare=False)
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    def step(self, param: Node, gradient: Node, state: OptimizerState) -> Node:
        gradient = _decayed(gradient, param, self.weight_decay)
        square = state.average("square", param, gradient * gradient, self.alpha)
        if self.centered:
            square = square - state.average("mean", param, gradient, self.alpha) ** 2
        return param - RATE * _velocity(gradient / (sqrt(square) + self.eps), param, self.momentum, state)


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": Sgd, "adam": Adam, "adamw": AdamW, "rmsprop": RmsProp}
