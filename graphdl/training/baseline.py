"""What a constant guess scores, and the likely cause when a model does no better."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphdl.data import Dataset, Prepared
from graphdl.graph import Array, Node, bind, dependents, product, size_names, variables, walk
from graphdl.inference.evaluation import Evaluation
from graphdl.inference.evaluator import Evaluator
from graphdl.lang.elaborate.ground_truth import comparisons, inputs_of
from graphdl.ops import Role, variable
from graphdl.ops.leaves import in_role
from graphdl.ops.losses import mae, same_column
from graphdl.ops.structural import broadcast
from graphdl.training.history import History

# The guess is taken from at most so many entries of the target, in rows that are evenly spread.
_MOST_ENTRIES = 1 << 22
# A model must gain this share of the guess's loss to count as better.
_MARGIN = 1e-3
# Steps of the usual size do not reach values that are larger than this, nor settle on ones as much smaller than 1.
_FAR = 30


@dataclass(frozen=True)
class Baseline:
    """The scores of a constant guess on one set: the test set, or else the validation set, or else the training set."""

    set_name: str
    scores: dict[str, float]


class ConstantGuess:
    """A model with each prediction replaced by the training rows' mean, class frequencies or, under `mae`, median."""

    def __init__(self, evaluator: Evaluator, data: Prepared) -> None:
        evaluator, data = _unbroken(evaluator, data)
        self._evaluator, self._data, graph = evaluator, data, evaluator.graph
        assert graph.loss is not None
        self._targets = {p: y for p, y in comparisons(graph.loss) if _is_by_row(p) and _is_by_row(y)}
        self._constants = {p: variable(f"@guess {at}", p.shape[1:], Role.FITTED) for at, p in enumerate(self._targets)}
        by_median = {node.operands[0] for node in walk([graph.loss]) if node.op is mae}
        self._values = {
            constant.attrs["name"]: _typical(self._sample(self._targets[p]), p, self._targets[p], p in by_median)
            for p, constant in self._constants.items()
        }
        self._scores = self._evaluation({"loss": graph.loss, **graph.metrics}) if self._targets else None

    def baseline(self) -> Baseline | None:
        """None if the loss compares no prediction with data."""
        name = [*self._data.sets][-1]
        scores = self._score(self._data.sets[name])
        return Baseline(name, scores) if "loss" in scores else None

    def notices(self, history: History, scores: Mapping[str, Mapping[str, float]]) -> list[str]:
        """A notice if the model is no better than the guess. `scores` has the model's own, for any of the sets."""

        def is_better(name: str) -> bool:
            data = self._data.sets[name]
            if (guess := self._score(data).get("loss")) is None:
                return True
            return not (scores.get(name) or self._evaluator.score(data))["loss"] >= guess - _MARGIN * abs(guess)

        if is_better(name := [*self._data.sets][-1]):
            return []
        if name != "train" and is_better("train"):
            cause = (
                "it does better on the training rows, so it overfits them, or the others differ from them; "
                "more rows, a smaller model or a penalty may help"
            )
        else:
            cause = self._why_nothing_was_learnt(history)
        return [f"the model is no better than a constant guess on the {name} rows: {cause}"]

    def _why_nothing_was_learnt(self, history: History) -> str:
        if history.converged is not None:
            return "its formula or its inputs do not explain the target" if history.converged else "it did not converge"
        for prediction, target in self._targets.items():
            size, reached = (_size(self._sample(node)) for node in (target, prediction))
            if same_column(prediction.shape, target.shape) and size and not 1 / _FAR < size < _FAR:
                name = ", ".join(sorted(inputs_of([target])))
                return (
                    f"{name} is about {size:.2g} in size, and the predictions {reached:.2g}, but training works best "
                    f"near 1; end the model with |> unscale({name})"
                )
            is_scaled = any(leaf.attrs["role"] is Role.FITTED for leaf in variables([prediction]).values())
            for name in () if is_scaled else sorted(inputs_of([prediction])):
                declared, node = self._evaluator.graph.header.inputs[name], self._evaluator.graph.inputs[name]
                if declared.classes is None and (size := _size(self._sample(node))) > _FAR:
                    return f"{name} is about {size:.2g} in size; scale it with zscore({name})"
        return "more epochs or another learning rate may help, unless the inputs say nothing about the target"

    def _evaluation(self, roots: dict[str, Node]) -> Evaluation:
        """Of the scores that the guess decides. One that also reads the model's inner values is left out."""

        in_predictions = set(walk(self._constants))

        def reads(node: Node) -> Sequence[Node]:
            return () if node in self._constants else node.operands

        def is_decided(root: Node) -> bool:
            order = walk([root], reads)
            learnt = dependents(order, in_role(Role.PARAM), reads)
            # A penalty is the same for both. A noise level that was fitted to the model's errors would not be fair.
            is_fair = all(not size_names(node.shape) and (node.operands or node in in_predictions) for node in learnt)
            return is_fair and not self._constants.keys().isdisjoint(order)

        given = {p: broadcast(constant, p.shape) for p, constant in self._constants.items()}
        decided = {name: root for name, root in roots.items() if is_decided(root)}
        return Evaluation(decided, self._evaluator.state.backend, "float64", given)

    def _score(self, data: Dataset) -> dict[str, float]:
        if self._scores is None:
            return {}
        found = self._scores.once(self._evaluator.state.arguments() | self._values, data)
        return {name: float(value) for name, value in found.items()}

    def _sample(self, node: Node) -> Array:
        train = self._data.train
        stride = 1 + int(bind(product(node.shape), {"N": train.rows})) // _MOST_ENTRIES
        if stride > 1:
            train = train.with_rows((np.arange(train.rows) if train.index is None else train.index)[::stride])
        state = self._evaluator.state
        return Evaluation({"": node}, state.backend, "float64").once(state.arguments(), train)[""]


def _unbroken(evaluator: Evaluator, data: Prepared) -> tuple[Evaluator, Prepared]:
    """If any set is a broken series, the guess is scored on the whole terms of each."""
    if not any(each.is_broken for each in data.sets.values()):
        return evaluator, data
    terms = {name: found for name, each in data.sets.items() if (found := evaluator.by_terms(each))}
    sets: dict[str, Any] = {name: rows for name, (_, rows) in terms.items()}
    return terms["train"][0] if terms else evaluator, replace(data, **sets)


def _typical(values: Array, prediction: Node, target: Node, by_median: bool) -> Array:
    shape = bind(prediction.shape[1:], {})
    if target.rank < prediction.rank and not same_column(prediction.shape, target.shape):
        # Half a row of a class that training lacks keeps the loss finite.
        counts = np.bincount(values.ravel().astype(np.int64), minlength=shape[-1]).clip(0.5)
        return np.broadcast_to(counts / counts.sum(), shape).copy()
    typical = np.median(values, axis=0) if by_median else values.mean(axis=0, dtype=np.float64)
    return np.broadcast_to(np.reshape(typical, shape) if np.size(typical) == np.prod(shape) else typical, shape).copy()


def _is_by_row(node: Node) -> bool:
    return bool(node.rank and size_names(node.shape[:1]) and not size_names(node.shape[1:]))


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
