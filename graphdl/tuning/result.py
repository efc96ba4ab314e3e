"""The result of a sweep, and its text, table and JSON forms."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphdl._util.wording import one_line
from graphdl.graph import Array
from graphdl.outputs.printing import score_text, with_nulls
from graphdl.tuning.trial import Ranking, Trial
from graphdl.views.text import table


class TrialTable(list[Trial]):
    """A list of trials, best first. `str` gives the table that `graphdl sweep` prints."""

    def __init__(self, trials: Iterable[Trial], ranking: Ranking, scored_on: str) -> None:
        super().__init__(trials)
        self.ranking, self.scored_on = ranking, scored_on

    def columns(self) -> dict[str, Array]:
        """The columns of `trials.csv` by name, as `pandas.DataFrame` takes them."""
        # No const can have the name of another column, as those hold a space.
        found = {"trial number": np.array([trial.number for trial in self])}
        settings = [trial.settings for trial in self]
        for name in self[0].point:
            values, texts = [each[name] for each in settings], [trial.point[name] for trial in self]
            found[name] = np.array(values, float) if all(type(x) in (int, float) for x in values) else np.array(texts)
        for name in self._score_names():
            found[f"validation {name}"] = np.array([trial.scores.get(name, math.nan) for trial in self])
            if self[0].deviations:
                found[f"deviation of {name}"] = np.array([trial.deviations.get(name, math.nan) for trial in self])
        return found | {"reason for failure": np.array([trial.reason for trial in self])}

    def __str__(self) -> str:
        def cell(trial: Trial, name: str) -> str:
            spread = f" ± {trial.deviations[name]:.2g}" if name in trial.deviations else ""
            return score_text(trial.scores[name]) + spread if name in trial.scores else ""

        names, settings = self._score_names(), list(self[0].point)
        rows = [[str(x.number), *map(one_line, x.point.values()), *(cell(x, name) for name in names)] for x in self]
        head, *lines = table([["trial", *settings, *names], *rows], text_columns=1 + len(settings)).split("\n")
        pairs = list(zip(lines, self, strict=True))
        width = max((len(line) for line, trial in pairs if trial.failure), default=0)
        lines = [f"{line:{width}}  failed: {trial.reason}" if trial.failure else line for line, trial in pairs]
        order = f"{'highest' if self.ranking.is_maximized else 'lowest'} {self.ranking.name} first"
        return "\n".join([f"scores on {self.scored_on}, {order}", "", head, *lines])

    def _score_names(self) -> list[str]:
        return list(dict.fromkeys([self.ranking.name, *(name for trial in self for name in trial.scores)]))


@dataclass(frozen=True)
class SweepResult:
    """What `graphdl.sweep` returns. `str` gives the table and the winner's scores.

    Attributes:
        folder: The sweep's folder, which holds `trials.csv` and `trials.svg`.
        trials: Every trial, best first.
        best_folder: The winner's run folder, which `graphdl.load` opens.
        best_host: The machine of `best_folder` if another sweep of a shared study has the winner, or else None.
        best_run: The winner's final run, with its test scores, in the form that `graphdl run --json` prints.
    """

    folder: Path
    trials: TrialTable
    best_folder: str
    best_host: str | None
    best_run: dict[str, Any]
    _best_text: str = field(repr=False)

    @property
    def best(self) -> Trial:
        """The winning trial."""
        return self.trials[0]

    @property
    def summary(self) -> str:
        """The winner's settings, scores and folder, as text."""
        where = self.best_folder if self.best_host is None else f"{self.best_folder} on {self.best_host}"
        winner = f"the best is trial {self.best.number}: {self.best.options}"
        return f"{winner}\n\n{self._best_text}\n\nthe best model is saved in {where}"

    def to_json(self) -> str:
        """The JSON object that `graphdl sweep --json` prints. NaN and infinities are null."""
        ranking = self.trials.ranking
        goal = {"maximize" if ranking.is_maximized else "minimize": ranking.name}
        best = self.best_run if self.best_host is None else self.best_run | {"host": self.best_host}
        trials = list(map(_json_fields, self.trials))
        return json.dumps(with_nulls({"sweep": self.folder.as_posix(), **goal, "trials": trials, "best": best}))

    def __str__(self) -> str:
        return f"{self.trials}\n\n{self.summary}"


def _json_fields(trial: Trial) -> dict[str, Any]:
    fields = {"validation": trial.scores, "deviation": trial.deviations, "failure": trial.reason}
    return {"trial": trial.number, "settings": trial.settings} | {key: value for key, value in fields.items() if value}
