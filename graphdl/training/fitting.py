"""A fit from end to end: the starting values, the statistics, any folds, and the training itself."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from graphdl.data import Dataset, Prepared
from graphdl.graph import Array
from graphdl.graph.model import ModelGraph
from graphdl.lang import ModelFile
from graphdl.training.binding import Binding, is_trainable
from graphdl.training.checkpoints import Checkpoints
from graphdl.training.fingerprint import fingerprint
from graphdl.training.folds import CrossValidation, cross_validate
from graphdl.training.history import History, Progress
from graphdl.training.initialisation import require_memory
from graphdl.training.instance import Instance, random_key
from graphdl.training.settings import read_settings
from graphdl.training.solvers import is_curve_fit
from graphdl.training.trainer import Trainer

# For a larger model, training takes so much longer than starting that a fold's start is not worth its memory.
_MOST_KEPT_ENTRIES = 100_000

Report = Callable[[Progress], None] | None


def untrained_notices(graph: ModelGraph, undone: str = "trained") -> list[str]:
    """Why a model cannot be trained."""
    misnamed = [name for name in graph.values if name.lower() in ("loss", "cost") and name != "loss"]
    lack = f"with no {'loss' if graph.params else 'parameters'}, nothing is {undone}"
    return [lack, *(f"to train on {name}, call it loss" for name in misnamed)]


class Fitter:
    """`keywords`, wherever they are taken, win over the file's `train` block."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self._trainer: Trainer | None = None
        # Folds with the same sizes take turns with one graph.
        self._for_folds: dict[Hashable, Fitter] = {}
        # The statistics and starting values of each fold, for when the same folds are trained again.
        self._fold_starts: dict[int, dict[str, Array]] = {}

    def restart(self, file: ModelFile) -> None:
        """Forget all that was learnt, but not the graph or its code. `file` may differ only in its learning rate."""
        binding, instance = self.binding, self.binding.instance
        binding.file, binding.header, binding.is_fitted = file, file.header, False
        instance.values = random_key(instance.seed)
        if self._trainer:
            self._trainer.restart()

    def fit(
        self,
        prepared: Prepared,
        keywords: Mapping[str, Any],
        report: Report = None,
        train_scores: bool = False,
        folder: Path | None = None,
        start: dict[str, Array] | None = None,
    ) -> History:
        """The binding has prepared the data. `folder` is held, and a checkpoint in it is gone on from.

        `start` holds the values that this same fit began with before. If it is empty, it is filled with them.
        """
        binding, instance = self.binding, self.binding.instance
        chosen = binding.begin_fit(read_settings(binding.header.train, keywords), keywords.get("precision"))
        kept = None
        if folder:
            facts = partial(fingerprint, binding.file, chosen, instance.precision, train_scores, prepared)
            kept = Checkpoints(folder, facts)
            kept.load()
            # Loading has made sure that the text and the data are those of the run.
            binding.is_new &= kept.resumed is None
        binding.check(prepared.sets)
        if start:
            instance.values |= start
            for name in instance.learned:
                instance.assign(name, start[name])
        donor = binding.donor(keywords)
        lacking = donor.give(instance, binding.encoding, binding.file) if donor else []
        require_memory(instance.learned, instance.values, instance.precision)
        instance.fit_statistics(prepared.train)
        # The file's own `init` counts for the folds only as long as it does for this model.
        keywords = {**keywords, "init": donor and donor.path}
        binding.is_fitted = True
        instance.initialise(chosen.seed)
        if start == {} and sum(value.size for value in instance.values.values()) <= _MOST_KEPT_ENTRIES:
            start |= {name: value.copy() for name, value in instance.values.items()}
        if not is_trainable(instance.graph):
            # `epochs=0` asks for the statistics alone.
            return History(notices=untrained_notices(instance.graph) if instance.graph.params and chosen.epochs else [])
        self._trainer = self._trainer or Trainer(instance)
        # The next fit may bring other rows or keywords, so nothing of these folds is kept.
        folds = Fitter(binding).cross_validate(prepared, keywords, Instance.score, report) if prepared.folds else None
        if folds and folds.epochs:
            # No rows are left for patience to watch.
            chosen = replace(chosen, epochs=folds.epochs, patience=None)
        history = self._trainer.fit(prepared.train, prepared.validation, chosen, report, train_scores, kept)
        history.notices[:0], history.folds = lacking, folds
        if chosen.optimizer is None and chosen.epochs and is_curve_fit(instance.graph):
            history.notices.append(
                "adam() stops after its epochs, wherever it is; to fit this curve until it converges, "
                "write: train { optimizer = levenberg_marquardt() }"
            )
        return history

    def cross_validate(
        self,
        prepared: Prepared,
        keywords: Mapping[str, Any],
        score: Callable[[Instance, Dataset], dict[str, float]],
        report: Report = None,
    ) -> CrossValidation:
        """Train afresh for each fold. Every call must bring the same rows and keywords."""
        file, donor = self.binding.file, self.binding.donor(keywords)
        patience = read_settings(self.binding.header.train, keywords).patience
        numbers = count()

        def train(fold: Prepared) -> tuple[dict[str, float], int | None]:
            assert fold.validation is not None
            sizes = tuple(fold.encoding.sizes.items())
            if sizes in self._for_folds:
                self._for_folds[sizes].restart(file)
            else:
                self._for_folds[sizes] = Fitter(Binding(file, self.binding.instance.backend, is_new=False))
            fitter = self._for_folds[sizes]
            # Scoring each epoch takes time, and only patience needs it.
            watched = fitter.binding.prepare(fold if patience else replace(fold, validation=None))
            history = fitter.fit(watched, keywords, report, start=self._fold_starts.setdefault(next(numbers), {}))
            return score(fitter.binding.instance, fold.validation), history.best_epoch

        return cross_validate(prepared.folds, donor.aligned if donor else None, train)
