"""The matrix of a loss's second derivatives by all entries of its parameters."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Array, Node, variables
from graphdl.graph.cache import derived
from graphdl.inference.evaluation import Evaluation
from graphdl.training.solvers.problem import Problem
from graphdl.transforms.jacobian import Separation, jacobian

_MOST_ENTRIES = 600
# The most rows times the square of the entries, which is about a second's work.
_MOST_WORK = 3e10
# Each parameter adds a copy of the gradient's graph, so with more than this, differences are quicker.
_MOST_EXACT_PARAMS = 12
_STEP = 1e-5
_LEAST_SAMPLE, _ROWS_PER_ENTRY = 4096, 30


class Hessian:
    """By forward-mode differentiation of the gradient, or by its central differences for an op with no such rule."""

    def __init__(self, problem: Problem, names: list[str]) -> None:
        self._problem, self._names = problem, names
        self._gradients = problem.evaluator.gradients()
        self._sizes = {name: problem.start[name].size for name in names}
        entries = sum(self._sizes.values())
        self.is_affordable = entries <= _MOST_ENTRIES and problem.train.rows * entries**2 <= _MOST_WORK

    @property
    def noise(self) -> float:
        """The relative error, beyond rounding."""
        return 0 if self._exact else 1e-8

    def __call__(self, params: Mapping[str, Array]) -> Array:
        matrix = self._by_tangents(params, self._problem.train) if self._exact else self._by_differences(params)
        self._problem.latest_hessian = params, matrix
        return matrix

    def estimate(self, params: Mapping[str, Array], loss: float) -> Array | None:
        """From a sample of the rows, at a point with this loss. None unless there are many more rows than it needs."""
        train, count = self._problem.train, max(_LEAST_SAMPLE, _ROWS_PER_ENTRY * sum(self._sizes.values()))
        if train.rows < 4 * count or not self._exact or not self._exact.is_by_rows:
            return None
        rows = np.sort(np.random.default_rng(0).choice(train.rows, count, replace=False))
        sample = train.with_rows(train.row_numbers()[rows])
        # This is about 1 for a mean over the rows, and about the inverse of the sample's share for a sum.
        ratio = loss / self._gradients(self._problem.arguments(params), sample)["@loss"]
        return self._by_tangents(params, sample) * ratio if 0.5 < ratio < 2 * train.rows / count else None

    def _by_tangents(self, params: Mapping[str, Array], data: Dataset) -> Array:
        assert self._exact
        found, sizes = self._exact(self._problem.arguments(params), data), self._sizes
        blocks = [
            [found.get(f"{a} {b}", np.zeros(height * width)).reshape(height, width) for b, width in sizes.items()]
            for a, height in sizes.items()
        ]
        upper = np.triu(np.block(blocks)) if blocks else np.zeros((0, 0))
        return np.asarray(upper + np.triu(upper, 1).T)

    @cached_property
    def _exact(self) -> Evaluation | None:
        gradients = [self._gradients.primitives[name] for name in self._names]

        def upper_blocks() -> dict[str, Node]:
            params = variables(gradients)
            blocks: dict[str, Node] = {}
            for at, name in enumerate(self._names):
                tangents = jacobian(gradients[: at + 1], params[name], Separation(1, {})) if name in params else []
                blocks |= {f"{row} {name}": x for row, x in zip(self._names, tangents, strict=False) if x is not None}
            return blocks

        if len(self._names) > _MOST_EXACT_PARAMS:
            return None
        try:
            return self._problem.evaluator.evaluation("hessian", lambda: derived("hessian", upper_blocks, gradients))
        except GraphdlError:
            return None

    def _by_differences(self, params: Mapping[str, Array]) -> Array:
        def gradient(name: str, change: Array) -> Array:
            moved = self._problem.arguments({**params, name: params[name] + change})
            found = self._gradients(moved, self._problem.train)
            return np.concatenate([found[each].ravel() for each in self._names])

        rows = []
        for name in self._names:
            value = params[name]
            for at in range(value.size):
                step = _STEP * (max(abs(value.flat[at]), np.abs(value).mean() / 1e3) or 1)
                change = (np.arange(value.size) == at).reshape(value.shape) * step
                rows.append((gradient(name, change) - gradient(name, -change)) / (2 * step))
        return np.asarray((np.array(rows) + np.array(rows).T) / 2)
