import json
import multiprocessing
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from graphdl.backends import get_backend
from graphdl.lang.syntax.files import Files
from graphdl.sweep.trial import Trial
from graphdl.sweep.trial_runner import Job
from graphdl.sweep.workers import Processes

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
FOREVER = "net.dlm --set epochs=1,90000000,90000001 --jobs 2 --out s"


def finished():
    lines = Path("s/trials.jsonl").read_text().split("\n")[:-1] if Path("s/trials.jsonl").exists() else []
    return [entry["number"] for event, _, entry in map(json.loads, lines) if event == "finished"]


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_workers_end_with_their_parent(start, wait_for, stop):
    process = start(FOREVER)
    wait_for(Path("s/trial-3/checkpoint.safetensors").exists)
    (os.killpg if stop == "SIGINT" else os.kill)(process.pid, signal.Signals[stop])
    # The workers hold these pipes too, so this returns only once they are gone.
    out, err = process.communicate(timeout=60)
    assert (out, finished()) == ("", [1]) and "Traceback" not in err
    if stop != "SIGKILL":
        assert process.returncode == 130 and "run the same command with --resume" in err


def test_after_a_kill_only_the_unfinished_trials_run(start, wait_for, sweep, trained):
    line = "net.dlm --set lr=0.001,0.002,0.003,0.004 --set epochs=1,300 --json"
    process = start(f"{line} --jobs 2 --out s")
    wait_for(lambda: len(finished()) >= 2)
    process.kill()
    process.communicate(timeout=60)
    before = finished()
    resumed = sweep(f"{line} --out s --resume").json
    assert trained and sorted(before + trained) == list(range(1, 9))
    whole = sweep(line).json
    assert (resumed["trials"], resumed["best"]["test"]) == (whole["trials"], whole["best"]["test"])
    assert not list(Path("s").glob("trial-*"))


def test_a_trial_whose_process_dies_twice_fails():
    job = Job(Files.at(Path("net.dlm")).sources, Path(), {}, None, {})
    others = set(multiprocessing.active_children())
    with closing(Processes(2, job, get_backend(threads=1), Path("s"))) as workers:
        workers.start(Trial(1, {"epochs": "90000000"}))
        ended = []
        for _ in range(2):
            assert not ended
            (worker,) = set(multiprocessing.active_children()) - others
            worker.kill()
            ended = workers.collect(60)
    assert ended[0].reason.startswith("its process was killed by signal 9")


def test_a_worker_that_misses_its_signal_ends_with_its_trial(monkeypatch):
    monkeypatch.setattr("graphdl.sweep.workers._GRACE_SECONDS", 60)
    job = Job(Files.at(Path("net.dlm")).sources, Path(), {}, None, {})
    others = set(multiprocessing.active_children())
    with closing(Processes(2, job, get_backend(threads=1), Path("s"))) as workers:
        workers.start(Trial(1, {"epochs": "1"}))
        (worker,) = set(multiprocessing.active_children()) - others
        monkeypatch.setattr(type(worker), "terminate", lambda _: None)
    assert worker.exitcode == 0
