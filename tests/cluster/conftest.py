import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def beside_a_table(tmp_path, monkeypatch):
    """2,500 rows, so that scores take several chunks."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2500, 6)) * [1, 2, 3, 4, 5, 6] + 10
    label = (x[:, 0] + rng.normal(size=len(x)) > 10).astype(int)
    np.savez("rows.npz", x=x, y=label, token=rng.integers(7, size=(len(x), 3)))


@pytest.fixture
def mpiexec():
    """Start `graphdl run m.dlm` on some ranks. A list gives, for each rank, the words to put before that."""
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or pytest.skip("needs the mpich package")
    started = []

    def start(ranks, options=""):
        command = [sys.executable, "-m", "graphdl", "run", "m.dlm", *options.split()]
        groups = [["-n", str(ranks)]] if isinstance(ranks, int) else [["-n", "1", *each] for each in ranks]
        words = [word for group in groups for word in (":", *group, *command)][1:]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen([launcher, *words], stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
