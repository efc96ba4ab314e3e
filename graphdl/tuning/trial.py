"""One trial, and the order of trials from best to worst."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from graphdl.lang import parse_value
from graphdl.tuning.space import Point


@dataclass(frozen=True)
class Trial:
    """One training of a sweep. Once it is finished, it has scores or a failure.

    Attributes:
        number: Its place in the sweep, counted from 1.
        point: The text of each swept setting. `settings` has their values.
        scores: The loss and the metrics on the validation set, or their means over the folds.
        deviations: Their standard deviations over the folds.
        failure: The message of the error that ended it, if any.
    """

    number: int
    point: Point
    scores: dict[str, float] = field(default_factory=dict)
    deviations: dict[str, float] = field(default_factory=dict)
    failure: str | None = None

    @property
    def settings(self) -> dict[str, float | str]:
        """The swept settings: a number, a bool or a string as itself, and a list or a call as it was written."""
        return {name: _value(text) for name, text in self.point.items()}

    @property
    def reason(self) -> str:
        return (self.failure or "").partition("\n")[0]

    @property
    def options(self) -> str:
        return ", ".join(f"{name}={text}" for name, text in self.point.items())

    def folder(self, sweep: Path) -> Path:
        """The folder of its checkpoints."""
        return sweep / f"trial-{self.number}"


@dataclass(frozen=True)
class Ranking:
    """The score that orders trials, and its direction."""

    name: str
    is_maximized: bool

    def cost(self, trial: Trial) -> float:
        """The score, signed so that lower is better. It is infinite for a trial that has none."""
        score = trial.scores.get(self.name, math.nan)
        return math.inf if math.isnan(score) else -score if self.is_maximized else score

    def key(self, trial: Trial) -> tuple[bool, bool, float, float, int]:
        """The sort key. Ties go to the lower loss, and NaN and failures come last."""
        is_nan = math.isnan(trial.scores.get(self.name, math.nan))
        return bool(trial.failure), is_nan, self.cost(trial), BY_LOSS.cost(trial), trial.number


BY_LOSS = Ranking("loss", False)


def _value(text: str) -> float | str:
    value = parse_value(text)
    return value if isinstance(value, float | str) or (isinstance(value, int) and abs(value) < 2**53) else text
