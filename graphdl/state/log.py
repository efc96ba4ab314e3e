"""The losses and scores of one fit, by epoch."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphdl.graph import Array


@dataclass
class FitLog:
    # For each epoch, its batch losses times their rows, and those rows
    loss_sums: Array = field(default_factory=lambda: np.zeros(0))
    row_sums: Array = field(default_factory=lambda: np.zeros(0))
    # Columns such as `validation_loss`
    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    first_loss: float = math.nan

    @property
    def epochs_scored(self) -> int:
        return len(next(iter(self.scores.values()), ()))

    def mean_losses(self, epochs: slice) -> Array:
        return np.asarray(self.loss_sums[epochs] / self.row_sums[epochs])

    def add_steps(self, epochs: Array, losses: Array, rows: Array) -> None:
        """Count steps, each under its epoch."""
        if not len(self.row_sums):
            self.first_loss = float(losses[0])
        if epochs[-1] >= len(self.loss_sums):
            sums = (self.loss_sums, self.row_sums)
            self.loss_sums, self.row_sums = (np.append(old, np.zeros(epochs[-1] + 1)) for old in sums)
        # `add.at` adds in order, so the sums do not depend on how the steps are grouped into calls.
        weights = np.maximum(rows, 1.0)
        with np.errstate(all="ignore"):
            np.add.at(self.loss_sums, epochs, losses * weights)
        np.add.at(self.row_sums, epochs, weights)

    def add_scores(self, scores: Mapping[str, Mapping[str, float]]) -> None:
        """Record one epoch's scores, given by the name of their set."""
        for part, found in scores.items():
            for name, score in found.items():
                self.scores[f"{part}_{name}"].append(score)
