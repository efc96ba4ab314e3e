"""The Optuna studies that commit dc4f1e2 left must resume, and take new sweeps. The expected values are its own."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("optuna")

FILES = Path(__file__).parent / "shared-sweeps"
EXPECTED = json.loads((FILES / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", EXPECTED)


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "project"))
    with closing(sqlite3.connect("search.db")) as database:
        database.executescript(Path("search.sql").read_text())


def assert_ends_as_it_did(outcome, name):
    assert outcome.status == 0, outcome.err
    found, expected = outcome.json, EXPECTED[name]["result"]
    for trial, before in zip(found["trials"], expected["trials"], strict=True):
        assert (trial["trial"], trial["settings"]) == (before["trial"], before["settings"])
        assert trial["validation"] == pytest.approx(before["validation"], rel=1e-3)
    assert found["best"]["test"] == pytest.approx(expected["best"]["test"], rel=1e-3)


@pytest.mark.parametrize("state", ["finished", "interrupted", "killed"])
def test_a_sweep_resumes(run_main, name, state):
    folder = f"{name}-{state}"
    assert_ends_as_it_did(run_main([*EXPECTED[name]["commands"][state].split(), "--out", folder, "--resume"]), name)
    assert Path(folder, "best/model.safetensors").exists() and not Path(folder, "earlier-best-1").exists()


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_a_new_sweep_joins_the_study(run_main, name, state):
    outcome = run_main(EXPECTED[name]["commands"][state].split())
    assert_ends_as_it_did(outcome, name)
    assert outcome.json["best"].get("host") == ("host" if state == "finished" else None)
