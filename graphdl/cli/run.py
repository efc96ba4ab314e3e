"""`graphdl run`."""

from pathlib import Path

from graphdl._util.wording import counted
from graphdl.backends import Backend
from graphdl.cli.progress import show_curve, shown_progress
from graphdl.cli.request import Request
from graphdl.cli.results import Result
from graphdl.cli.terminal import note
from graphdl.data import Dataset, Prepared
from graphdl.errors import GraphdlError
from graphdl.graph import size_names
from graphdl.graph.model import ModelGraph
from graphdl.model import Model
from graphdl.runs.folder import HISTORY_FILE, claimed_folder, resumed_folder, save_model
from graphdl.runs.outputs import check_destination, require_values, write_outputs
from graphdl.runs.protected import ProtectedFiles
from graphdl.runs.record import RECORD_FILE, write_record
from graphdl.training import BoundModel
from graphdl.training.checkpoints import data_version_in, latest
from graphdl.training.fitting import untrained_notices


def run_model(
    request: Request,
    asked: list[str],
    file: Path | None,
    out: Path | None,
    backend: Backend,
    resume: bool = False,
) -> Result:
    """Train and save the model if it can be trained, then score it and give its outputs."""
    model = Model(BoundModel.load(request.path, request.overrides, backend))
    if not resume:
        model.bound.check()
    if resume and (folder := resumed_folder(request.path.stem, out)):
        model.bound.data_version = data_version_in(folder) or model.bound.data_version
    try:
        prepared = model.prepare(request.data, inputs=request.inputs)
    except GraphdlError as error:
        if request.is_saved_without_data:
            error.notes = ["a saved model does not open the files that it names: give --data FILE or --input NAME=FILE"]
        raise
    return run_prepared(request, model, prepared, asked, file, out, backend, resume)


def run_prepared(
    request: Request,
    model: Model,
    prepared: Prepared,
    asked: list[str],
    file: Path | None,
    out: Path | None,
    backend: Backend,
    resume: bool,
) -> Result:
    graph = model.declarations
    names = _output_names(graph, asked, is_brief=model.trainable and not file)
    shapes = {name: graph.values[name].shape for name in names}
    if file or out:
        protected = ProtectedFiles.of(request.path, model.bound.file, request.given_files)
        protected.check([out / HISTORY_FILE, out / RECORD_FILE] if out and model.trainable else [])
        if file:
            check_destination(file, shapes, protected, prepared.files)
    if not (names or graph.loss or graph.metrics):
        raise request.nothing_to_give(graph)
    note(prepared.notices)
    note(
        [f"running on {backend.ranks} ranks; rank 0 has {counted(backend.threads or 1, 'thread')}"]
        * (backend.ranks > 1)
    )

    sets = prepared.sets
    result = Result(backend.name, {name: dataset.rows for name, dataset in sets.items() if dataset.rows})
    if model.trainable:
        _train(model, prepared, request.path.stem, out, resume, result)
    else:
        model.fit(prepared)
        if out or graph.params:
            note(untrained_notices(graph, "trained or saved"))
    try:
        if graph.loss or graph.metrics:
            result.scores = {name: model.evaluate(dataset) for name, dataset in sets.items()}
        if result.folder:
            write_record(result.folder, request, prepared, result)
        outputs = model.predict(_every_row(prepared, graph), names) if names else {}
        if file:
            labels = {name: model.labels[size] for name, size in graph.class_axes.items()}
            write_outputs(file, outputs, shapes, labels, prepared.files)
            result.outputs_file = file
        else:
            result.outputs = outputs
    except GraphdlError as error:
        error.notes += [f"the trained model is saved in {result.folder}"] if result.folder else []
        raise
    if backend.profile:
        result.timings = backend.profile.busiest()
        note(["there is no profile, as no native code ran"] * (result.timings is None))
    return result


def _output_names(graph: ModelGraph, asked: list[str], is_brief: bool) -> list[str]:
    """Unless they are asked for, a brief report leaves out the outputs that grow with the data."""
    require_values(graph, asked)
    return asked or [name for name, node in graph.outputs.items() if not (is_brief and "N" in size_names(node.shape))]


def _train(model: Model, prepared: Prepared, name: str, out: Path | None, resume: bool, result: Result) -> None:
    with claimed_folder(name, out, resume) as folder:
        if resume and not latest(folder):
            note([f"{folder} has no checkpoint, so training starts from the beginning"])
        try:
            with shown_progress() as report:
                history = model.fit(prepared, progress=report, checkpoint=folder, resume=resume)
            save_model(model, folder)
        except (KeyboardInterrupt, SystemExit):
            if latest(folder):
                note([f"stopped: to go on from the checkpoint in {folder}, run the same command with --resume"])
            raise KeyboardInterrupt from None
        try:
            history.to_csv(folder / HISTORY_FILE)
        except GraphdlError as error:
            error.notes.append(f"the trained model is saved in {folder}")
            raise
    show_curve(history)
    note(history.notices)
    result.folder, result.epochs, result.params = folder, history.epochs, dict(model.params)
    result.optimizer, result.converged = history.optimizer, history.converged
    result.folds = history.folds


def _every_row(prepared: Prepared, graph: ModelGraph) -> Dataset:
    """The rows of `data.train` in their own order, with those that were held out or dropped."""
    train = prepared.train
    counts = [len(train.arrays[name]) for name, declared in graph.header.inputs.items() if declared.has_rows]
    return Dataset(train.arrays, counts[0] if counts else 0, blank=prepared.blank)
