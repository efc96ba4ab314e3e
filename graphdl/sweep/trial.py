"""One trial, and the order of trials from best to worst."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from graphdl.sweep.space import Point


@dataclass(frozen=True)
class Trial:
    """JSON can hold it. Once it is over, it has scores or a failure."""

    # Counted from 1
    number: int
    point: Point
    # On the validation set, or the mean over the folds
    scores: dict[str, float] = field(default_factory=dict)
    deviations: dict[str, float] = field(default_factory=dict)
    # The whole error, whose first line is the reason
    failure: str | None = None

    @property
    def reason(self) -> str:
        return (self.failure or "").partition("\n")[0]

    @property
    def options(self) -> str:
        return ", ".join(f"{name}={text}" for name, text in self.point.items())

    def folder(self, sweep: Path) -> Path:
        return sweep / f"trial-{self.number}"


@dataclass(frozen=True)
class Ranking:
    name: str
    is_maximized: bool

    def cost(self, trial: Trial) -> float:
        """Lower is better. It is infinite for a trial that has no score."""
        score = trial.scores.get(self.name, math.nan)
        return math.inf if math.isnan(score) else -score if self.is_maximized else score

    def key(self, trial: Trial) -> tuple[bool, bool, float, float, int]:
        is_blank = math.isnan(trial.scores.get(self.name, math.nan))
        return bool(trial.failure), is_blank, self.cost(trial), BY_LOSS.cost(trial), trial.number


BY_LOSS = Ranking("loss", False)
