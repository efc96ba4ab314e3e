import sys

import numpy as np
import pytest

import graphdl
from graphdl._util import cgroups, memory
from graphdl.inference.evaluator import Evaluator


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what a process may have")
@pytest.mark.parametrize(
    ("line", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/a/b", "memory/memory.limit_in_bytes")]
)
def test_the_room_is_the_tightest_limit_less_what_is_used(tmp_path, monkeypatch, line, file):
    files = {"meminfo": "MemTotal:  9000 kB\nSwapTotal:  10 kB", "self/status": "RssAnon:\t100 kB", "self/cgroup": line}
    for name, text in (files | {file: "2048000\n", "a/b/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "self/cgroup")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    assert memory.available_memory() == (1910 * 1024, "the container's limit")
    (tmp_path / file).unlink()
    assert memory.available_memory() == (8910 * 1024, "this machine's memory")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_the_optimiser_state_counts(monkeypatch, backend):
    monkeypatch.setattr("graphdl.graph.memory.available_memory", lambda _: memory.MemoryLimit(100e6, "a test"))
    model = graphdl.loads("param w: [3000, 3000] = 0\nloss = sum((w - 1) ** 2)", backend=backend)
    with pytest.raises(graphdl.GraphdlError, match="optimiser state needs at least 108 MB") as refusal:
        model.fit(epochs=1)
    assert refusal.value.span.line == 1


def test_an_unforeseen_lack_of_memory_is_a_graphdl_error(monkeypatch):
    monkeypatch.setattr(Evaluator, "compute", lambda *_: np.empty(1 << 58))
    model = graphdl.loads("param w = 1\noutput y = w\nloss = y")
    for call in (model.predict, model.evaluate, model.gradients):
        with pytest.raises(graphdl.GraphdlError, match="out of memory"):
            call()
