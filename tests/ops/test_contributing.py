"""The contributor's page, followed on a copy of the package."""

import ast
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/contributing.md").read_text("utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python beside a copy of graphdl in which one file has the page's ops."""
    folder = tmp_path_factory.mktemp("contributing")
    for name in ("graphdl", "grammar"):
        shutil.copytree(ROOT / name, folder / name)
    with (folder / re.search(r"to the end of `(.*?)`", PAGE)[1]).open("a", encoding="utf-8") as source:
        source.write("\n\n" + block("python"))
    (folder / "model.dlm").write_text(block("dlm"), "utf-8")
    return lambda *words: subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_new_ops_run_and_have_gradients(python, backend):
    done = python("-m", "graphdl", "run", "model.dlm", "--json", "--backend", backend)
    assert done.returncode == 0, done.stderr
    outputs, stated = json.loads(done.stdout)["outputs"], dict(re.findall(r"output (\w+) .*# gives (.*)", PAGE))
    assert list(outputs) == list(stated)
    for name, numbers in stated.items():
        np.testing.assert_allclose(outputs[name], ast.literal_eval(numbers), atol=1e-6)


def test_new_ops_export(python):
    pytest.importorskip("onnxruntime")
    export = """
import graphdl.interop, numpy, onnxruntime
model = graphdl.loads("input x: [N]; output soft = softsign(x); output smooth = mish(x)")
session = onnxruntime.InferenceSession(graphdl.interop.to_onnx(model).SerializeToString())
print([each.tolist() for each in session.run(None, {"x": numpy.array([0.0, 1, -3])})])"""
    done = python("-c", export)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), [[0, 0.5, -0.75], [0, 0.865098, -0.145647]], atol=1e-6)


def test_the_layout_lists_every_package_in_import_order():
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    listed = re.findall(r"(?m)^\| `(\w+)(?:/|\.py)` \|", PAGE)
    assert listed == [name for name in reversed(contract["layers"]) if name in listed]
    assert {path.parent.name for path in ROOT.glob("graphdl/*/__init__.py")} <= set(listed)
