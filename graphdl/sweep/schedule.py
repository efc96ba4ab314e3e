"""Handing out the trials until all are over, and keeping the checkpoint of only the best."""

import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from graphdl._util.cores import machine_cores, usable_cores
from graphdl._util.extras import requires_extra
from graphdl.backends import Backend, get_backend
from graphdl.sweep.plan import Plan
from graphdl.sweep.space import Point
from graphdl.sweep.trial import Trial
from graphdl.sweep.trial_store import Ledger
from graphdl.sweep.workers import OwnProcess, Processes, Workers

if TYPE_CHECKING:
    from graphdl.sweep.search import Search

# How often a sweep looks for what others have done
POLL_SECONDS = 0.25


def _task(number: int) -> str:
    return f"trial {number}"


class Schedule:
    def __init__(self, plan: Plan, ledger: Ledger, folder: Path, jobs: int | None, backend: Backend) -> None:
        """The jobs share the back end's threads."""
        self._plan, self._ledger, self._folder = plan, ledger, folder
        self._finished: dict[int, Trial] = {}
        self._count = plan.count
        # The numbers of the unfinished trials, in order
        self._open = dict.fromkeys(range(1, plan.count + 1))
        self._best: Trial | None = None
        self._take_in()
        cores = backend.threads or machine_cores()
        self._jobs = min(jobs or cores, self._count)
        share = max(1, cores // max(1, min(self._jobs, len(self._open))))
        self._backend = get_backend(backend.name, threads=min(share, backend.threads or usable_cores()))
        self._search = None if plan.space.is_grid or not self._open else self._new_search()

    def run(self, report: Callable[[int, int, Trial], None]) -> list[Trial]:
        """All the trials, best first. `report` gets the number that are over, the number in all, and the latest."""
        with closing(self._new_workers()) as workers:
            while self._open:
                while workers.has_room and (trial := self._claim_next()):
                    workers.start(trial)
                for trial in workers.collect(POLL_SECONDS):
                    self._ledger.finish(_task(trial.number), asdict(trial))
                    self._add(trial)
                    report(len(self._finished), self._count, trial)
                if self._ledger.is_shared:
                    self._ledger.refresh()
                    self._take_in()
        return sorted(self._finished.values(), key=self._plan.ranking.key)

    def _new_workers(self) -> Workers:
        if min(self._jobs, len(self._open)) <= 1:
            return OwnProcess(self._plan.bench, self._folder)
        return Processes(self._jobs, self._plan.bench.job, self._backend, self._folder)

    def _new_search(self) -> "Search":
        with requires_extra("optuna"):
            from graphdl.sweep.search import Search
        return Search(self._plan.space, self._plan.ranking)

    def _take_in(self) -> None:
        """What the ledger holds. A search that was given more trials, earlier or elsewhere, keeps them."""
        while _task(self._count + 1) in self._ledger.begun:
            self._count += 1
            self._open[self._count] = None
        for number in [number for number in self._open if _task(number) in self._ledger.finished]:
            self._add(Trial(**self._ledger.finished[_task(number)]))

    def _add(self, trial: Trial) -> None:
        self._finished[trial.number] = trial
        self._open.pop(trial.number, None)
        self._best, *losers = sorted(filter(None, [self._best, trial]), key=self._plan.ranking.key)
        for loser in losers:
            shutil.rmtree(loser.folder(self._folder), ignore_errors=True)

    def _claim_next(self) -> Trial | None:
        ledger = self._ledger
        for number in self._open:
            task = _task(number)
            if task in ledger.busy or task in ledger.finished:
                continue
            point = ledger.begun[task]["point"] if task in ledger.begun else self._new_point(number)
            if point is None:
                break
            if ledger.claim(task, {"point": point}):
                return Trial(number, point)
        return None

    def _new_point(self, number: int) -> Point | None:
        """None if it must wait. Alone, a search learns from a set of trials that does not depend on their timing."""
        if self._search is None:
            return self._plan.space.point(number - 1)
        known = sorted(self._finished)
        if not self._ledger.is_shared:
            known = list(range(1, number - 2 * (self._jobs - 1) if self._search.learns_for(number) else 0))
            if not all(map(self._finished.__contains__, known)):
                return None
        tried = {tuple(entry["point"].values()) for entry in self._ledger.begun.values() if "point" in entry}
        return self._search.suggest(number, map(self._finished.__getitem__, known), tried)
