"""A ledger in Optuna's storage, which several sweeps fill together.

Each attempt at a task is a trial of the study. Of the live attempts at one task, the first is the one that counts.
"""

import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import optuna
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from graphdl._util.wording import quoted
from graphdl.errors import GraphdlError
from graphdl.sweep.trial import Ranking
from graphdl.sweep.trial_store import Entry, Ledger, OtherRulesError, require_same, values_of
from graphdl.training.fingerprint import Fact, data_version

_BEAT_SECONDS = 5.0
# An attempt whose count of beats stands still for so long is dead. No two machines' clocks are compared.
_SILENT_SECONDS = 60.0
# Sweeps that start at one moment wait so long, in all, for the first to make the tables and describe the study.
_SETTLING_PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0)
_JOURNAL_START = b'{"op_code"'


class SharedLedger(Ledger):
    is_shared = True

    def __init__(
        self,
        place: str,
        study: str,
        worker: str,
        facts: Mapping[str, Fact],
        ranking: Ranking,
        mistake: GraphdlError | None = None,
    ) -> None:
        """`worker` names this sweep's folder, which no other living process has. A `mistake` forbids a new study."""
        super().__init__()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._place, self._worker, self._ranking = place, worker, ranking
        # Our own attempts by task, and when each of the others was first seen with its present beat.
        self._own: dict[str, int] = {}
        self._heard: dict[tuple[int, int], float] = {}
        self._first_alive: dict[str, int] = {}
        self._lock, self._closed = threading.RLock(), threading.Event()
        with self._reaching():
            self._storage = _open(place)
            if mistake and study not in optuna.get_all_study_names(self._storage):
                raise mistake
            self._study = self._join(study, facts)
        self.refresh()
        threading.Thread(target=self._beat, daemon=True).start()

    def refresh(self) -> None:
        with self._reaching():
            self._first_alive = {}
            for attempt in self._storage.get_all_trials(self._study, deepcopy=False):
                if not (task := attempt.user_attrs.get("task")):
                    continue
                if "outcome" in attempt.user_attrs:
                    self.finished.setdefault(task, json.loads(attempt.user_attrs["outcome"]))
                elif self._is_alive(attempt):
                    self._first_alive.setdefault(task, attempt._trial_id)
                self.begun.setdefault(task, json.loads(attempt.user_attrs["entry"]))
            self.busy = set(self._first_alive)

    def claim(self, task: str, entry: Entry) -> bool:
        attrs = {"task": task, "worker": self._worker, "entry": json.dumps(entry)}
        with self._reaching():
            attempt = optuna.trial.create_trial(state=TrialState.RUNNING, user_attrs=attrs)
            self._own[task] = self._storage.create_new_trial(self._study, attempt)
            self.refresh()
            if task not in self.finished and self._first_alive.get(task) == self._own[task]:
                return super().claim(task, entry)
            self._storage.set_trial_state_values(self._own.pop(task), TrialState.FAIL)
            return False

    def finish(self, task: str, entry: Entry) -> None:
        score = entry.get("scores", {}).get(self._ranking.name)
        values = [score] if score is not None and score == score else None
        with self._reaching():
            attempt = self._own.pop(task)
            self._storage.set_trial_user_attr(attempt, "outcome", json.dumps(entry))
            self._storage.set_trial_state_values(attempt, TrialState.COMPLETE if values else TrialState.FAIL, values)
        super().finish(task, entry)

    def close(self) -> None:
        self._closed.set()
        with suppress(GraphdlError), self._reaching():
            while self._own:
                self._storage.set_trial_state_values(self._own.popitem()[1], TrialState.FAIL)

    def _join(self, name: str, facts: Mapping[str, Fact]) -> int:
        storage = self._storage
        direction = StudyDirection.MAXIMIZE if self._ranking.is_maximized else StudyDirection.MINIMIZE
        try:
            study = storage.create_new_study([direction], name)
        except optuna.exceptions.DuplicatedStudyError:
            study = storage.get_study_id_from_name(name)
        else:
            storage.set_study_user_attr(study, "graphdl", values_of(facts))
        for pause in _SETTLING_PAUSES:
            if known := storage.get_study_user_attrs(study).get("graphdl"):
                if data_version(known) != data_version(values_of(facts)):
                    raise OtherRulesError(data_version(known))
                way_out = "undo the rest, or give --study a new name"
                require_same(known, facts, f"cannot join the study {quoted(name)}", way_out)
                return study
            time.sleep(pause)
        raise GraphdlError(f"the study {quoted(name)} is not a graphdl sweep", notes=["give --study a new name"])

    def _is_alive(self, attempt: FrozenTrial) -> bool:
        if attempt.state.is_finished():
            return False
        if attempt.user_attrs["worker"] == self._worker:
            return self._own.get(attempt.user_attrs["task"]) == attempt._trial_id
        since = self._heard.setdefault((attempt.number, attempt.user_attrs.get("beat", 0)), time.monotonic())
        return time.monotonic() - since < _SILENT_SECONDS

    def _beat(self) -> None:
        beat = 0
        while not self._closed.wait(_BEAT_SECONDS):
            beat += 1
            # If the storage stays out of reach, the sweep itself reports that.
            with suppress(GraphdlError), self._reaching():
                for attempt in self._own.values():
                    self._storage.set_trial_user_attr(attempt, "beat", beat)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Each database's driver has errors of its own, and they may quote the password."""
        try:
            with self._lock:
                yield
        except GraphdlError:
            raise
        except Exception as error:
            # Optuna's own words for a missing driver or a lost connection only guess at the cause.
            cause = error.__cause__ or error
            said = f"{self._place}: {cause.strerror}" if isinstance(cause, OSError) and cause.strerror else str(cause)
            reason = _without_secrets(said, self._place).partition("\n")[0]
            raise GraphdlError(f"cannot use the storage: {reason}") from None


def _open(place: str) -> BaseStorage:
    if "://" in place:
        for pause in _SETTLING_PAUSES[:3]:
            with suppress(Exception):
                return RDBStorage(place)
            time.sleep(pause)
        return RDBStorage(place)
    if Path(place).exists():
        with Path(place).open("rb") as file:
            if not _JOURNAL_START.startswith(file.read(len(_JOURNAL_START))):
                notes = ["name a new file, or give a database as a URL, such as sqlite:///study.db"]
                raise GraphdlError("the file that --storage names is not an Optuna journal", notes=notes)
    # The usual lock is a symbolic link, which Windows lets few users make.
    return JournalStorage(JournalFileBackend(place, JournalFileOpenLock(place)))


def _without_secrets(text: str, url: str) -> str:
    """A password may stand before the host, or among the options. With an unescaped @, a driver quotes its parts."""
    found = [*re.findall(r"://[^:]*:(.*)@", url), *re.findall(r"(?i)(?:password|passwd|pwd)=([^&]*)", url)]
    secrets = {part for secret in found for form in (secret, unquote(secret)) for part in (form, *form.split("@"))}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
