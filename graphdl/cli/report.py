"""`graphdl report`."""

import csv
from argparse import Namespace
from collections.abc import Mapping
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

from graphdl import data as datasets
from graphdl import storage
from graphdl._util.memory import reports_out_of_memory
from graphdl._util.notices import note
from graphdl._util.wording import as_literal
from graphdl.backends import get_backend
from graphdl.cli.saved import data_source, require_saved
from graphdl.cli.terminal import native_warnings_dropped, say
from graphdl.data import Dataset
from graphdl.errors import GraphdlError
from graphdl.graph import Array
from graphdl.graph.model import Call
from graphdl.outputs.paths import HISTORY_FILE
from graphdl.outputs.protected import ProtectedFiles, replacing
from graphdl.outputs.record import RunRecord, data_checksum, read_record
from graphdl.runs.folder import MODEL_FILE
from graphdl.training import BoundModel, read_settings
from graphdl.views.report.evidence import Evidence
from graphdl.views.report.page import report_page

_HOW = "so the plots of predictions and the layers' gradients are left out: graphdl report --data FILE adds them"


@reports_out_of_memory
def write_report(options: Namespace) -> None:
    saved: Path = options.run
    require_saved(saved)
    folder = saved if saved.is_dir() else saved.parent
    is_run = saved.is_dir() or saved.name == MODEL_FILE
    model = BoundModel.load(saved, {}, get_backend(options.backend))
    file = options.file or (folder / "report.html" if is_run else saved.with_suffix(".html"))
    ProtectedFiles.of(saved, model.file, [options.data, *(path for _, path in options.input)]).check([file])
    evaluator = model.evaluator
    record = read_record(folder) if is_run else None
    params = {name: evaluator.state.arrays()[name] for name in evaluator.graph.params}
    if record and record.params_checksum != storage.checksum(params):
        record = None

    evidence = Evidence(folder.resolve().name if is_run else saved.stem, evaluator, model.encoding)
    evidence.settings = _settings(model, record)
    if is_run:
        evidence.history = _history(folder / HISTORY_FILE)
    if record:
        evidence.scores, evidence.rows = record.scores, record.rows
        evidence.sets = _same_data(model, folder, record, options)
    else:
        evidence.notices.append("no run.json describes this model, so the scores of its run are not known")
    if not evidence.sets and (options.data or options.input):
        _add_given_data(evidence, model, options)
    elif not evidence.sets and evaluator.graph.inputs:
        lack = "the run's data has moved or changed" if record else "a saved model holds no data"
        evidence.notices.append(f"{lack}, {_HOW}")

    with native_warnings_dropped():
        page = report_page(evidence)
    with replacing(file) as stream:
        stream.write(page.encode(errors="replace"))
    note(evidence.notices)
    say(f"wrote {file}")


def _same_data(model: BoundModel, folder: Path, record: RunRecord, options: Namespace) -> dict[str, Dataset]:
    """The sets of the run, or none if they cannot be had exactly. The options may say where its files are now."""
    folder = folder.resolve()
    source = options.data.resolve() if options.data else record.data and folder / record.data
    inputs = {name: folder / file for name, file in record.inputs.items()}
    inputs |= {name: Path(file).resolve() for name, file in options.input}
    header = model.header if record.model_folder is None else model.file.header
    # Paths that came from --set start where the run did.
    start = folder / record.working_folder
    with suppress(GraphdlError, OSError), chdir(start if start.is_dir() else folder):
        graph, home = model.graph, folder / (record.model_folder or "")
        sets = datasets.prepare(
            header,
            graph.targets,
            home,
            source=source,
            inputs=inputs,
            encoding=model.encoding,
            answers=graph.ground_truth,
        ).sets
        if data_checksum(sets) == record.data_checksum:
            return sets
    return {}


def _add_given_data(evidence: Evidence, model: BoundModel, options: Namespace) -> None:
    """Nobody knows which of these rows were trained on, so they are one set."""
    graph = evidence.graph
    source = data_source(options, graph, may_supply=False)
    given, notices = datasets.encode(
        source, model.header, model.encoding, graph.inputs, keep_rows=False, answers=graph.ground_truth
    )
    evidence.sets, evidence.rows = {"given": given}, {**evidence.rows, "given": given.rows}
    evidence.notices += notices
    if graph.loss or graph.metrics:
        evidence.scores = {**evidence.scores, "given": evidence.evaluator.score(given)}


def _history(file: Path) -> dict[str, Array]:
    if not file.is_file():
        return {}
    try:
        lines = csv.reader(file.read_text("utf-8-sig").splitlines())
        return {name: np.array(values, float) for name, *values in zip(*lines, strict=True)}
    except (OSError, ValueError, csv.Error):
        note([f"{file} is damaged, so the curves are left out"])
        return {}


def _settings(model: BoundModel, record: RunRecord | None) -> dict[str, str]:
    """The settings as they were in the end: with the overrides, and the choices that were left to graphdl."""
    header = model.file.header
    shown: dict[str, object] = {"train.seed": read_settings(header.train).seed}
    if record and record.optimizer:
        shown["train.optimizer"] = Call(record.optimizer)
    for block, settings in {"train": header.train, "data": header.data}.items():
        shown |= {f"{block}.{key}": setting.value for key, setting in settings.items() if not _is_data(setting.value)}
    shown |= {name: value for name, value in model.file.overrides.items() if not _is_data(value)}
    return {name: as_literal(value, _in_full) for name, value in sorted(shown.items())}


def _is_data(value: object) -> bool:
    return isinstance(value, Mapping | np.ndarray)


def _in_full(value: object) -> str:
    if not isinstance(value, Call):
        return str(value)
    keywords = (f"{key}={as_literal(each, _in_full)}" for key, each in value.kwargs.items())
    return f"{value.name}({', '.join([*(as_literal(each, _in_full) for each in value.args), *keywords])})"
