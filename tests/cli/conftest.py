import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def graphdl(run_main):
    """Run a command line in this process. `model=` is first written to m.dlm."""

    def run(line, model=None):
        if model is not None:
            Path("m.dlm").write_text(model, "utf-8")
        return run_main(line.split())

    return run


@pytest.fixture
def start():
    """Start a command line as a process of its own, on m.dlm with the given text."""
    started = []

    def run(line, model, python=(), **options):
        Path("m.dlm").write_text(model, "utf-8")
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, *python, "-m", "graphdl", *line.split()], **streams | options))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()
