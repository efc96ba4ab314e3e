"""What commit dc4f1e2 saved must open, predict and resume in every later version.

The expected values are that commit's own. These tests use only the public API and the command line, so that no change
to the code has a reason to change them.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphdl

FILES = Path(__file__).parent / "dc4f1e2"
EXPECTED = json.loads((FILES / "expected.json").read_text())
SWEEPS = [name for name in EXPECTED if name.endswith("-sweep")]
RUNS = [name for name in EXPECTED if name not in SWEEPS]
# The solver was killed before it saved anything, so its text counts as new.
INTERRUPTED = [name for name in EXPECTED if name != "swapped-solver"]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "project"))


@pytest.fixture
def command(run_main):
    def run(line):
        outcome = run_main(line.split())
        assert outcome.status == 0, outcome.err
        return outcome

    return run


def run_folder(name, state="finished"):
    return f"{state}/{name}" + "/best" * (name in SWEEPS)


def assert_close(found, expected, tolerance=1e-5):
    """Whatever `expected` holds. `found` may have more keys."""
    if isinstance(expected, dict):
        for key in expected:
            assert_close(found[key], expected[key], tolerance)
    elif np.asarray(expected).dtype.kind in "fO":
        found, expected = np.array(found, float), np.array(expected, float)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        assert np.asarray(found).tolist() == expected


def assert_predicts_as_it_did(model, name):
    expected = EXPECTED[name]
    assert_close(model.predict(expected["data"]), {key: x for key, x in expected["predict"].items() if key != "file"})


def assert_ends_as_it_did(found, name):
    expected = EXPECTED[name]["result"]
    if name in SWEEPS:
        for trial, before in zip(found["trials"], expected["trials"], strict=True):
            assert_close(trial, before, 1e-3)
        found, expected = found["best"], expected["best"]
    assert_close(found, {key: expected[key] for key in ("params", "train", "test", "rows") if key in expected}, 1e-3)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_commands_predict_and_score_as_they_did(command, name):
    for verb in ("predict", "eval"):
        found = command(f"{verb} {run_folder(name)} {EXPECTED[name]['data']} --json").json
        assert_close(found, EXPECTED[name][verb])


@pytest.mark.parametrize("name", RUNS)
def test_a_model_is_saved_pickled_and_trained_again(name):
    model, data = graphdl.load(f"finished/{name}/model.safetensors", backend="numpy"), EXPECTED[name]["data"]
    assert_close(model.evaluate(data), EXPECTED[name]["eval"])
    model.save("again.safetensors")
    model = pickle.loads(pickle.dumps(graphdl.load("again.safetensors", backend="numpy")))
    assert_predicts_as_it_did(model, name)

    data = "plants.csv" if data == "new.csv" else data
    assert model.fit(data, optimizer="sgd(lr=1e-9)", epochs=2).epochs == 2
    model.save("further.safetensors")
    assert_close(graphdl.load("further.safetensors", backend="numpy").evaluate(data), model.evaluate(data))


@pytest.mark.parametrize("name", ["table", "swapped"])
def test_a_pickle_predicts_as_it_did(name):
    assert_predicts_as_it_did(pickle.loads(Path(f"{name}.pickle").read_bytes()), name)


@pytest.mark.parametrize("name", ["table", "swapped", "swapped-solver"])
def test_the_commands_check_and_train_a_saved_model(command, name):
    assert "dense_1" in command(f"check finished/{name}").out
    assert command(f"run finished/{name} --data plants.csv --out further --backend numpy --json").json["epochs"]


def test_a_model_starts_from_a_saved_one_whose_text_is_now_refused():
    text = Path("swapped.dlm").read_text().replace("r2(weight, p)", "r2(p, weight)")
    model = graphdl.loads(text, consts={"train.init": "finished/swapped"})
    model.fit(epochs=0)
    assert_predicts_as_it_did(model, "swapped")


@pytest.mark.parametrize("name", [*RUNS, SWEEPS[0]])
def test_a_report_finds_the_scores_and_the_data_of_its_run(command, name):
    assert "note:" not in command(f"report {run_folder(name)} -o report.html --backend numpy").err
    assert "<svg" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("name", RUNS)
def test_an_export_predicts_as_the_model_did(command, name):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    command(f"export finished/{name} -o model.onnx")
    session, expected = runtime.InferenceSession("model.onnx"), EXPECTED[name]
    names = [each.name for each in session.get_inputs()]
    arrays = graphdl.load(f"finished/{name}", backend="numpy").predict(expected["data"], names)
    types = {each.name: each.type[len("tensor(") : -1].replace("float", "float32") for each in session.get_inputs()}
    output = session.get_outputs()[0].name
    (found,) = session.run([output], {key: arrays[key].astype(types[key]) for key in names})
    assert_close(found, expected["predict"][output])


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_command_resumes_and_ends_as_it_did(command, name):
    outcome = command(f"{EXPECTED[name]['command']} --out interrupted/{name} --resume --json")
    assert ("from the beginning" in outcome.err) == (name == "curve")
    assert_ends_as_it_did(outcome.json, name)
    found = command(f"predict {run_folder(name, 'interrupted')} {EXPECTED[name]['data']} --json").json
    assert_close(found, EXPECTED[name]["predict"], 1e-3)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_finished_command_resumes_with_nothing_left_to_do(command, name):
    assert_ends_as_it_did(command(f"{EXPECTED[name]['command']} --out finished/{name} --resume --json").json, name)


@pytest.mark.parametrize("name", ["arrays", "swapped"])
def test_a_finished_run_takes_more_epochs(command, name):
    before = Path(f"finished/{name}/history.csv").read_text()
    assert command(f"run {name}.dlm --out finished/{name} --resume --set train.epochs=10 --json").json["epochs"] == 10
    assert Path(f"finished/{name}/history.csv").read_text().startswith(before)


@pytest.mark.parametrize("name", ["codes", "swapped", "softmax-of-one", "zero-targets"])
def test_an_interrupted_run_resumes_from_python(name):
    model = graphdl.load(f"{name}.dlm")
    model.fit(model.prepare(), checkpoint=f"interrupted/{name}", resume=True)
    assert_close(model.params, EXPECTED[name]["result"]["params"], 1e-3)
    assert_close(pickle.loads(pickle.dumps(model)).evaluate(EXPECTED[name]["data"]), EXPECTED[name]["eval"], 1e-3)
