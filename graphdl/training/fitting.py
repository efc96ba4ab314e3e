"""A fit from end to end: resuming, initial values, any cross-validation, and the trainer with its callbacks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median_high

from graphdl.data import Dataset, Prepared
from graphdl.errors import GraphdlError
from graphdl.graph.model import ModelGraph
from graphdl.inference.evaluator import Evaluator
from graphdl.training.bound_model import BoundModel
from graphdl.training.callbacks import Checkpointer, EarlyStopping, ProgressReporter
from graphdl.training.checkpoints import Checkpoints
from graphdl.training.fingerprint import fingerprint
from graphdl.training.history import CrossValidation, History, Progress
from graphdl.training.optimizers import Optimizer
from graphdl.training.settings import Settings
from graphdl.training.trainer import Callback, Trainer


def fit(
    model: BoundModel,
    data: Prepared,
    settings: Settings,
    progress: Callable[[Progress], None] | None = None,
    train_scores: bool = False,
    folder: Path | None = None,
) -> History:
    """Train a model on data that it has prepared. `folder` is locked, and a checkpoint in it is resumed."""
    chosen = model.resolve(settings)
    callbacks: list[Callback] = []
    resumed = None
    if folder:
        checkpoints = Checkpoints(folder, partial(fingerprint, model.file, chosen, train_scores, data))
        callbacks.append(Checkpointer(checkpoints))
        resumed = checkpoints.load()
        # Loading has made sure that the text and the data are those of the run.
        model.is_new &= resumed is None
    model.check(data.sets)
    notices = model.start_fit(data.train, chosen)
    if not model.graph.is_trainable:
        # `epochs=0` asks for the statistics alone.
        return History(notices=untrained_notices(model.graph) if model.graph.params and chosen.epochs else [])

    folds = cross_validate(model, data, settings, Evaluator.score, progress) if data.folds else None
    if folds and folds.epochs:
        chosen = replace(chosen, epochs=folds.epochs, patience=None)  # no rows are left for patience to watch
    if chosen.patience and isinstance(chosen.optimizer, Optimizer):
        callbacks.append(EarlyStopping(chosen.patience))
    if progress:
        callbacks.append(ProgressReporter(progress))
    history = Trainer(model.evaluator, data, chosen, callbacks, train_scores).fit(resumed)
    history.notices[:0], history.folds = notices, folds
    return history


def cross_validate(
    model: BoundModel,
    data: Prepared,
    settings: Settings,
    score: Callable[[Evaluator, Dataset], dict[str, float]],
    progress: Callable[[Progress], None] | None = None,
) -> CrossValidation:
    """Train a clone of the model for each fold, and score it on the rows that the fold holds out."""
    scores, best_epochs, rows = [], [], 0
    for number, make in enumerate(data.folds, 1):
        try:
            fold, clone = make(settings.warm_start.aligned if settings.warm_start else None), model.clone()
            assert fold.validation is not None
            clone.is_new = False  # the caller has checked the whole set
            # Scoring each epoch takes time, and only patience needs it.
            watched = clone.prepare(fold if settings.patience else replace(fold, validation=None))
            best_epochs.append(fit(clone, watched, settings, progress).best_epoch)
            scores.append(score(clone.evaluator, fold.validation))
        except GraphdlError as error:
            error.notes = [*error.notes, f"this is in fold {number} of {len(data.folds)}"]
            raise
        rows += fold.validation.rows
    return CrossValidation(scores, rows, median_high(filter(None, best_epochs)) if any(best_epochs) else None)


def untrained_notices(graph: ModelGraph, undone: str = "trained") -> list[str]:
    """Why a model cannot be trained."""
    misnamed = [name for name in graph.values if name.lower() in ("loss", "cost") and name != "loss"]
    lack = f"with no {'loss' if graph.params else 'parameters'}, nothing is {undone}"
    return [lack, *(f"to train on {name}, call it loss" for name in misnamed)]
