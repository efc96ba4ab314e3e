"""The point at which a solver has stopped, and the inverse of the loss's curvature there."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graphdl.graph import Array, Node
from graphdl.graph.cache import derived
from graphdl.graph.model import ModelGraph
from graphdl.training.solvers import Problem
from graphdl.training.solvers.curvature import Curvature
from graphdl.transforms.requirements import require_inputs

# Entries of a chunk's widest result, so that it stays within the processor's cache.
_CHUNK_ENTRIES = 1 << 16
# An entry of a unit null vector that is below this is rounding error.
_NEGLIGIBLE = 1e-6


class NoErrors(Exception):
    """There is no right number to give. Its text is the reason."""


class Inverse(NamedTuple):
    """A generalised inverse of the Hessian, as `factor @ factor.T`, and the directions with no curvature."""

    factor: Array
    null_directions: Array

    @staticmethod
    def of(curvature: Curvature, part: int = 0) -> "Inverse":
        """For one of the separate problems."""
        norms, values, is_null = curvature.norms[part], curvature.values[part], curvature.is_null[part]
        if (values[~is_null] < 0).any():
            raise NoErrors("the loss is not at a minimum")
        vectors, has_curvature = curvature.vectors[part], norms > 0
        units = np.divide(1, norms, out=np.zeros(len(norms)), where=has_curvature)[:, None]
        null = vectors[:, is_null] * (np.abs(vectors[:, is_null]) > _NEGLIGIBLE) * units
        has_no_effect = ~has_curvature & curvature.is_free.reshape(curvature.norms.shape)[part]
        return Inverse(
            vectors * units / np.sqrt(np.where(is_null, np.inf, values)),
            np.hstack([null, np.eye(len(norms))[:, has_no_effect]]),
        )


class Solution:
    """Vectors run over all entries of the parameters, the frozen ones too."""

    def __init__(self, problem: Problem, graph: ModelGraph) -> None:
        self.problem, self.loss, self.train = problem, problem.loss, problem.train
        self.nodes = {name: each.node for name, each in graph.params.items()}
        arrays = problem.evaluator.state.arrays()
        self.params = {name: arrays[name] for name in problem.start}
        self.size = 0
        # The position of each entry in a vector
        self.positions: dict[str, Array] = {}
        for name in graph.params:
            self.positions[name] = self.size + np.arange(arrays[name].size).reshape(arrays[name].shape)
            self.size += arrays[name].size
        self.frozen, self.on_bound = np.ones(self.size, bool), np.zeros(self.size, bool)
        low, high = problem.bounds
        for name, value in self.params.items():
            self.frozen[self.positions[name]] = False
            self.on_bound[self.positions[name]] = (value <= low[name]) | (value >= high[name])
        self.is_free = ~(self.frozen | self.on_bound)

    def stream(self, key: str, roots: Callable[[], Mapping[str, Node]], width: int = 1) -> Iterator[dict[str, Array]]:
        """Values of the training rows in NumPy, a chunk at a time, and last those without rows. `key` names them."""
        evaluation = self.problem.evaluator.evaluation(key, lambda: derived(key, roots, [self.loss], *self.nodes))
        require_inputs(evaluation.variables, self.train.arrays)
        return evaluation.stream(self.problem.arguments({}), self.train, max(256, _CHUNK_ENTRIES // width))

    def totals(self, key: str, roots: Callable[[], Mapping[str, Node]]) -> dict[str, Array]:
        """The sum of each value over its first axis. A single number stays as it is."""
        found: dict[str, Array] = {}
        for chunk in self.stream(key, roots):
            found |= {name: found.get(name, 0) + (x.sum(0) if x.ndim else x) for name, x in chunk.items()}
        return found

    def whole(self, positions: Array, inverse: Inverse) -> Inverse:
        """The inverse for some entries as one for all. The loss does not depend on the others."""
        factor, null = (np.zeros((self.size, each.shape[1])) for each in inverse)
        factor[positions], null[positions] = inverse
        is_unread = self.is_free.copy()
        is_unread[positions] = False
        return Inverse(factor, np.hstack([null, np.eye(self.size)[:, is_unread]]))
