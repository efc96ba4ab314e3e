import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphdl as api
from graphdl.graph import OPS

pytestmark = pytest.mark.filterwarnings("ignore::graphdl.GraphdlWarning")


def test_it_gives_what_the_command_prints(graphdl, capsys):
    seen = []
    space = {"hidden": np.array([0, 4]), "lr": "0.01,0.1"}
    result = api.sweep("net.dlm", space, consts={"epochs": 2}, jobs=1, out="s", progress=seen.append)
    assert capsys.readouterr() == ("", "")
    assert sorted(seen, key=result.trials.index) == result.trials and len(seen) == 4
    assert result.best.settings["hidden"] == 4 and result.trials[-1].failure
    assert api.load(result.best_folder).params["dense_1.w"].shape == (3, 4)
    assert Path("s/trials.svg").exists()
    assert ",".join(result.trials.columns()) == Path("s/trials.csv").read_text().splitlines()[0].replace('"', "")

    line = "sweep net.dlm --set hidden=0,4 --set lr=0.01,0.1 --set epochs=2 --out s --resume"
    assert graphdl(line).out == f"{result}\nthe table and its plot are {Path('s/trials.csv')} and trials.svg\n"
    assert graphdl(f"{line} --json").json == json.loads(result.to_json())


def test_workers_take_arrays_from_any_thread(table):
    x, y = (each[:80] for each in table)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(api.sweep, "ridge.dlm", {"λ": [0.5, 300]}, {"x": x, "y": y}, jobs=2).result()
    for trial in result.trials:
        weights = np.linalg.solve(x[:60].T @ x[:60] + trial.settings["λ"] * np.eye(3), x[:60].T @ y[:60])
        assert trial.scores["loss"] == pytest.approx(np.sum((x[60:] @ weights - y[60:]) ** 2))


@pytest.mark.parametrize("script", ["script.py", "-"])
def test_a_script_needs_no_main_guard(script):
    text = "import graphdl\nprint('once')\nprint(len(graphdl.sweep('ridge.dlm', {'λ': [1, 2]}, jobs=2).trials))"
    Path("script.py").write_text(text, "utf-8")
    # What Python prints as it starts must not be taken for a worker's result.
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('hello', flush=True)")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(["site", *sys.path])}
    ended = subprocess.run([sys.executable, script], input=text.encode(), env=environment, capture_output=True)
    assert (ended.stdout.split(), ended.stderr) == ([b"hello", b"once", b"2"], b"")


def test_a_registered_op_keeps_the_trials_in_this_process(edit, trained):
    edit("net.dlm", "relu", "halved")
    api.register_op("halved", lambda x: x / 2, lambda gradient, x: gradient / 2)
    try:
        with pytest.warns(api.GraphdlWarning, match="one at a time, since only this process has registered halved"):
            result = api.sweep("net.dlm", {"lr": [0.01, 0.1]}, jobs=2)
    finally:
        del OPS["registered halved"]
    assert trained == [1, 2] and all(trial.scores for trial in result.trials)


def test_an_interrupted_call_resumes(trained):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.sweep("ridge.dlm", {"λ": range(1, 4)}, jobs=1, progress=interrupt)
    assert len(api.sweep("ridge.dlm", {"λ": range(1, 4)}, jobs=1, resume=True).trials) == 3
    assert trained == [1, 2, 3]


def test_a_search_leaves_the_log_level_of_optuna(caplog):
    optuna = pytest.importorskip("optuna")
    with caplog.at_level("DEBUG", "optuna"):
        result = api.sweep("ridge.dlm", {"λ": "0.1..10:log"}, trials=2, jobs=1, storage=Path("j.log"))
        assert optuna.logging.get_verbosity() == optuna.logging.DEBUG and len(result.trials) == 2


@pytest.mark.parametrize(
    ("space", "keywords", "message"),
    [
        (["lr"], {}, "space must be a dict"),
        ({"lr": []}, {}, "the list of values of lr is empty"),
        ({"lr": 0.1}, {}, "nothing to sweep"),
        ({"lr": [0.1, float("nan")]}, {}, "cannot set lr to nan"),
        ({"lr": {1, 2}}, {}, "not set"),
        ({"lr": [1, 2]}, {"consts": {"lr": 3}}, "lr is set twice"),
        ({"lr": [1, 2]}, {"jobs": -1}, "jobs must be a whole number of at least 1, not -1"),
        ({"lr": "1..2"}, {"trials": 0}, "trials must be a whole number"),
        ({"lr": [1, 2]}, {"maximize": "accuracy", "minimize": "loss"}, "not both"),
        ({"lr": [1, 2]}, {"out": 3}, "expected a path"),
    ],
)
def test_a_bad_argument_is_an_error(space, keywords, message):
    with pytest.raises(api.GraphdlError, match=message):
        api.sweep("net.dlm", space, **keywords)
    assert not Path("runs").exists()
