"""The loss as a function of one vector, for the solvers that follow its slope.

An entry with an L1 penalty is written as the difference of two parts that are at least 0. The penalty is linear in
those, so the loss is smooth, and the bounds give exact zeros.
"""

from itertools import accumulate, pairwise, starmap

import numpy as np

from graphdl.graph import Array, variables
from graphdl.recent import derived
from graphdl.training.requirements import require_data
from graphdl.training.solvers.search import Search
from graphdl.transforms.least_squares import l1_weights

# A slope counts as 0 at this share of the first slope, or of the loss for a relative change of each entry.
_FLAT = 1e-6


class Objective:
    """The loss and its slope at a point: all entries of the parameters, then the negative parts of those penalised."""

    def __init__(self, search: Search) -> None:
        self._instance, self._train = instance, train = search.instance, search.train
        self._slopes = instance.slopes()
        require_data(self._slopes.variables, train)
        reached = variables([search.loss])
        arrays = {name: instance.values[name] for name in instance.graph.params if name in reached}
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self._spans = list(starmap(slice, pairwise(accumulate((array.size for array in arrays.values()), initial=0))))
        roots = derived(lambda: l1_weights(search.loss), [search.loss])
        penalties = instance.compute(instance.evaluation("l1 weights", lambda: roots), train)
        weights = self._flat({name: np.zeros(shape) for name, shape in self._shapes.items()} | penalties)
        self._split = np.flatnonzero(weights > 0)
        self._weights, self._size = weights[self._split], len(weights)
        entries = self._flat(arrays)
        self.lowest = np.concatenate([np.where(weights > 0, 0, -np.inf), np.zeros(len(self._split))])
        self.start = np.maximum(np.concatenate([entries, -entries[self._split]]), self.lowest)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The loss is NaN wherever the slope is not finite."""
        found = self._slopes(self._instance.values | self.params(point), self._train)
        slope = self._flat(found)
        smooth = slope[self._split] - self._weights * np.sign(point[self._split] - point[self._size :])
        slope[self._split] = self._weights + smooth
        loss = float(found["@loss"]) + self.excess(point) if np.isfinite(slope).all() else np.nan
        return loss, np.concatenate([slope, self._weights - smooth])

    def why_stuck(self, point: Array, first_slope: Array) -> str | None:
        """Why a point from which no step is better is not a minimum, or None if it is one."""
        loss, slope = self(point)
        slope = np.abs(np.where(point > self.lowest, slope, np.minimum(slope, 0)))
        is_flat = slope * np.maximum(np.abs(point), 1) <= _FLAT * abs(loss)
        if (is_flat | (slope <= _FLAT * np.abs(first_slope).max(initial=0))).all():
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
