"""The record of a sweep's tasks, from which it goes on. This one is a file in the sweep's own folder."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphdl.errors import GraphdlError
from graphdl.training.fingerprint import Fact, changes

Entry = dict[str, Any]


class OtherRulesError(GraphdlError):
    """A shared sweep was begun under another version of the rules for reading data."""

    def __init__(self, version: int) -> None:
        super().__init__(f"the study reads its data by version {version} of the rules, and this sweep by another")
        self.version = version


class Ledger:
    """A task is a trial, or the last run of a winner. Each has a name, and an entry that JSON can hold."""

    # Whether other processes take tasks too
    is_shared = False

    def __init__(self) -> None:
        # The entries with which tasks were begun, finished or not, and those with which they ended.
        self.begun: dict[str, Entry] = {}
        self.finished: dict[str, Entry] = {}
        # The tasks that are under way, here or elsewhere
        self.busy: set[str] = set()

    def refresh(self) -> None:
        """Learn what others have done."""

    def claim(self, task: str, entry: Entry) -> bool:
        """Whether the task is ours to do."""
        self.begun[task] = entry
        self.busy.add(task)
        return True

    def finish(self, task: str, entry: Entry) -> None:
        self.finished[task] = entry
        self.busy.discard(task)

    def close(self) -> None:
        """Give up the tasks that are not finished."""


class FileLedger(Ledger):
    """A line of JSON for each event."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        # A line that a kill cut short has no end.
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


def values_of(facts: Mapping[str, Fact]) -> dict[str, str]:
    return {key: fact.value for key, fact in facts.items()}


def require_same(before: Mapping[str, str], now: Mapping[str, Fact], refusal: str, way_out: str) -> None:
    # The other facts are those of the first point, so in another space they differ for no reason of their own.
    if "space" in now and before.get("space") != now["space"].value:
        before, now = {"space": ""}, {"space": now["space"]}
    # A run may lose its patience when it is given more epochs, but trials must all be trained alike.
    if found := changes(before, {key: fact._replace(may_follow=None) for key, fact in now.items()}):
        span = next(filter(None, found.values()), None)
        raise GraphdlError(f"{refusal}: {'; '.join(found)}", span, [f"only --trials may change: {way_out}"])
