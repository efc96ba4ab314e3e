"""The record of which trials have begun and finished, from which a sweep resumes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphdl.errors import GraphdlError
from graphdl.training.fingerprint import Fact, changes

Entry = dict[str, Any]


class DataVersionError(GraphdlError):
    """A shared sweep was begun under another version of the rules for reading data."""

    def __init__(self, version: int) -> None:
        super().__init__(f"the study reads its data by version {version} of the rules, and this sweep by another")
        self.version = version


class TrialStore:
    """The state of a sweep's tasks: its trials and its winner's final run. Each has a name and a JSON entry."""

    # Whether other processes take tasks too
    is_shared = False

    def __init__(self) -> None:
        # The entries with which tasks were begun, finished or not, and those with which they ended.
        self.begun: dict[str, Entry] = {}
        self.finished: dict[str, Entry] = {}
        # In this process or any other
        self.running: set[str] = set()

    def refresh(self) -> None:
        """Read what other processes have done."""

    def claim(self, task: str, entry: Entry) -> bool:
        """Try to begin a task, and return whether it is ours."""
        self.begun[task] = entry
        self.running.add(task)
        return True

    def finish(self, task: str, entry: Entry) -> None:
        """Record the result of a task that we claimed."""
        self.finished[task] = entry
        self.running.discard(task)

    def close(self) -> None:
        """Give up the tasks that are not finished."""


class FileTrialStore(TrialStore):
    """A trial store in the sweep's own folder, with a line of JSON for each event."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        # A line that a kill cut short has no newline.
        whole, end, _ = (path.read_bytes() if path.exists() else b"").rpartition(b"\n")
        try:
            for line in whole.splitlines():
                event, task, entry = json.loads(line)
                {"begun": self.begun, "finished": self.finished}[event][task] = entry
        except (KeyError, TypeError, ValueError):
            raise GraphdlError(f"{path} is damaged", notes=["start a new sweep"]) from None
        if path.exists():
            os.truncate(path, len(whole + end))

    def claim(self, task: str, entry: Entry) -> bool:
        self._append("begun", task, entry)
        return super().claim(task, entry)

    def finish(self, task: str, entry: Entry) -> None:
        self._append("finished", task, entry)
        super().finish(task, entry)

    def _append(self, *event: object) -> None:
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(event) + "\n")


def values_of(fingerprint: Mapping[str, Fact]) -> dict[str, str]:
    """A fingerprint as it is saved."""
    return {key: fact.value for key, fact in fingerprint.items()}


def require_same(before: Mapping[str, str], now: Mapping[str, Fact], refusal: str, advice: str) -> None:
    """Raise an error that lists the differences between a saved fingerprint and the present one, if any."""
    # The other facts are those of the first point, so in another space they differ for no reason of their own.
    if "space" in now and before.get("space") != now["space"].value:
        before, now = {"space": ""}, {"space": now["space"]}
    # A run may lose its patience when it is given more epochs, but trials must all be trained alike.
    if found := changes(before, {key: fact._replace(may_follow=None) for key, fact in now.items()}):
        span = next(filter(None, found.values()), None)
        raise GraphdlError(f"{refusal}: {'; '.join(found)}", span, [f"only --trials may change: {advice}"])
