"""A model's graph together with the values of its variables."""

from collections.abc import Callable, Container, Hashable, Mapping

import numpy as np

from graphdl.backends import Backend
from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Array, Node, aligned_zeros, bind, has_rows, show, variables
from graphdl.graph.model import ModelGraph, Variable
from graphdl.ops import Role
from graphdl.ops.random import SEED, STEP
from graphdl.recent import derived
from graphdl.training.evaluation import Evaluation
from graphdl.training.initialisation import InitialValue
from graphdl.training.requirements import require_data, require_sizes
from graphdl.transforms import gradients

# Past the cache, it matters little to a prediction where an array starts.
_LARGE_BYTES = 2 << 20


class Instance:
    """Variables get their values on first need, so that the seed of the first fit can still choose them."""

    def __init__(self, graph: ModelGraph, backend: Backend, precision: str, seed: int) -> None:
        self.graph = graph
        self.backend = backend
        self.precision = precision
        self.seed = seed
        # Parameters, state and statistics by name, and what random ops read outside training.
        self.values = random_key(seed)
        self._evaluations: dict[Hashable, Evaluation] = {}
        self._lent: set[str] = set()
        # The variables that the user has set.
        self.written: set[str] = set()
        # Called when a starting value is first needed, to load those that a saved model gives.
        self.load_starts: Callable[[Instance], None] | None = None

    @property
    def learned(self) -> dict[str, Variable]:
        return {**self.graph.params, **self.graph.state}

    def resized(self, graph: ModelGraph) -> "Instance":
        """An instance of the same file with other sizes. It keeps the values that fit, and the user's must."""
        other = Instance(graph, self.backend, self.precision, self.seed)
        for name, declared in other.learned.items():
            if name in self.written:
                check_shape(name, declared.node, self.values[name])
            if name in self.written or (name in self.values and self.values[name].shape == declared.node.shape):
                other.values[name] = self.values[name]
        other.load_starts = self.load_starts
        other.written, other._lent = self.written & other.values.keys(), self._lent
        return other

    def initialise(self, seed: int | None = None) -> None:
        """Give their starting values to the parameters and state that have none."""
        if self.load_starts and not self.values.keys() >= self.learned.keys():
            self.load_starts(self)
        key = random_key(self.seed if seed is None else seed)
        waiting = {name: each for name, each in self.learned.items() if name not in self.values}
        starts = [each.value for each in waiting.values()]
        for name, start in derived(lambda: _starts(waiting), starts, *waiting).items():
            array = aligned_zeros(bind(waiting[name].node.shape, {}), self.precision)
            start.fill(array, self.values | key)
            self.values[name] = array

    def assign(self, name: str, value: Array) -> None:
        """Keep a copy of a parameter's or a state's value."""
        array = aligned_zeros(value.shape, self.precision)
        with np.errstate(over="ignore"):
            array[...] = value
        self.values[name] = array

    def take_over(self, name: str, value: Array) -> None:
        """As `assign`, for an array that has no other user. A large one is not copied until training needs that."""
        if value.nbytes < _LARGE_BYTES or value.dtype != self.precision:
            self.assign(name, value)
        else:
            self.values[name] = value
            self._lent.add(name)

    def lend(self, name: str) -> Array:
        """A variable's own array. The borrower may write to it, and training will leave it as it is."""
        self._lent.add(name)
        return self.values[name]

    def prepare_to_train(self, precision: str) -> None:
        """Make the arrays that training overwrites this instance's alone, and of this precision."""
        if precision != self.precision:
            self.precision = precision
            self._evaluations.clear()
            self._lent.update(self.learned)
        for name in self._lent & self.values.keys():
            self.assign(name, self.values[name])
        self._lent.clear()

    def fit_statistics(self, train: Dataset) -> None:
        """Compute the statistics that have no value yet. Those that wait for no other share their passes."""
        pending = {name: statistic.value for name, statistic in self.graph.fitted.items() if name not in self.values}
        found: dict[str, Array] = {}
        while pending:
            ready = {name: value for name, value in pending.items() if pending.keys().isdisjoint(variables([value]))}
            evaluation = Evaluation(ready, self.backend, "float64")
            require_data(evaluation.variables, train)
            found |= {name: x.astype(np.float64) for name, x in evaluation(self.values | found, train).items()}
            pending = {name: value for name, value in pending.items() if name not in ready}
        # All or none: after a failure, the next fit may bring other rows.
        self.values |= found

    def evaluation(
        self, key: Hashable, roots: Callable[[], Mapping[str, Node]], given: Mapping[Node, Node] | None = None
    ) -> Evaluation:
        """The evaluation of the roots, which is made once for each key."""
        if key not in self._evaluations:
            nodes = roots()
            require_sizes(list(nodes.values()))
            self._evaluations.setdefault(key, Evaluation(nodes, self.backend, self.precision, given))
        return self._evaluations[key]

    def scores(self) -> Evaluation:
        """The loss and the metrics."""
        loss = {} if self.graph.loss is None else {"loss": self.graph.loss}
        return self.evaluation("scores", lambda: {**loss, **self.graph.metrics})

    def slopes(self) -> Evaluation:
        """The loss as `@loss`, and its gradient by each parameter."""
        loss, params = self.graph.loss, self.graph.params
        if loss is None:
            raise GraphdlError("this model has no loss, so it has no gradients", notes=["add a line: loss = ..."])

        def roots() -> dict[str, Node]:
            found = gradients(loss, [param.node for param in params.values()], training=False)
            return {"@loss": loss, **dict(zip(params, found, strict=True))}

        return self.evaluation("slopes", lambda: derived(roots, [loss], *params))

    def row_counter(self, evaluation: Evaluation, keys: Container[str]) -> list[str]:
        """An input to read only for its number of rows, if the evaluation uses `N` but reads no rows."""
        if not evaluation.counts_rows or any(map(has_rows, evaluation.inputs.values())):
            return []
        names = [name for name, node in self.graph.inputs.items() if has_rows(node)]
        return sorted(names, key=lambda name: (name not in keys, name in self.graph.targets))[:1]

    def compute(self, evaluation: Evaluation, data: Dataset) -> dict[str, Array]:
        require_data(evaluation.variables, data)
        roles = {node.attrs["role"] for name, node in evaluation.variables.items() if name not in self.values}
        if not roles.isdisjoint((Role.PARAM, Role.STATE)):
            self.initialise()
        for name, node in evaluation.variables.items():
            if node.attrs["role"] is Role.FITTED and name not in self.values:
                message = "this needs a statistic of the training rows, but the model has not been fitted"
                raise GraphdlError(message, node.origin.span, ["fit(data, epochs=0) fits it without training"])
        return evaluation(self.values, data)

    def score(self, data: Dataset) -> dict[str, float]:
        return {name: float(value) for name, value in self.compute(self.scores(), data).items()}


def _starts(waiting: Mapping[str, Variable]) -> dict[str, InitialValue]:
    """Each by itself, so that the work of only one is in memory at a time."""
    in_order = sorted(waiting.items(), key=lambda item: item[1].node.serial)
    require_sizes([node for _, each in in_order for node in (each.node, each.value)])
    return {name: InitialValue(each.value) for name, each in in_order}


def random_key(seed: int) -> dict[str, Array]:
    return {SEED.attrs["name"]: np.array(float(seed)), STEP.attrs["name"]: np.zeros(())}


def check_shape(name: str, node: Node, array: Array) -> None:
    """A size that the data has not given yet fits any number."""
    pairs = zip(node.shape, array.shape, strict=False)
    if node.rank != array.ndim or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        message = f"{name} has the shape {show(node.shape)}, but its value has the shape {show(array.shape)}"
        raise GraphdlError(message, node.origin.span)
