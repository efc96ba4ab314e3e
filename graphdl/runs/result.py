"""The result of a run, and its text and JSON forms."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphdl._util.wording import counted
from graphdl.backends.native.runtime.profile import Timings
from graphdl.graph import Array
from graphdl.model import Model
from graphdl.outputs.printing import nested_lists, score_text, values_to_text
from graphdl.training.baseline import Baseline
from graphdl.training.history import CrossValidation, History
from graphdl.views.profile import profile_table, records
from graphdl.views.text import table

_LARGEST_PARAM_IN_JSON = 100
_LARGEST_PARAM_IN_TEXT = 16
_MOST_PARAMS_IN_TEXT = 12


@dataclass
class RunResult:
    """What `graphdl.run` returns. `str` gives the text that `graphdl run` prints.

    Attributes:
        model: The model, trained if it has a loss and parameters.
        rows: The number of rows in each set: "train", "validation" and "test".
        scores: The loss and the metrics of each set.
        baseline: What a constant guess scores on the last of those sets, after training.
        outputs: The outputs by name, unless they were written to `outputs_file`.
        folder: The run folder, or None if nothing was trained.
        history: The history of training, or None if nothing was trained.
        params: The parameters as training left them.
        timings: The time of each native kernel, with `profile=True`.
    """

    model: Model
    rows: dict[str, int]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    outputs_file: Path | None = None
    folder: Path | None = None
    history: History | None = None
    params: dict[str, Array] = field(default_factory=dict)
    timings: Timings | None = None
    baseline: Baseline | None = None

    @property
    def folds(self) -> CrossValidation | None:
        """The scores of the folds, under cross-validation."""
        return None if self.history is None else self.history.folds

    def to_json(self) -> str:
        """The JSON object that `graphdl run --json` prints. NaN and infinities are null."""
        fields: dict[str, Any] = {"run": self.folder and self.folder.as_posix()}
        fields["backend"] = self.model.bound.state.backend.name
        if (history := self.history) is not None:
            fields |= {"optimizer": history.optimizer, "converged": history.converged, "epochs": history.epochs}
        fields["rows"] = self.rows or None
        fields |= {name: nested_lists(scores) for name, scores in self.scores.items()}
        fields["baseline"] = self.baseline and {"set": self.baseline.set_name, **nested_lists(self.baseline.scores)}
        if folds := self.folds:
            details = {"deviation": nested_lists(folds.deviation), "folds": list(map(nested_lists, folds.scores))}
            fields["validation"] = nested_lists(folds.mean) | details
        if history is not None:
            small = {name: value for name, value in self.params.items() if value.size <= _LARGEST_PARAM_IN_JSON}
            fields["params"] = nested_lists(small)
        fields |= {"outputs": nested_lists(self.outputs), "profile": self.timings and records(self.timings)}
        return json.dumps({key: value for key, value in fields.items() if value is not None}, allow_nan=False)

    def __str__(self) -> str:
        # All or none are shown, as a network's biases mean nothing without its weights.
        are_small = all(value.size <= _LARGEST_PARAM_IN_TEXT for value in self.params.values())
        sections = [
            self._score_table() if self.scores else "",
            values_to_text(self.params) if are_small and len(self.params) <= _MOST_PARAMS_IN_TEXT else "",
            values_to_text(self.outputs),
            profile_table(self.timings) if self.timings else "",
            f"wrote the outputs to {self.outputs_file}" if self.outputs_file else "",
            f"{_outcome(self.history)}; saved in {self.folder}" if self.folder and self.history is not None else "",
        ]
        return "\n\n".join(filter(None, sections))

    def _score_table(self) -> str:
        rows = [["", "rows", *self.scores["train"]]]
        for name, scores in self.scores.items():
            rows.append([name, f"{self.rows.get(name, 0):,}", *map(score_text, scores.values())])
        if folds := self.folds:
            cells = (f"{score_text(mean)} ± {folds.deviation[name]:.2g}" for name, mean in folds.mean.items())
            rows.insert(2, [f"validation ({len(folds.scores)} folds)", f"{folds.rows:,}", *cells])
        if guess := self.baseline:
            cells = (score_text(guess.scores[name]) if name in guess.scores else "" for name in self.scores["train"])
            title = "constant guess" + f" ({guess.set_name})" * (len(self.scores) > 1)
            rows.append([title, f"{self.rows[guess.set_name]:,}", *cells])
        return table(rows if self.rows else [[name, *scores] for name, _, *scores in rows], text_columns=1)


def _outcome(history: History) -> str:
    if history.converged is None:
        trained = f"trained for {counted(history.epochs, 'epoch')} by {history.optimizer}()"
        kept = f", and kept epoch {history.best_epoch}, the best on {history.held_out_rows:,} rows held out of training"
        return trained + kept * bool(history.held_out_rows and history.best_epoch)
    if history.optimizer == "exact":
        return "solved by exact()"
    outcome = "converged" if history.converged else "did not converge"
    return f"{history.optimizer}() {outcome} in {counted(history.epochs, 'iteration')}"
