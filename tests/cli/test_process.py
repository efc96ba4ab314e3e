"""What only a real process shows: streams, signals and imports."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from graphdl.cli import progress
from graphdl.training import Progress

ENDLESS = "param w = 0\nloss = sin(w + 1)\ntrain { optimizer = sgd(lr=0.1), epochs = 10_000_000 }"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes, signals or terminals")


def test_a_terminal_that_cannot_encode_a_name(start):
    process = start("run m.dlm --backend numpy", "output ŷ = 1", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert [stream.strip() for stream in process.communicate()] == [b"\\u0177 = 1", b""]


@posix_only
def test_a_closed_pipe_is_silent(start):
    process = start("run m.dlm --backend numpy", "output y = 1")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 1)


@posix_only
def test_training_outlives_the_reader_of_its_notes(start):
    process = start("run m.dlm --backend numpy --set train.epochs=3", ENDLESS)
    process.stderr.close()
    assert (b"saved in" in process.stdout.read(), process.wait()) == (True, 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk(start):
    with Path("/dev/full").open("w") as full:
        process = start("run m.dlm --backend numpy", "output y = 1", stdout=full)
    assert (process.stderr.read(), process.wait()) == (b"error: No space left on device\n", 1)


@posix_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_shows_a_bar_and_a_stopped_run_says_how_to_resume(start, stop):
    screen, terminal = os.openpty()
    process = start(
        "run m.dlm",
        ENDLESS,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "80", "PYTHONUTF8": "1"},
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader:
        while b" left" not in shown:
            shown += reader.read(4096)
        process.send_signal(stop)
        assert process.wait(30) == 130
        shown += reader.read(4096)
    assert re.search(r"━.*epoch \d+/10000000  loss -?[\d.]+.* left", shown.decode())
    assert b"Traceback" not in shown
    assert b"--resume" in shown
    assert Path("runs/m-1/checkpoint.safetensors").exists()


@pytest.mark.parametrize("is_terminal", [False, True], ids=["piped", "NO_COLOR"])
def test_plain_progress_is_a_line_now_and_then(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("NO_COLOR", "1" * is_terminal)
    with progress.TerminalMonitor().training() as report:
        for second in range(26):
            monkeypatch.setattr(progress.time, "monotonic", lambda second=second: second)
            report(Progress(1 + second // 5, 5, False, second / 25, 0.5, {"validation_accuracy": 0.75}))
    assert capsys.readouterr().err.splitlines() == [
        "epoch 3/5  loss 0.5  validation_accuracy 0.75  0:00:15 left",
        "epoch 5/5  loss 0.5  validation_accuracy 0.75  0:00:05 left",
    ]


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy"}),
        ("run here/penguins.dlm", {"graphviz", "networkx", "pandas", "rich.console", "scipy"}),
    ],
)
def test_slow_libraries_are_not_imported(graphdl, start, line, unwanted):
    graphdl("examples here")
    graphdl(line)  # so that its code is in the cache
    process = start(line, "", python=["-X", "importtime"])
    imported = set(re.findall(r"\| +(\S+)$", process.communicate()[1].decode(), re.MULTILINE))
    assert (process.returncode, "graphdl.cli" in imported, imported & unwanted) == (0, True, set())
