"""`graphdl sweep`."""

import json
import math
import os
import platform
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from graphdl._util.extras import requires_extra
from graphdl._util.notices import note
from graphdl.backends import Backend, get_backend
from graphdl.cli import sweep_results
from graphdl.cli.progress import TerminalMonitor
from graphdl.cli.sweep_folder import (
    BEST_FOLDER,
    LEDGER_FILE,
    PLOT_FILE,
    TABLE_FILE,
    discard,
    keep_as_best,
    resumed_data_version,
    sweep_folder,
)
from graphdl.cli.terminal import notify, say
from graphdl.cluster import launched_ranks
from graphdl.data.settings import VERSION
from graphdl.errors import GraphdlError
from graphdl.lang import parse_value
from graphdl.lang.syntax.files import Files
from graphdl.model import Model
from graphdl.outputs import tables
from graphdl.outputs.protected import ProtectedFiles, replacing
from graphdl.runs.folder import MODEL_FILE
from graphdl.runs.runner import RunRequest, run_prepared
from graphdl.storage import is_saved_model
from graphdl.sweep.plan import Plan, make_plan
from graphdl.sweep.schedule import POLL_SECONDS, Schedule
from graphdl.sweep.space import Space
from graphdl.sweep.trial import Ranking, Trial
from graphdl.sweep.trial_runner import Job
from graphdl.sweep.trial_store import Entry, FileLedger, Ledger, OtherRulesError
from graphdl.training import BoundModel
from graphdl.training.checkpoints import latest
from graphdl.training.fingerprint import Fact

_SECONDS_BETWEEN_LINES = 2.0
# The sweep that has the winner's checkpoint gets so long to step forward, before another trains it again.
_DEFERRING_SECONDS = 5.0


def sweep(options: Namespace) -> None:
    _check_launch(options)
    resumed = resumed_data_version(options.model.stem, options.out) if options.resume else None
    try:
        _sweep(options, resumed or VERSION)
    except OtherRulesError as error:
        _sweep(options, error.version)


def _sweep(options: Namespace, data_version: int) -> None:
    backend = get_backend(options.backend, options.threads)
    plan = _plan(options, backend, data_version)
    note(plan.notices)
    facts = plan.facts | {"the use of --storage": Fact("on" if options.storage else "off")}
    with sweep_folder(options.model.stem, options.out, options.resume, facts) as (folder, identity):
        _check_files(options.model, plan, [folder / name for name in (LEDGER_FILE, TABLE_FILE, PLOT_FILE)])
        try:
            with closing(_ledger(options, plan, folder, identity)) as ledger:
                if plan.mistake and not ledger.begun:
                    raise plan.mistake
                ranked = Schedule(plan, ledger, folder, options.jobs, backend).run(_reporter(plan))
                _publish(plan, ranked, folder, is_printed=not options.json)
                winner = _winner(options.model, plan, ranked[0], ledger, folder, identity, backend)
        except (KeyboardInterrupt, SystemExit):
            note([f"stopped: to go on with the sweep in {folder}, run the same command with --resume"])
            raise KeyboardInterrupt from None
    is_here = winner["sweep"] == identity
    saved = (folder / BEST_FOLDER).as_posix() if is_here else f"{winner['folder']} on {winner['host']}"
    if options.json:
        where = {"run": saved} if is_here else {"run": winner["folder"], "host": winner["host"]}
        say(sweep_results.to_json(plan, ranked, folder, winner["json"] | where))
    else:
        say(f"\nthe best is trial {ranked[0].number}: {ranked[0].options}\n\n{winner['text']}\n")
        say(f"the best model is saved in {saved}\nthe table and its plot are {folder / TABLE_FILE} and {PLOT_FILE}")


def _check_launch(options: Namespace) -> None:
    ranks = launched_ranks()
    if ranks > 1 and not options.storage:
        notes = ["start it once, as it runs its own processes", "or let the ranks share the trials: --storage FILE"]
        raise GraphdlError(f"each of the {ranks} ranks would run the whole sweep", notes=notes)
    if ranks > 1 and (options.out or options.resume):
        notes = ["leave them out: the storage knows which trials are over, and each rank takes a new folder"]
        raise GraphdlError(f"--out and --resume would give all {ranks} ranks the same folder", notes=notes)
    if options.storage == "":
        raise GraphdlError("--storage is empty, but it needs a journal file or a database's URL")
    if options.study and not options.storage:
        raise GraphdlError("--study names a study in a storage, so it needs --storage")
    if is_saved_model(options.model):
        notes = ["to start each trial from a saved model, give its .dlm file and --set train.init=SAVED"]
        raise GraphdlError(f"a sweep takes a .dlm file, not {options.model}", notes=notes)


def _plan(options: Namespace, backend: Backend, data_version: int) -> Plan:
    space = Space.of(options.set)
    count = space.trial_count(options.trials)
    fixed = {name: parse_value(text) for name, text in space.fixed.items()}
    inputs = {name: Path(file) for name, file in options.input}
    job = Job(
        Files.at(options.model).sources, options.model.parent, fixed, options.data, inputs, data_version=data_version
    )
    name = options.maximize or options.minimize
    return make_plan(job, space, count, Ranking(name, bool(options.maximize)) if name else None, backend)


def _check_files(model: Path, plan: Plan, destinations: list[Path]) -> None:
    job = plan.bench.job
    for point in plan.space.probes() if any(map(os.path.lexists, destinations)) else ():
        try:
            file = job.file_at(point)
        except GraphdlError:
            continue  # its trial reports that
        ProtectedFiles.of(model, file, [job.data, *job.inputs.values()]).check(destinations)


def _ledger(options: Namespace, plan: Plan, folder: Path, identity: str) -> Ledger:
    if not options.storage:
        return FileLedger(folder / LEDGER_FILE)
    with requires_extra("optuna"):
        from graphdl.sweep.optuna_store import SharedLedger
    return SharedLedger(options.storage, options.study or "graphdl", identity, plan.facts, plan.ranking, plan.mistake)


def _reporter(plan: Plan) -> Callable[[int, int, Trial], None]:
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def report(over: int, count: int, trial: Trial) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due, name = time.monotonic() + _SECONDS_BETWEEN_LINES, plan.ranking.name
            outcome = "failed" if trial.failure else f"{name} {trial.scores.get(name, math.nan):.4g}"
            notify(f"{over}/{count} trials  {trial.options}  {outcome}")

    return report


def _publish(plan: Plan, ranked: list[Trial], folder: Path, is_printed: bool) -> None:
    """The table comes before the winner's last run, which may be long, or fail."""
    from graphdl.sweep.plot import plot_svg

    best = ranked[0]
    if best.failure:
        discard(best.folder(folder))
        if all(trial.failure == best.failure for trial in ranked):
            raise GraphdlError(best.failure, notes=["every trial failed in this way"])
    if is_printed:
        say(sweep_results.to_text(plan, ranked))
    with replacing(folder / TABLE_FILE) as stream:
        tables.write_csv(stream, sweep_results.columns(plan, ranked))
    if best.failure:
        raise GraphdlError(f"every trial failed. With {best.options}: {best.failure}")
    if math.isnan(best.scores.get(plan.ranking.name, math.nan)):
        notes = ["--maximize or --minimize names another score to rank by"]
        raise GraphdlError(f"{plan.ranking.name} is NaN in every trial, so there is no best one", notes=notes)
    with replacing(folder / PLOT_FILE) as stream:
        stream.write(plot_svg(plan, ranked))


def _winner(
    model: Path, plan: Plan, best: Trial, ledger: Ledger, folder: Path, identity: str, backend: Backend
) -> Entry:
    """The result of the best trial's last run. Whoever shares the sweep, and however often, that is done once."""
    task, run = f"winner {best.number}", best.folder(folder)
    is_elsewhere = ledger.is_shared and not best.deviations and not run.exists()
    turn = time.monotonic() + _DEFERRING_SECONDS * is_elsewhere
    while task not in ledger.finished:
        if task not in ledger.busy and time.monotonic() >= turn and ledger.claim(task, {}):
            where = {"sweep": identity, "host": platform.node(), "folder": str(folder.resolve() / BEST_FOLDER)}
            ledger.finish(task, _last_run(model, plan, best, run, backend) | where)
        else:
            time.sleep(POLL_SECONDS)
            ledger.refresh()
    if ledger.finished[task]["sweep"] == identity and (run / MODEL_FILE).exists():
        keep_as_best(run)
    discard(run)
    return ledger.finished[task]


def _last_run(path: Path, plan: Plan, best: Trial, run: Path, backend: Backend) -> Entry:
    """An ordinary run, which finds its training done if the trial left a checkpoint here. It scores the test set."""
    job = plan.bench.job
    _, data = plan.bench.set_up(best.point)
    model = Model(BoundModel.of(job.file_at(best.point), backend, is_new=False))
    prepared = model.prepare(replace(data.prepared, notices=[]))
    if not latest(run):
        discard(run)
    request = RunRequest(path, job.data, job.inputs, out=run, resume=run.exists(), monitor=TerminalMonitor())
    result = run_prepared(model, prepared, request)
    return {"json": json.loads(result.to_json()), "text": str(replace(result, folder=None))}
