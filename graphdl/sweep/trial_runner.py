"""Where one process runs its trials. The data and the compiled graph stay for as long as trials share them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from graphdl import storage
from graphdl._util.memory import reports_out_of_memory
from graphdl.backends import Backend
from graphdl.data import Encoding, Prepared, prepare
from graphdl.data.pipeline import Fold
from graphdl.data.settings import VERSION
from graphdl.data.settings import read_settings as read_data_settings
from graphdl.errors import GraphdlError, Source
from graphdl.graph import Array
from graphdl.graph.model import Header, ModelGraph
from graphdl.lang import ModelFile, parse_value
from graphdl.lang.syntax import ast
from graphdl.lang.syntax.files import Files
from graphdl.sweep.scoring import Terms, scores
from graphdl.sweep.space import Point
from graphdl.sweep.trial import Trial
from graphdl.training import BoundModel, read_settings
from graphdl.training.checkpoints import held
from graphdl.training.fitting import cross_validate, fit

# Each fold has its own encoded copy of a table. Past this, they are made again for each trial.
_MOST_BYTES_OF_FOLDS = 1 << 28


class UnfairError(GraphdlError):
    """Two trials cannot be compared. Unlike a trial's own failure, it ends the sweep."""


@dataclass(frozen=True)
class Job:
    """All that a process needs to run any trial."""

    # Its text is read once, so that an edit does not reach the trials that start after it.
    sources: dict[str, Source]
    model_folder: Path
    overrides: dict[str, Any]
    data: Path | None
    inputs: dict[str, Path]
    # What every trial must have in common, once it is known: the held-out rows and, if it ranks them, the loss.
    held_out: str | None = None
    yardstick: str | None = None
    # False for a sweep that was begun before a check came to refuse its model.
    is_new: bool = True
    data_version: int = VERSION

    def overrides_at(self, point: Point) -> dict[str, Any]:
        return self.overrides | {name: parse_value(text) for name, text in point.items()}

    def file_at(self, point: Point) -> ModelFile:
        return ModelFile(self.files, self.model_folder, self.overrides_at(point))

    @cached_property
    def files(self) -> Files:
        return Files(*next(iter(self.sources.items())), self.sources.__getitem__)


@dataclass(frozen=True)
class Data:
    key: str
    # The targets and the answers, whose gaps drop rows
    roles: tuple[frozenset[str], frozenset[str]]
    prepared: Prepared
    held_out: str


class Bench:
    def __init__(self, job: Job, backend: Backend) -> None:
        self.job = job
        self._backend = backend
        statements = [each for tree in job.files.trees.values() for each in tree if not isinstance(each, ast.Settings)]
        self._read_by_graph = {name for statement in statements for name in ast.used_names(statement)}
        self._data: Data | None = None
        self._unreadable: dict[str, GraphdlError] = {}
        self._model: tuple[object, BoundModel] | None = None

    def run(self, trial: Trial, sweep: Path) -> Trial:
        """It goes on from the trial's checkpoint, if there is one. The test set is never scored."""
        try:
            return self._train(trial, trial.folder(sweep))
        except UnfairError:
            raise
        except GraphdlError as error:
            return replace(trial, failure=str(error))

    @reports_out_of_memory
    def _train(self, trial: Trial, folder: Path) -> Trial:
        model, data = self.set_up(trial.point)
        prepared = data.prepared
        if prepared.folds:
            model.check(prepared.sets)
            folds = cross_validate(model, prepared, model.settings(), scores)
            return replace(trial, scores=folds.mean, deviations=folds.deviation)
        assert prepared.validation is not None
        with held(folder):
            fit(model, prepared, model.settings(), folder=folder)
        return replace(trial, scores=scores(model.evaluator, prepared.validation))

    @reports_out_of_memory
    def set_up(self, point: Point) -> tuple[BoundModel, Data]:
        """An untrained model with these settings, and its data."""
        file = self.job.file_at(point)
        settings = read_settings(file.header.train)
        data_key = _data_key(file.header, settings.init)
        # Settings that differ only in the learning rate are equal.
        key = data_key, settings, {name: text for name, text in point.items() if name in self._read_by_graph}
        if self._model and self._data and self._model[0] == key:
            model = self._model[1].clone(file)
            model.prepare(self._data.prepared)
            return model, self._data
        self._model = None
        model = BoundModel.of(file, self._backend, is_new=self.job.is_new)
        model.data_version = self.job.data_version
        data = self._read(model, data_key)
        self._require_fair(point, model.graph, data)
        self._model = key, model.clone()
        return model, data

    def _read(self, model: BoundModel, key: str) -> Data:
        if self._data and self._data.key == key:
            model.prepare(self._data.prepared)
            if (model.graph.targets, model.graph.ground_truth) == self._data.roles:
                return self._data
        self._data = None
        prepared = self._prepare(model, key)
        if sum(array.nbytes for array in prepared.train.arrays.values()) * len(prepared.folds) < _MOST_BYTES_OF_FOLDS:
            prepared = replace(prepared, folds=[partial(_fold, make, cache(make)) for make in prepared.folds])
        graph = model.graph
        self._data = Data(key, (graph.targets, graph.ground_truth), prepared, _held_out(graph, prepared))
        return self._data

    def _prepare(self, model: BoundModel, key: str) -> Prepared:
        """A fault that lies in the data, and not in the graph, is not looked for again."""
        if key in self._unreadable:
            raise self._unreadable[key]
        job = self.job
        try:
            return model.prepare(job.data, job.inputs)
        except GraphdlError as error:
            try:
                prepare(model.header, (), job.model_folder, source=job.data, inputs=job.inputs)
            except GraphdlError as again:
                if again.message == error.message:
                    self._unreadable[key] = error
            raise

    def _require_fair(self, point: Point, graph: ModelGraph, data: Data) -> None:
        options = Trial(0, point).options
        if not (graph.loss and graph.is_trainable):
            raise GraphdlError(f"a sweep trains the model, but it has no {'parameters' if graph.loss else 'loss'}")
        if not (data.prepared.validation or data.prepared.folds):
            raise GraphdlError("a sweep ranks trials on held-out rows, but the model reads no data")
        if self.job.held_out not in (None, data.held_out):
            error = unfair_split(options)
            if any(spec.window for spec in graph.header.inputs.values()):
                error.notes.append("or keep the window at its longest, and use a part of it: past[:, -lags:]")
            raise error
        if self.job.yardstick not in (None, Terms(graph.loss).yardstick):
            message = f"{options} changes how the loss weighs the data, so trials cannot be ranked by their losses"
            notes = ["rank by a score that it leaves alone, such as: metric rmse = rmse(p, y)"]
            raise UnfairError(message, graph.loss.origin.span, notes)


def unfair_split(cause: str) -> UnfairError:
    message = f"{cause} changes the validation or test rows, but trials must be compared on the same ones"
    return UnfairError(message, notes=["give it one value, and make a sweep for each"])


def _fold(make: Fold, kept: Fold, align: Callable[[Encoding], Encoding] | None) -> Prepared:
    return make(align) if align else kept(None)


def _data_key(header: Header, init: str | None) -> str:
    """A saved model to start from gives the columns and labels their order."""
    inputs = [replace(spec, span=None) for spec in header.inputs.values()]
    return repr((inputs, {key: setting.value for key, setting in header.data.items()}, init))


def _held_out(graph: ModelGraph, prepared: Prepared) -> str:
    """A checksum of which rows are scored, and of their targets. Folds follow from those of the training set."""
    settings = read_data_settings(graph.header)
    sets = {"validation": prepared.train if prepared.folds else prepared.validation, "test": prepared.test}
    arrays: dict[str, Array] = {}
    folds = {"folds": repr((settings.folds, settings.split, settings.seed))} if prepared.folds else {}
    for part, data in sets.items():
        if data:
            arrays[part] = rows = np.arange(data.rows) if data.index is None else data.index
            targets = (name for name in graph.targets | graph.ground_truth if graph.header.inputs[name].has_rows)
            arrays |= {f"{part} {name}": data.arrays[name][rows] for name in targets}
    return storage.checksum(arrays, folds)
