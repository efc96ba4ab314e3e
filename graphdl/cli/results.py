"""What a run found, as text and as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphdl._util.wording import counted
from graphdl.backends.native.runtime.profile import Timings
from graphdl.graph import Array
from graphdl.training.history import CrossValidation
from graphdl.views.profile import profile_table, records
from graphdl.views.text import table

_LARGEST_PARAM_IN_JSON = 100
_LARGEST_PARAM_IN_TEXT = 16
_MOST_PARAMS_IN_TEXT = 12


@dataclass
class Result:
    backend: str
    # Both by set: train, validation and test.
    rows: dict[str, int]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    outputs_file: Path | None = None
    # Only for a model that was trained.
    folder: Path | None = None
    optimizer: str | None = None
    epochs: int = 0
    # Only for a solver.
    converged: bool | None = None
    params: dict[str, Array] = field(default_factory=dict)
    folds: CrossValidation | None = None
    timings: Timings | None = None


def to_json(result: Result) -> str:
    """JSON has no NaN or infinity, so those are null."""
    small = {name: value for name, value in result.params.items() if value.size <= _LARGEST_PARAM_IN_JSON}
    fields = {
        "run": result.folder and result.folder.as_posix(),
        "backend": result.backend,
        "optimizer": result.optimizer,
        "converged": result.converged,
        "epochs": result.epochs if result.folder else None,
        "rows": result.rows or None,
        **{name: _plain(scores) for name, scores in result.scores.items()},
        **({"validation": _fold_scores(result.folds)} if result.folds else {}),
        "params": _plain(small) if result.folder else None,
        "outputs": _plain(result.outputs),
        "profile": result.timings and records(result.timings),
    }
    return json.dumps({key: value for key, value in fields.items() if value is not None}, allow_nan=False)


def values_to_json(values: Mapping[str, Any]) -> str:
    """A float32 gets the shortest digits that give it back, not those of its float64."""
    arrays = {name: np.asanyarray(value) for name, value in values.items()}
    short = {name: x.astype(str).astype(float) for name, x in arrays.items() if x.dtype == np.float32}
    return json.dumps(_plain(arrays | short), allow_nan=False)


def with_nulls(value: object) -> Any:
    """Nested numbers with None for each NaN and infinity, which JSON lacks."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def scores_to_text(scores: dict[str, float]) -> str:
    return table([[name, score_text(value)] for name, value in scores.items()], text_columns=1)


def _fold_scores(folds: CrossValidation) -> dict[str, Any]:
    return {**_plain(folds.mean), "deviation": _plain(folds.deviation), "folds": list(map(_plain, folds.scores))}


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    def nested_lists(array: Array) -> Any:
        return (np.ma.masked_invalid(array) if array.dtype.kind == "f" else array).tolist()

    return {name: nested_lists(np.asanyarray(value)) for name, value in values.items()}


def to_text(result: Result) -> str:
    # A network's biases mean nothing without its weights.
    are_small = all(value.size <= _LARGEST_PARAM_IN_TEXT for value in result.params.values())
    sections = [
        _score_table(result) if result.scores else "",
        _assignments(result.params) if are_small and len(result.params) <= _MOST_PARAMS_IN_TEXT else "",
        _assignments(result.outputs),
        profile_table(result.timings) if result.timings else "",
        f"wrote the outputs to {result.outputs_file}" if result.outputs_file else "",
        f"{_training(result)}; saved in {result.folder}" if result.folder else "",
    ]
    return "\n\n".join(filter(None, sections))


def _training(result: Result) -> str:
    if result.converged is None:
        return f"trained for {counted(result.epochs, 'epoch')} by {result.optimizer}()"
    if result.optimizer == "exact":
        return "solved by exact()"
    outcome = "converged" if result.converged else "did not converge"
    return f"{result.optimizer}() {outcome} in {counted(result.epochs, 'iteration')}"


def _score_table(result: Result) -> str:
    rows = [["", "rows", *result.scores["train"]]]
    for name, scores in result.scores.items():
        rows.append([name, f"{result.rows.get(name, 0):,}", *map(score_text, scores.values())])
    if folds := result.folds:
        cells = (f"{score_text(mean)} ± {folds.deviation[name]:.2g}" for name, mean in folds.mean.items())
        rows.insert(2, [f"validation ({len(folds.scores)} folds)", f"{folds.rows:,}", *cells])
    return table(rows if result.rows else [[name, *scores] for name, _, *scores in rows], text_columns=1)


def score_text(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


def _assignments(values: dict[str, Array]) -> str:
    lines = []
    for name, value in values.items():
        # Labels are quoted and no more: NumPy's own form would show `\N` as `\\N`.
        labels: Any = {"str_kind": lambda label: f'"{label}"'}
        if np.ma.is_masked(value):
            value, labels = np.where(np.ma.getmaskarray(value), "nan", np.ma.getdata(value).astype(str)), {"all": str}
        shown = np.array2string(value, 100, 6, separator=", ", prefix=f"{name} = ", formatter=labels)
        lines.append(f"{name} = {shown}")
    return "\n".join(lines)
