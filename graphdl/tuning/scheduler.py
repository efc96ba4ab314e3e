"""Hands out a sweep's trials until all are finished, and keeps the checkpoint of only the best."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

from graphdl._util.cores import machine_cores, usable_cores
from graphdl._util.extras import requires_extra
from graphdl.backends import get_backend
from graphdl.tuning.plan import SweepPlan
from graphdl.tuning.space import Point
from graphdl.tuning.trial import Trial
from graphdl.tuning.trial_store import TrialStore
from graphdl.tuning.workers import WorkerPool

# How often a shared sweep looks for what the others have done
POLL_SECONDS = 0.25


def _task(number: int) -> str:
    return f"trial {number}"


class TrialScheduler:
    """Runs the trials that `store` lacks, `jobs` at a time. The jobs share the back end's threads."""

    def __init__(self, plan: SweepPlan, store: TrialStore, folder: Path, jobs: int | None) -> None:
        self._plan, self._store, self._folder, backend = plan, store, folder, plan.runner.backend
        self._finished: dict[int, Trial] = {}
        self._count = plan.count
        # The numbers of the unfinished trials, in order
        self._pending = dict.fromkeys(range(1, plan.count + 1))
        self._best: Trial | None = None
        self._read_store()
        cores = backend.threads or machine_cores()
        self._jobs = min(jobs or cores, self._count)
        self._workers = max(1, min(self._jobs, len(self._pending)))
        threads = min(max(1, cores // self._workers), backend.threads or usable_cores())
        self._backend = get_backend(backend.name, threads=threads)
        self._sampler = None
        if self._pending and not plan.space.is_grid:
            with requires_extra("optuna"):
                from graphdl.tuning.sampler import Sampler
            self._sampler = Sampler(plan.space, plan.ranking)

    def run(self, report: Callable[[int, int, Trial], None]) -> list[Trial]:
        """Return all the trials, best first. `report` gets the number finished, the number in all, and the latest."""
        with ExitStack() as stack:
            submit: Callable[[Trial], Future[Trial]] = self._run_here
            if self._workers > 1:
                pool = WorkerPool(self._workers, self._plan.runner.config, self._backend, self._folder)
                submit = stack.enter_context(closing(pool)).submit
            running: set[Future[Trial]] = set()
            while self._pending:
                while len(running) < self._workers and (trial := self._claim_next()):
                    running.add(submit(trial))
                if not running:
                    time.sleep(POLL_SECONDS)
                done, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
                for trial in map(Future.result, done):
                    self._store.finish(_task(trial.number), asdict(trial))
                    self._add_finished(trial)
                    report(len(self._finished), self._count, trial)
                if self._store.is_shared:
                    self._store.refresh()
                    self._read_store()
        return sorted(self._finished.values(), key=self._plan.ranking.key)

    def _run_here(self, trial: Trial) -> Future[Trial]:
        future: Future[Trial] = Future()
        future.set_result(self._plan.runner.run(trial, self._folder))
        return future

    def _read_store(self) -> None:
        """Add the store's finished trials. A search that was given more trials, earlier or elsewhere, keeps them."""
        while _task(self._count + 1) in self._store.begun:
            self._count += 1
            self._pending[self._count] = None
        for number in [number for number in self._pending if _task(number) in self._store.finished]:
            self._add_finished(Trial(**self._store.finished[_task(number)]))

    def _add_finished(self, trial: Trial) -> None:
        self._finished[trial.number] = trial
        self._pending.pop(trial.number, None)
        self._best, *losers = sorted(filter(None, [self._best, trial]), key=self._plan.ranking.key)
        for loser in losers:
            shutil.rmtree(loser.folder(self._folder), ignore_errors=True)

    def _claim_next(self) -> Trial | None:
        store = self._store
        for number in self._pending:
            task = _task(number)
            if task in store.running or task in store.finished:
                continue
            point = store.begun[task]["point"] if task in store.begun else self._new_point(number)
            if point is None:
                break
            if store.claim(task, {"point": point}):
                return Trial(number, point)
        return None

    def _new_point(self, number: int) -> Point | None:
        """The settings of a new trial, or None if it must wait for earlier ones."""
        if self._sampler is None:
            return self._plan.space.point(number - 1)
        known = sorted(self._finished)
        if not self._store.is_shared:
            # The search learns from a fixed set of trials, so that its result does not depend on their timing.
            known = list(range(1, number - 2 * (self._jobs - 1) if number > self._sampler.RANDOM_TRIALS else 0))
            if not all(map(self._finished.__contains__, known)):
                return None
        tried = {tuple(entry["point"].values()) for entry in self._store.begun.values() if "point" in entry}
        return self._sampler.suggest(number, map(self._finished.__getitem__, known), tried)
