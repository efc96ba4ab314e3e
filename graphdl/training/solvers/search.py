"""What all solvers share: the model and its rows, and the record of the parameters that they accept."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Array, Node, opened, walk
from graphdl.ops.control import if_training
from graphdl.ops.random import STEP
from graphdl.training.history import History, Progress
from graphdl.training.instance import Instance

_SECONDS_BETWEEN_REPORTS = 0.05


@dataclass(frozen=True)
class Solver(ABC):
    """The fields are the arguments that a user may give, in order."""

    @abstractmethod
    def solve(self, search: "Search") -> str | None:
        """Accept ever better parameters. If it does not converge, it gives the reason."""


class Search:
    """One fit by a solver. The model always holds the last parameters that were accepted, even after Ctrl-C."""

    def __init__(
        self,
        instance: Instance,
        train: Dataset,
        validation: Dataset | None,
        progress: Callable[[Progress], None] | None,
        train_scores: bool,
    ) -> None:
        assert instance.graph.loss is not None
        self.instance = instance
        self.loss: Node = instance.graph.loss
        self.train = train
        self.notices: list[str] = []
        self.iterations = 0
        # The most iterations that the solver will take.
        self.limit = 1
        self._validation = validation
        self._progress = progress
        self._train_scores = train_scores
        self._columns: dict[str, list[float]] = defaultdict(list)
        self._reported = -np.inf

    def run(self, solver: Solver, name: str, epochs_before: int) -> History:
        graph = self.instance.graph
        for state, value in graph.updates.items():
            message = f"{name}() takes no training steps, so it cannot update the state {state}"
            raise GraphdlError(message, value.origin.span, ["use a stepwise optimizer, such as adam()"])
        if reads_training(self.loss):
            self.notices.append(f"{name}() minimises the loss with `training` false, so dropout and the like are off")
        with np.errstate(all="ignore"):
            failure = solver.solve(self)
        if failure:
            self.notices.append(f"{name}() did not converge: {failure}")
        if not self.iterations:
            self.accept({})
        self._report(is_over=True)
        columns = {name: np.array(column) for name, column in self._columns.items()}
        epochs = np.arange(1, self.iterations + 1) + epochs_before
        return History({"epoch": epochs, **columns}, notices=self.notices, converged=failure is None)

    def accept(self, params: Mapping[str, Array], loss: float | None = None) -> None:
        """Give the model these parameters, as the end of one iteration."""
        for name, value in params.items():
            self.instance.assign(name, value)
        scores = {"train": self.instance.score(self.train) if loss is None or self._train_scores else {"loss": loss}}
        if self._validation is not None:
            scores["validation"] = self.instance.score(self._validation)
        for part, found in scores.items():
            for name, score in found.items():
                self._columns[f"{part}_{name}"].append(score)
        self.iterations += 1
        if self.iterations < self.limit and perf_counter() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._report(is_over=False)

    def _report(self, is_over: bool) -> None:
        if self._progress is not None:
            scores = {name: column[-1] for name, column in self._columns.items()}
            fraction, loss = 1.0 if is_over else self.iterations / self.limit, scores.pop("train_loss")
            self._progress(Progress(self.iterations, self.limit, self.limit > 1, fraction, loss, scores))
        self._reported = perf_counter()


def reads_training(loss: Node) -> bool:
    """Whether training steps see another loss than a solver does, as with dropout or random draws."""
    return any(node.op is if_training or node is STEP for node in walk([loss], opened))
