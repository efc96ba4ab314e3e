import json
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from graphdl.backends import get_backend
from graphdl.lang.syntax.files import Files
from graphdl.tuning.trial import Trial
from graphdl.tuning.trial_runner import SweepConfig
from graphdl.tuning.workers import WorkerPool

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


@pytest.fixture
def pool():
    config = SweepConfig(Files.at(Path("net.dlm")), Path("net.dlm"), {}, None, {})
    with closing(WorkerPool(2, config, get_backend(threads=1), Path("s"))) as pool:
        yield pool


def test_a_trial_whose_process_dies_twice_fails_alone(pool, wait_for):
    doomed, killed = pool.submit(Trial(1, {"epochs": "90000000"})), None
    wait_for(lambda: pool.workers)
    (thread,) = pool.workers
    other = pool.submit(Trial(2, {"epochs": "1"}))
    for _ in range(2):
        wait_for(lambda killed=killed: pool.workers[thread] is not killed)
        assert not doomed.done()
        (killed := pool.workers[thread]).kill()
    assert doomed.result(60).reason.startswith("its process was killed by signal 9")
    assert other.result(60).scores


def test_a_worker_that_misses_its_signal_ends_with_its_trial(pool, wait_for, monkeypatch):
    monkeypatch.setattr("graphdl.tuning.workers._GRACE_SECONDS", 600)
    running = pool.submit(Trial(1, {"epochs": "1"}))
    wait_for(lambda: pool.workers)
    (worker,) = pool.workers.values()
    monkeypatch.setattr(worker, "terminate", lambda: None)
    pool.close()
    assert running.result().scores and worker.returncode is not None


def test_a_worker_that_is_stopped_writes_its_checkpoint(pool, wait_for):
    checkpoint = Path("s/trial-1/checkpoint.safetensors")
    pool.submit(Trial(1, {"epochs": "90000000"}))
    wait_for(checkpoint.exists)
    checkpoint.unlink()
    pool.close()
    assert checkpoint.exists()
