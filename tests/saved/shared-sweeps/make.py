"""Made the Optuna studies beside it, and recorded in expected.json what graphdl then gave for them.

It works only with commit dc4f1e2: `PYTHONPATH=CHECKOUT python make.py`, in an empty folder. The files stand for what
users have saved, so never make them again to get a test to pass.
"""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

MODEL = """const lr = 0.01
input x: [N]
input y: [N]
param a = 0
param b = 0
output p = a * x + b
loss = mse(p, y)
data { train = "line.csv", validation = 0.25, test = 0.25 }
train { optimizer = sgd(lr=lr), epochs = 4, batch = 4 }
"""
# By name: the options, and the storage of the sweep in a given state.
SWEEPS = {
    "grid": ("--set lr=0.01,0.03,0.1", "{}.journal"),
    "search": ("--set lr=0.01..0.1:log --trials 3", "sqlite:///{}.db"),
}

# The command line, on a host and in a folder with neutral names. It is stopped as its second trial begins.
COMMAND = """
import os, pathlib, platform, sys
from graphdl.cli import main, sweep
from graphdl.sweep.bench import Bench
state, run, finish = sys.argv.pop(1), Bench.run, sweep._winner
def stop(self, trial, folder):
    if trial.number == 2 and state == "killed":
        os._exit(130)
    if trial.number == 2 and state == "interrupted":
        raise KeyboardInterrupt
    return run(self, trial, folder)
def winner(*arguments):
    pathlib.Path.resolve = lambda self, strict=False: "/project" / self
    return finish(*arguments)
Bench.run, sweep._winner, platform.node = stop, winner, lambda: "host"
main()
"""


def main():
    random = np.random.default_rng(0)
    rows = (f"{x:.2f},{2 * x + 1 + random.normal(0, 0.1):.2f}\n" for x in random.normal(size=24))
    Path("line.csv").write_text("x,y\n" + "".join(rows))
    Path("line.dlm").write_text(MODEL)
    expected = {}
    for name, (options, storage) in SWEEPS.items():
        for state in ("finished", "interrupted", "killed"):
            command = f"sweep line.dlm {options} --jobs 1 --storage {storage.format(name)} --study {state} --json"
            words = [sys.executable, "-c", COMMAND, state, *command.split(), "--out", f"{name}-{state}"]
            ended = subprocess.run(words, stdout=subprocess.PIPE)
            assert ended.returncode == (0 if state == "finished" else 130)
            entry = expected.setdefault(name, {"commands": {}})
            entry["commands"][state] = command
            if state == "finished":
                entry["result"] = json.loads(ended.stdout)
    # As text, the database is a tenth of the size.
    with closing(sqlite3.connect("search.db")) as database:
        Path("search.sql").write_text("\n".join(database.iterdump()) + "\n")
    Path("search.db").unlink()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
