"""The training loop: long calls of the back end, and between them the books, the scores and the progress."""

import math
from collections.abc import Callable, Mapping
from time import perf_counter

import numpy as np

from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.interrupts import Interrupts
from graphdl.training.books import Books, group
from graphdl.training.checkpoints import Checkpoints
from graphdl.training.divergence import is_sound, recover
from graphdl.training.glimpse import Glimpse
from graphdl.training.history import History, Progress
from graphdl.training.instance import Instance
from graphdl.training.run import Run, Snapshot
from graphdl.training.settings import Settings

# How long a call of the back end should take, which is how long Ctrl-C and the progress bar wait.
CALL_SECONDS = 0.05
# With several ranks, each call first sends them the parameters.
_CLUSTER_CALL_SECONDS = 1.0
# Snapshots to go back to after a divergence take at most one part in this many of the time.
_SNAPSHOT_SPACING = 200


class Pace:
    """How many steps fit in a call. No result depends on it."""

    def __init__(self, ranks: int) -> None:
        self.steps = 1
        self._seconds = CALL_SECONDS if ranks == 1 else _CLUSTER_CALL_SECONDS

    def record(self, steps: int, seconds: float) -> None:
        self.steps = max(1, min(16 * self.steps, int(steps * self._seconds / max(seconds, 1e-9))))


class Loop:
    """One fit. `scored` holds the sets to score after each epoch; patience watches the last of them."""

    def __init__(
        self,
        run: Run,
        instance: Instance,
        settings: Settings,
        scored: dict[str, Dataset],
        progress: Callable[[Progress], None] | None,
        epochs_before: int,
        glimpse: Glimpse,
    ) -> None:
        self._run = run
        self._instance = instance
        self._settings = settings
        self._scored = scored
        self._progress = progress
        self._epochs_before = epochs_before
        self._glimpse = glimpse
        self._per_epoch = run.batches.per_epoch
        self._last_step = settings.epochs * self._per_epoch
        self._books = Books()
        self._checkpoints: Checkpoints | None = None
        self._interrupts = Interrupts()
        self._reported = -math.inf
        self.epochs_begun = 0

    def resume(self, tensors: Mapping[str, Array]) -> None:
        """Stand where a checkpoint was written."""
        step = int(tensors["step"])
        begun = -(-step // self._per_epoch)
        if step > self._last_step:
            message = f"cannot resume with epochs = {self._settings.epochs}: the run has reached epoch {begun}"
            raise GraphdlError(message)
        for name, array in group(tensors, "value").items():
            self._run.values[name][...] = array
        self._run.step, self.epochs_begun, self._books = step, begun, Books.from_tensors(tensors)
        if self._settings.patience is None:
            self._books.forget_patience(self._scored)

    def train(self, pace: Pace, start: Snapshot, checkpoints: Checkpoints | None) -> History:
        """`start` is filled with the state before the first step."""
        self._checkpoints = checkpoints
        with self._interrupts.held_back():
            self._take_steps(pace, start)
            self._checkpoint(is_last=True)
            history = self._history()
            if self._books.best is not None:
                self._run.restore(self._books.best)
        if checkpoints and checkpoints.failure:
            history.notices.append(f"this run cannot be given more epochs later: {checkpoints.failure}")
        return history

    def _take_steps(self, pace: Pace, start: Snapshot) -> None:
        run, graph = self._run, self._instance.graph
        began = perf_counter()
        snapshots, recent = [run.save(start)], Snapshot()
        spacing = max(CALL_SECONDS, (perf_counter() - began) * _SNAPSHOT_SPACING)
        saved = perf_counter()
        self._score_epoch()  # if the run was stopped while it did so
        unproven: dict[str, Array] = {}
        is_over = self._is_over()
        while not is_over:
            is_finite = self._advance(pace, start)
            is_scored = is_finite and self._score_epoch()
            is_over = self._is_over()
            is_due = perf_counter() - saved > spacing
            if not is_finite or ((is_over or is_due or is_scored) and not is_sound(run, graph)):
                with self._interrupts.allowed():
                    error = recover(run, graph, snapshots, self._books.first_loss, self._books.best)
                self.epochs_begun = -(-run.step // self._per_epoch)
                raise error
            if is_due and not is_over:
                snapshots, saved = [start, run.save(recent)], perf_counter()
            # Numbers can be finite and yet past saving, so a checkpoint waits until the steps after it have gone well.
            if self._checkpoints and unproven and not is_over:
                self._checkpoints.write(unproven)
                unproven = {}
            elif self._checkpoints and self._checkpoints.is_due and run.step >= self._per_epoch and not is_over:
                unproven = {name: array.copy() for name, array in self._tensors().items()}
            with self._interrupts.allowed(on_stop=self._checkpoint):
                self._report(is_over)

    def _is_over(self) -> bool:
        step, best, patience = self._run.step, self._books.best, self._settings.patience
        is_stale = patience is not None and step - (best.step if best else 0) >= patience * self._per_epoch
        return is_stale or step == self._last_step

    def _checkpoint(self, is_last: bool = False) -> None:
        if self._checkpoints and (tensors := self._tensors()):
            self._checkpoints.write(tensors, is_last)

    def _tensors(self) -> dict[str, Array]:
        """All that `resume` needs, or nothing if there is no sound state to save."""
        run, graph = self._run, self._instance.graph
        if not (run.step and is_sound(run, graph)):
            return {}
        names = {*run.program.updates, *graph.params, *graph.state, *graph.fitted}
        tensors = {f"value/{name}": run.values[name] for name in names} | self._books.to_tensors()
        return tensors | {"step": np.array(run.step), "epochs before": np.array(self._epochs_before)}

    def _advance(self, pace: Pace, start: Snapshot) -> bool:
        """Make one call of the back end, and say whether its losses were finite."""
        run, first = self._run, self._run.step
        ends_with_epoch = self._scored or (self._checkpoints and first < self._per_epoch)
        stop = (first // self._per_epoch + 1) * self._per_epoch if ends_with_epoch else self._last_step
        began = perf_counter()
        try:
            with self._interrupts.allowed_in_compiler(on_stop=self._checkpoint):
                losses, rows = run.advance(min(pace.steps, stop - first))
        except GraphdlError:
            run.restore(start)  # such as an index out of range: the steps before it read bad data too
            raise
        pace.record(len(losses), perf_counter() - began)
        self.epochs_begun = -(-run.step // self._per_epoch)
        if first == 0:
            self._books.first_loss = float(losses[0])
        if not np.isfinite(losses).all():
            return False
        self._books.add(np.arange(first, run.step) // self._per_epoch, losses, rows)
        return True

    def _score_epoch(self) -> bool:
        """Score the sets if an epoch has just ended, and say whether one had."""
        run, books = self._run, self._books
        if not self._scored or run.step // self._per_epoch == books.epochs_scored:
            return False
        with self._interrupts.allowed(on_stop=self._checkpoint):
            found = {part: self._instance.score(data) for part, data in self._scored.items()}
        for part, scores in found.items():
            for name, score in scores.items():
                books.scores[f"{part}_{name}"].append(score)
        if self._settings.patience and scores["loss"] < books.best_loss and is_sound(run, self._instance.graph):
            books.best_loss, books.best = scores["loss"], run.save(books.best or Snapshot())
        return True

    def _report(self, is_over: bool) -> None:
        if self._progress is None or not (is_over or perf_counter() - self._reported > CALL_SECONDS / 2):
            return
        epoch, settings = self.epochs_begun, self._settings
        fraction = 1.0 if is_over else self._run.step / self._last_step
        loss = float(self._books.loss_sums[epoch - 1] / self._books.row_sums[epoch - 1])
        scores = {name: column[-1] for name, column in self._books.scores.items()}
        if not self._scored:
            scores = self._glimpse.scores(self._run.step / self._per_epoch, is_over)
        self._progress(Progress(epoch, settings.epochs, settings.patience is not None, fraction, loss, scores))
        self._reported = perf_counter()

    def _history(self) -> History:
        count = self.epochs_begun
        columns: dict[str, Array] = {"epoch": np.arange(1, count + 1) + self._epochs_before}
        columns["mean_batch_loss"] = self._books.loss_sums[:count] / self._books.row_sums[:count]
        columns |= {name: np.array(column) for name, column in self._books.scores.items()}
        history = History(columns)
        if self._books.best is not None:
            history.best_epoch = self._epochs_before + self._books.best.step // self._per_epoch
        watched = columns.get("validation_loss", columns["mean_batch_loss"])
        if self._run.step == self._last_step and is_falling_fast(watched):
            history.notices.append(
                f"the loss was still falling fast after {count} epochs: more epochs, a higher learning rate "
                "or, for a small model, a solver such as lbfgs() may help"
            )
        trained = columns["mean_batch_loss"]
        if history.best_epoch == self._epochs_before + 1 and count > 2 and trained[-1] > 2 * abs(trained[0]):
            history.notices.append("the loss grew, so the first epoch was kept: a lower learning rate may help")
        return history


def is_falling_fast(losses: Array) -> bool:
    """Whether the loss fell in each of the last tenths of the run, by over 2% in the very last, and is not yet ~0."""
    tenth = max(1, len(losses) // 10)
    count = min(4, len(losses) // tenth)
    if count < 2 or not np.isfinite(losses).all():
        return False
    means = (losses[-count * tenth :].reshape(count, tenth) / tenth).sum(axis=1)
    drop, level = means[-2] - means[-1], abs(means[-1])
    return bool((np.diff(means) < 0).all() and drop > 0.02 * level and max(2 * drop, level) > 0.02 * abs(losses[0]))
