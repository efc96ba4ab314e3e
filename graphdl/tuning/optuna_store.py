"""A trial store in an Optuna study, which several sweeps fill together.

Each attempt at a task is a trial of the study. Of the live attempts at one task, the first is the one that counts.
Optuna's own heartbeat works only inside `Study.optimize`, and not with a journal file, so ours is a user attribute.
"""

import json
import math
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
from graphdl.training.fingerprint import Fact, data_version
from graphdl.tuning.plan import SweepPlan
from graphdl.tuning.sampler import without_optuna_logs
from graphdl.tuning.trial_store import DataVersionError, Entry, TrialStore, require_same, values_of

_HEARTBEAT_SECONDS = 5.0
# An attempt whose count of heartbeats stands still for so long is dead. No two machines' clocks are compared.
_TIMEOUT_SECONDS = 60.0
# The same for an attempt that has yet to name its task, which takes milliseconds
_NAMING_SECONDS = 5.0
# Sweeps that start together wait through these pauses for the first to make the tables and describe the study.
_RETRY_PAUSES = (0.1, 0.2, 0.5, 1.0, 2.0)
_JOURNAL_START = b'{"op_code"'


class OptunaTrialStore(TrialStore):
    """Joins the study `name` in a journal file or a database. It makes the study, unless the plan has an error.

    `sweep_id` is that of this sweep's folder, which no other running process has.
    """

    is_shared = True

    def __init__(self, storage: str, name: str, sweep_id: str, plan: SweepPlan) -> None:
        super().__init__()
        self._location, self._sweep_id, self._ranking = storage, sweep_id, plan.ranking
        self._own: dict[str, optuna.Trial] = {}
        # When each attempt was first seen with each count of heartbeats
        self._first_seen: dict[tuple[int, int], float] = {}
        # By task, the number of its first live attempt. The key is None for attempts that have yet to name theirs.
        self._first_alive: dict[str | None, int] = {}
        self._lock, self._closed = threading.RLock(), threading.Event()
        with self._using_storage(), without_optuna_logs():
            opened = _open(storage)
            if plan.check_error and name not in optuna.get_all_study_names(opened):
                raise plan.check_error
            self._study = self._join(opened, name, plan.fingerprint)
        self.refresh()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def refresh(self) -> None:
        with self._using_storage():
            self._first_alive = {}
            for attempt in self._study.get_trials(deepcopy=False):
                attrs = attempt.user_attrs
                if "outcome" in attrs:
                    self.finished.setdefault(attrs["task"], json.loads(attrs["outcome"]))
                elif self._is_alive(attempt):
                    self._first_alive.setdefault(attrs.get("task"), attempt.number)
                if "task" in attrs:
                    self.begun.setdefault(attrs["task"], json.loads(attrs["entry"]))
            self.running = set(filter(None, self._first_alive))

    def claim(self, task: str, entry: Entry) -> bool:
        with self._using_storage():
            attempt = self._own[task] = self._study.ask()
            # The task comes last, so that whoever sees it also sees the rest.
            for key, value in {"worker": self._sweep_id, "entry": json.dumps(entry), "task": task}.items():
                attempt.set_user_attr(key, value)
            self.refresh()
            # An earlier attempt may be about to name the same task.
            while self._first_alive.get(None, math.inf) < attempt.number:
                time.sleep(0.01)
                self.refresh()
            if task not in self.finished and self._first_alive.get(task) == attempt.number:
                return super().claim(task, entry)
            self._study.tell(self._own.pop(task), state=TrialState.FAIL)
            return False

    def finish(self, task: str, entry: Entry) -> None:
        score = entry.get("scores", {}).get(self._ranking.name, math.nan)
        with self._using_storage():
            attempt = self._own.pop(task)
            attempt.set_user_attr("outcome", json.dumps(entry))
            if math.isnan(score):
                self._study.tell(attempt, state=TrialState.FAIL)
            else:
                self._study.tell(attempt, score)
        super().finish(task, entry)

    def close(self) -> None:
        self._closed.set()
        with suppress(GraphdlError), self._using_storage():
            while self._own:
                self._study.tell(self._own.popitem()[1], state=TrialState.FAIL)

    def _join(self, storage: BaseStorage, name: str, fingerprint: Mapping[str, Fact]) -> optuna.Study:
        direction = StudyDirection.MAXIMIZE if self._ranking.is_maximized else StudyDirection.MINIMIZE
        try:
            study = optuna.create_study(storage=storage, study_name=name, direction=direction)
        except optuna.exceptions.DuplicatedStudyError:
            study = optuna.load_study(storage=storage, study_name=name)
        else:
            study.set_user_attr("graphdl", values_of(fingerprint))
        for pause in _RETRY_PAUSES:
            if known := study.user_attrs.get("graphdl"):
                if data_version(known) != data_version(values_of(fingerprint)):
                    raise DataVersionError(data_version(known))
                advice = "undo the rest, or give --study a new name"
                require_same(known, fingerprint, f"cannot join the study {quoted(name)}", advice)
                return study
            time.sleep(pause)
        raise GraphdlError(f"the study {quoted(name)} is not a graphdl sweep", notes=["give --study a new name"])

    def _is_alive(self, attempt: FrozenTrial) -> bool:
        attrs = attempt.user_attrs
        if attempt.state.is_finished():
            return False
        if attrs.get("worker") == self._sweep_id:
            return any(own.number == attempt.number for own in self._own.values())
        since = self._first_seen.setdefault((attempt.number, attrs.get("beat", 0)), time.monotonic())
        return time.monotonic() - since < (_TIMEOUT_SECONDS if "task" in attrs else _NAMING_SECONDS)

    def _send_heartbeats(self) -> None:
        count = 0
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            count += 1
            # If the storage stays out of reach, the sweep itself reports that.
            with suppress(GraphdlError), self._using_storage():
                for attempt in self._own.values():
                    attempt.set_user_attr("beat", count)

    @contextmanager
    def _using_storage(self) -> Iterator[None]:
        """Hold the lock, and turn any error of a database's driver into a GraphdlError without the password."""
        try:
            with self._lock:
                yield
        except GraphdlError:
            raise
        except Exception as error:
            # Optuna's own message for a missing driver or a lost connection only guesses at the cause.
            cause = error.__cause__ or error
            strerror = cause.strerror if isinstance(cause, OSError) else None
            text = f"{self._location}: {strerror}" if strerror else str(cause)
            reason = _without_secrets(text, self._location).partition("\n")[0]
            raise GraphdlError(f"cannot use the storage: {reason}") from None


def _open(location: str) -> BaseStorage:
    if "://" in location:
        for pause in _RETRY_PAUSES[:3]:
            with suppress(Exception):
                return RDBStorage(location)
            time.sleep(pause)
        return RDBStorage(location)
    if Path(location).exists():
        with Path(location).open("rb") as file:
            if not _JOURNAL_START.startswith(file.read(len(_JOURNAL_START))):
                notes = ["name a new file, or give a database as a URL, such as sqlite:///study.db"]
                raise GraphdlError("the file that --storage names is not an Optuna journal", notes=notes)
    # The usual lock is a symbolic link, which Windows lets few users make.
    return JournalStorage(JournalFileBackend(location, JournalFileOpenLock(location)))


def _without_secrets(text: str, url: str) -> str:
    """`text` with the password of `url` masked, whether that stands before the host or among the options."""
    found = [*re.findall(r"://[^:]*:(.*)@", url), *re.findall(r"(?i)(?:password|passwd|pwd)=([^&]*)", url)]
    # With an unescaped @, a driver quotes the password's parts.
    secrets = {part for secret in found for form in (secret, unquote(secret)) for part in (form, *form.split("@"))}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
