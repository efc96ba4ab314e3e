"""The cache of compiled code on disk."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphdl
from graphdl.backends.native.runtime.jit import compiler_digest

SCRIPT = """
import sys, numpy as np
from graphdl.backends.native.executable import NativeExecutable
from graphdl.ops import variable
from graphdl.transforms import build_program
print(NativeExecutable(build_program({"y": variable("x", ()) * 3}), 0).run({"x": np.array(2.0)})["y"])
print("compiled" if "graphdl.backends.native.compiler" in sys.modules else "cached")
"""


def run(script=SCRIPT, folder=None):
    """What a new process prints. It imports the graphdl that is in `folder`, if there is one."""
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def package(tmp_path):
    """A copy of graphdl that a test may edit."""
    return shutil.copytree(Path(graphdl.__file__).parent, tmp_path / "graphdl")


def test_the_cache_is_used_and_survives_damage(cache, monkeypatch):
    assert [run(), run()] == ["6.0\ncompiled\n", "6.0\ncached\n"]
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run() == "6.0\ncompiled\n"
    monkeypatch.setenv("GRAPHDL_CACHE", str(entry / "not a folder"))
    assert run() == "6.0\ncompiled\n"


def test_a_changed_compiler_does_not_use_the_old_code(package):
    assert run(folder=package.parent) == "6.0\ncompiled\n"
    source = package / "backends/native/codegen/vector.py"
    source.write_text(source.read_text("utf-8").replace('"fmul"', '"fadd"'), "utf-8")
    assert run(folder=package.parent) == "5.0\ncompiled\n"


def test_the_digest_covers_every_module_that_the_compiler_imports(package):
    sources = set(package.glob("backends/native/**/*.py"))
    for source in list(sources):
        for statement in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(statement, ast.ImportFrom) and statement.module.startswith("graphdl."):
                sources.update((package / statement.module.split(".")[1]).glob("*.py"))
    # These hold the protocol and utilities, which generate no code.
    sources = {source for source in sources if source.parent.name not in ("backends", "_util")}
    assert {"codegen", "graph", "ops", "transforms"} <= {source.parent.name for source in sources}
    digests = {compiler_digest.__wrapped__(package)}
    for source in sources:
        source.write_bytes(source.read_bytes() + b"\n")
        digests.add(compiler_digest.__wrapped__(package))
    assert len(digests) == len(sources) + 1


def test_only_a_run_that_compiles_imports_networkx():
    script = """
import sys, numpy as np, graphdl
model = graphdl.loads("input x: [N, 3]; input y: [N]; output p = dense(x, 1); loss = mse(p, y)")
data = {"x": np.ones((9, 3)), "y": np.ones(9)}
model.fit(data, epochs=2, batch=4, optimizer="adam()"), model.evaluate(data), model.predict({"x": data["x"]})
print("networkx" in sys.modules)
"""
    assert [run(script), run(script)] == ["True\n", "False\n"]
