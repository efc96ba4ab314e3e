"""Named values of a model on new data. One row takes microseconds, so all that can be is worked out beforehand."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphdl.data import Dataset, Encoding, encode
from graphdl.errors import GraphdlError, did_you_mean
from graphdl.graph import Array, Executable, N, Node
from graphdl.graph.cache import derived
from graphdl.graph.model import Input, ModelGraph
from graphdl.inference.blanks import NO_CLASS, NO_INTEGER, blanked, flagging_nan
from graphdl.inference.evaluator import Evaluator
from graphdl.inference.intervals import reads_covariance
from graphdl.ops import variable
from graphdl.ops.control import class_count
from graphdl.state.initialisation import require_memory


class Prediction:
    """The `asked` values, or the outputs, from data that has these `keys`. A key may name an inner value."""

    def __init__(
        self, evaluator: Evaluator, encoding: Encoding, asked: Sequence[str] | None, keys: Sequence[str]
    ) -> None:
        graph = evaluator.graph
        roots = graph.outputs if asked is None else {name: named_value(graph, name) for name in asked}
        if not roots:
            notes = ["mark a value with `output`, or name one: outputs=[...]"]
            raise GraphdlError("there is nothing to predict: no outputs are declared or asked for", notes=notes)
        # A table's column may well have the name of a value, such as the output that predicts it.
        taken = {*graph.inputs, *(column for columns in encoding.tables.values() for column in columns)}
        supplied = {key: graph.values[key] for key in keys if key in graph.values and key not in taken}
        given = {node: variable(f"@{name}", node.shape) for name, node in supplied.items()}
        flagged = derived("blanks", lambda: _flagged(roots, given), roots.values(), *roots, *given)
        self._evaluator = evaluator
        self._encoding = encoding
        self._evaluation = evaluator.evaluation((*roots, None, *supplied), lambda: {**roots, **flagged}, given)
        if not self._evaluation.variables.keys().isdisjoint(graph.variables):
            require_memory(graph.variables, evaluator.state.variables, evaluator.state.precision)
        # The data reads a supplied value as it reads an input. Its variable's name cannot clash with a parameter's.
        self._sources = {name: name.removeprefix("@") for name in self._evaluation.inputs}
        self.needed = (*self._sources.values(), *evaluator.row_counter(self._evaluation, keys))
        extra = {name: Input(name, node.shape, graph.class_values.get(name)) for name, node in supplied.items()}
        self._header = replace(graph.header, inputs={**graph.header.inputs, **extra})
        self._by_row = [name for name, node in roots.items() if node.shape[:1] == (N,)]
        self._labels: dict[str, Array | None] = {}
        for name, node in roots.items():
            if name in graph.class_values:
                self._labels[name] = _label_array(encoding.labels[graph.class_values[name]])
            elif class_count(node) is not None:
                self._labels[name] = None
        self._decisions = [name for name in flagged if name not in self._labels]
        self._fills = {name: NO_CLASS for name, labels in self._labels.items() if _lacks(labels, NO_CLASS)}
        spec = graph.header.inputs.get(keys[0]) if tuple(keys) == self.needed and len(keys) == 1 else None
        # The one input, if its arrays are used as they are.
        self._plain_input = spec.name if spec and spec.has_rows and not (spec.classes or spec.window) else None
        if reads_covariance(self._evaluation.variables):
            self._plain_input = None  # each call must see that the covariance is still that of the parameters
        self._usual: tuple[str, Any, tuple[int, ...], Executable] | None = None

    def read(self, source: object) -> tuple[Dataset, list[str]]:
        return encode(
            source,
            self._header,
            self._encoding,
            self.needed,
            keep_rows=True,
            answers=self._evaluator.graph.ground_truth,
        )

    def again(self, source: Any) -> dict[str, Array] | None:
        """The fast path: results for a dict with one small array of a kind that the general path has just taken."""
        if self._usual is None or type(source) is not dict:
            return None
        name, dtype, row, executable = self._usual
        array = source[name]
        if type(array) is not np.ndarray or array.dtype is not dtype or array.shape[1:] != row or not array.ndim:
            return None
        if len(array) > self._evaluation.chunk:
            return None
        results = executable.run(self._evaluator.state.arguments() | source, len(array))
        return self._labelled(results) if self._labels or self._decisions else results

    def __call__(self, data: Dataset) -> dict[str, Array]:
        for source in self._sources.values():
            if source not in data.arrays:
                raise GraphdlError(f"there is no data for the input {source}", self._header.inputs[source].span)
        given = {name: data.arrays[source] for name, source in self._sources.items()}
        results = self._labelled(self._evaluator.compute(self._evaluation, Dataset(given, data.rows, data.index)))
        if self._plain_input and (executable := self._evaluation.in_one_step(given)):
            array = given[self._plain_input]
            self._usual = self._plain_input, array.dtype, array.shape[1:], executable
        if data.blank is not None:
            results |= {name: self._blanked(name, results[name], data.blank) for name in self._by_row}
        return results

    def _labelled(self, results: dict[str, Array]) -> dict[str, Array]:
        for name, labels in self._labels.items():
            indices = results[name].astype(np.int64, copy=False)
            results[name] = self._unless_nan(name, indices if labels is None else np.asarray(labels[indices]), indices)
        for name in self._decisions:
            results[name] = self._unless_nan(name, results[name], results[name])
        return results

    def _unless_nan(self, name: str, values: Array, flagged: Array) -> Array:
        blank = flagged < 0
        return self._blanked(name, values, blank) if np.count_nonzero(blank) else values

    def _blanked(self, name: str, values: Array, blank: Array) -> Array:
        return blanked(values, blank, self._fills.get(name, NO_INTEGER))


def _flagged(roots: Mapping[str, Node], supplied: Container[Node]) -> dict[str, Node]:
    return {name: flagged for name, node in roots.items() if (flagged := flagging_nan(node, supplied))}


def _label_array(labels: list[Any]) -> Array:
    """Numbers that neither int64 nor float64 can all hold are given as text."""
    array = np.array(labels)
    return array if array.dtype.kind in "if" and array.tolist() == labels else np.array(list(map(str, labels)))


def _lacks(labels: Array | None, number: int) -> bool:
    return labels is None or number not in labels.tolist()


def named_value(graph: ModelGraph, name: str) -> Node:
    values = graph.values
    if name not in values:
        raise GraphdlError(f"the model has no top-level value named {name}", notes=did_you_mean(str(name), values))
    return values[name]
