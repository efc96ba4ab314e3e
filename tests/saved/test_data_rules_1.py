"""Models and runs of commit dc4f1e2 read their data as they did: with merged labels, rounded ids and 8-bit pixels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphdl

FILES = Path(__file__).parent / "data-rules-1"
EXPECTED = json.loads((FILES / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", EXPECTED)


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "project"))


def test_it_reads_and_predicts_as_it_did_even_once_saved_again(name):
    graphdl.load(f"{name}-run").save("again.safetensors")
    for path in f"{name}-run", "again.safetensors":
        found = graphdl.load(path).predict(EXPECTED[name]["data"], EXPECTED[name]["predict"])
        for key, expected in EXPECTED[name]["predict"].items():
            np.testing.assert_allclose(found[key], expected, rtol=1e-5, atol=1e-6)


def test_its_report_finds_its_data(run_main, name):
    outcome = run_main(["report", f"{name}-run", "--backend", "numpy"])
    assert (outcome.status, outcome.err) == (0, "")


@pytest.mark.parametrize("is_command", [True, False])
def test_its_run_goes_on_by_the_same_rules(run_main, name, is_command):
    if is_command:
        outcome = run_main(["run", f"{name}.dlm", "--out", f"{name}-run", "--resume", "--set", "train.epochs=5"])
        assert outcome.status == 0, outcome.err
    else:
        model = graphdl.load(f"{name}.dlm")
        model.fit(checkpoint=f"{name}-run", resume=True, epochs=5)
        model.save(f"{name}-run")
    found = graphdl.load(f"{name}-run").predict(EXPECTED[name]["data"])["p"]
    np.testing.assert_allclose(found, EXPECTED[name]["p after 5 epochs"], atol=1e-4)
