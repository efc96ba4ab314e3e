"""A sweep's ranked trials as text, as the columns of a table, and as JSON."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphdl._util.wording import one_line
from graphdl.graph import Array
from graphdl.lang import parse_value
from graphdl.outputs.printing import score_text, with_nulls
from graphdl.sweep.plan import Plan
from graphdl.sweep.trial import Trial
from graphdl.views.text import table


def to_text(plan: Plan, ranked: Sequence[Trial]) -> str:
    def cell(trial: Trial, name: str) -> str:
        spread = f" ± {trial.deviations[name]:.2g}" if name in trial.deviations else ""
        return score_text(trial.scores[name]) + spread if name in trial.scores else ""

    names, settings = _score_names(plan, ranked), list(plan.space.axes)
    rows = [[str(x.number), *map(one_line, x.point.values()), *(cell(x, name) for name in names)] for x in ranked]
    head, *lines = table([["trial", *settings, *names], *rows], text_columns=1 + len(settings)).split("\n")
    start = max((len(line) for line, trial in zip(lines, ranked, strict=True) if trial.failure), default=0)
    lines = [
        f"{line:{start}}  failed: {x.reason}" if x.failure else line for line, x in zip(lines, ranked, strict=True)
    ]
    order = f"{'highest' if plan.ranking.is_maximized else 'lowest'} {plan.ranking.name} first"
    return "\n".join([f"scores on {plan.scored_on}, {order}", "", head, *lines])


def columns(plan: Plan, ranked: Sequence[Trial]) -> dict[str, Array]:
    """No const can have the name of another column, as those hold a space."""
    found = {"trial number": np.array([trial.number for trial in ranked])}
    for name in plan.space.axes:
        texts = [trial.point[name] for trial in ranked]
        values = list(map(_value, texts))
        found[name] = np.array(values, float) if all(type(x) in (int, float) for x in values) else np.array(texts)
    for name in _score_names(plan, ranked):
        found[f"validation {name}"] = np.array([trial.scores.get(name, math.nan) for trial in ranked])
        if ranked[0].deviations:
            found[f"deviation of {name}"] = np.array([trial.deviations.get(name, math.nan) for trial in ranked])
    return found | {"reason for failure": np.array([trial.reason for trial in ranked])}


def to_json(plan: Plan, ranked: Sequence[Trial], folder: Path, best: dict[str, Any]) -> str:
    def described(trial: Trial) -> dict[str, Any]:
        fields = {"validation": trial.scores, "deviation": trial.deviations, "failure": trial.reason}
        settings = {name: _value(text) for name, text in trial.point.items()}
        return {"trial": trial.number, "settings": settings} | {key: value for key, value in fields.items() if value}

    goal = {"maximize" if plan.ranking.is_maximized else "minimize": plan.ranking.name}
    return json.dumps(
        with_nulls({"sweep": folder.as_posix(), **goal, "trials": [*map(described, ranked)], "best": best})
    )


def _score_names(plan: Plan, ranked: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys([plan.ranking.name, *(name for trial in ranked for name in trial.scores)]))


def _value(text: str) -> float | str:
    """A number, a flag or a string as itself, and a list or a call as it was written."""
    value = parse_value(text)
    return value if isinstance(value, float | str) or (isinstance(value, int) and abs(value) < 2**53) else text
