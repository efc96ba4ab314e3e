import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from graphdl.inference.evaluator import Evaluator
from graphdl.tuning.trial_runner import TrialRunner

NETWORK = """
const lr = 0.01
const hidden = 4
const epochs = 3
input x: [N, F] from ["a", "b", "c"]
input side: [N] of C
output probs = x |> zscore |> dense(hidden) |> relu |> dropout(0.1) |> dense(C) |> softmax
loss = cross_entropy(probs, side)
metric accuracy = accuracy(probs, side)
data { train = "t.csv", validation = 0.25, test = 0.1 }
train { optimizer = adam(lr=lr), epochs = epochs }
"""
RIDGE = """
const λ = 1
input x: [N, F] from ["a", "b", "c"]
input y: [N]
param w: [F] = 0
output p = x @ w
loss = sse(p, y) + λ * l2(w)
data { train = "t.csv", split = "last", validation = 0.25 }
train { optimizer = exact() }
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The working folder holds net.dlm, ridge.dlm and their data, whose x and y are given."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x = random.normal(size=(120, 3))
    y = x @ [1, -2, 0.5] + random.normal(size=120)
    rows = (f"{a},{b},{c},{value},{'up' if value > 0 else 'down'}\n" for (a, b, c), value in zip(x, y, strict=True))
    Path("t.csv").write_text("a,b,c,y,side\n" + "".join(rows))
    Path("net.dlm").write_text(NETWORK, "utf-8")
    Path("ridge.dlm").write_text(RIDGE, "utf-8")
    return x, y


@pytest.fixture
def graphdl(run_main):
    def run(line):
        return run_main(shlex.split(line))

    return run


@pytest.fixture
def sweep(graphdl, monkeypatch):
    """A sweep in this process, with one job, and an empty plot to save time."""
    monkeypatch.setattr("graphdl.tuning.plot.plot_svg", lambda *_: b"")
    return lambda line: graphdl(f"sweep --jobs 1 {line}")


@pytest.fixture
def edit():
    def replace(name, old, new):
        text = Path(name).read_text("utf-8")
        assert old in text
        Path(name).write_text(text.replace(old, new), "utf-8")

    return replace


@pytest.fixture
def trained(monkeypatch):
    """The numbers of the trials that this process runs."""
    numbers, run = [], TrialRunner.run
    monkeypatch.setattr(
        TrialRunner, "run", lambda self, trial, to: numbers.append(trial.number) or run(self, trial, to)
    )
    return numbers


@pytest.fixture
def scored(monkeypatch):
    """The number of rows of each set that this process computes anything on. The test set has 12."""
    sizes, compute = [], Evaluator.compute
    monkeypatch.setattr(Evaluator, "compute", lambda self, what, on: sizes.append(on.rows) or compute(self, what, on))
    return sizes


@pytest.fixture
def start():
    """A sweep as a process of its own, at the head of a process group."""
    started = []

    def run(line, **options):
        command = [sys.executable, "-m", "graphdl", "sweep", *shlex.split(line)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(subprocess.Popen(command, **streams | options))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    return wait
