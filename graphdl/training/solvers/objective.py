"""The loss as a function of one vector, for the solvers that follow its gradient.

An entry with an L1 penalty is written as the difference of two parts that are at least 0. The penalty is linear in
those, so the loss is smooth, and the bounds give exact zeros.
"""

from itertools import accumulate, pairwise, starmap

import numpy as np

from graphdl.graph import Array, variables
from graphdl.graph.cache import derived
from graphdl.training.solvers.problem import Problem
from graphdl.transforms.least_squares import l1_weights
from graphdl.transforms.requirements import require_inputs

# A gradient counts as 0 at this share of the first gradient, or of the loss for a relative change of each entry.
_FLAT = 1e-6


class Objective:
    """The loss and its gradient at a point: all parameters, then the negative parts of those that are penalised."""

    def __init__(self, problem: Problem) -> None:
        self._evaluator, self._train = evaluator, train = problem.evaluator, problem.train
        self._gradients = evaluator.gradients()
        require_inputs(self._gradients.variables, train.arrays)
        reached = variables([problem.loss])
        arrays = {name: evaluator.state.arguments()[name] for name in evaluator.graph.params if name in reached}
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self._spans = list(starmap(slice, pairwise(accumulate((array.size for array in arrays.values()), initial=0))))
        roots = derived("l1 weights", lambda: l1_weights(problem.loss), [problem.loss])
        penalties = evaluator.compute(evaluator.evaluation("l1 weights", lambda: roots), train)
        weights = self._flat({name: np.zeros(shape) for name, shape in self._shapes.items()} | penalties)
        self._split = np.flatnonzero(weights > 0)
        self._weights, self._size = weights[self._split], len(weights)
        entries = self._flat(arrays)
        self.lowest = np.concatenate([np.where(weights > 0, 0, -np.inf), np.zeros(len(self._split))])
        self.start = np.maximum(np.concatenate([entries, -entries[self._split]]), self.lowest)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The loss is NaN wherever the gradient is not finite."""
        found = self._gradients(self._evaluator.state.arguments() | self.params(point), self._train)
        gradient = self._flat(found)
        smooth = gradient[self._split] - self._weights * np.sign(point[self._split] - point[self._size :])
        gradient[self._split] = self._weights + smooth
        loss = float(found["@loss"]) + self.excess(point) if np.isfinite(gradient).all() else np.nan
        return loss, np.concatenate([gradient, self._weights - smooth])

    def why_stuck(self, point: Array, first_gradient: Array) -> str | None:
        """Why a point from which no step is better is not a minimum, or None if it is one."""
        loss, gradient = self(point)
        gradient = np.abs(np.where(point > self.lowest, gradient, np.minimum(gradient, 0)))
        is_flat = gradient * np.maximum(np.abs(point), 1) <= _FLAT * abs(loss)
        if (is_flat | (gradient <= _FLAT * np.abs(first_gradient).max(initial=0))).all():
            return None
        return (
            "no step lowers the loss, yet its slope is not 0; "
            "it may have a corner here, as abs and relu make, or inputs that zscore should scale"
        )

    def excess(self, point: Array) -> float:
        """What the penalties on both parts add beyond the penalty on their difference."""
        return 2 * float(self._weights @ np.minimum(point[self._split], point[self._size :]))

    def params(self, point: Array) -> dict[str, Array]:
        entries = point[: self._size].copy()
        entries[self._split] -= point[self._size :]
        return {
            name: entries[at].reshape(shape)
            for (name, shape), at in zip(self._shapes.items(), self._spans, strict=True)
        }

    def _flat(self, arrays: dict[str, Array]) -> Array:
        return np.concatenate([np.zeros(0), *(arrays[name].ravel() for name in self._shapes)])
