from pathlib import Path

import numpy as np
import pytest

import graphdl as api
from graphdl.tuning.scoring import LossTerms
from graphdl.tuning.trial import Ranking, Trial


@pytest.mark.parametrize("penalty", ["λ * l2(w)", "sum(λ * w * w)", "λ * dot(w, w)", "λ * sum(w ** 2)"])
def test_ridge_is_ranked_without_its_penalty(sweep, table, edit, penalty):
    edit("ridge.dlm", "λ * l2(w)", penalty)
    x, y = table

    def error(strength):
        weights = np.linalg.solve(x[:90].T @ x[:90] + strength * np.eye(3), x[:90].T @ y[:90])
        return np.sum((x[90:] @ weights - y[90:]) ** 2)

    edit("ridge.dlm", "exact()", "lbfgs()")
    trials = sweep("ridge.dlm --set λ=0.01,3,10,300 --backend numpy --json").json["trials"]
    assert [trial["settings"]["λ"] for trial in trials] == sorted([0.01, 3, 10, 300], key=error)
    for trial in trials:
        assert trial["validation"]["loss"] == pytest.approx(error(trial["settings"]["λ"]), rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "count"),
    [
        ("(sse(p, y) + l1(w)) / N + 0.1 * l2(w)", 2),
        ("mean((p - y) ** 2 + l2(w))", 1),
        ("mse(p + s ** 2, y)", 0),
        ("mse(p, y) / s ** 2 + log(s ** 2)", 0),
        ("mse(p, y) * exp(-2 * s) + s", 0),
        ("mse(p, y) + l2(p)", 0),
    ],
)
def test_what_counts_as_a_penalty(loss, count):
    model = api.loads(f"input x: [N, 2]; input y: [N]; param w: [2]; param s = 1; p = x @ w; loss = {loss}")
    assert len(LossTerms(model.declarations.loss).penalties) == count


@pytest.mark.parametrize("loss", ["λ * sse(p, y) + l2(w)", "huber(p, y, delta=λ)", "mean((p - y) ** 2 + λ * abs(p))"])
def test_losses_on_different_scales_need_a_metric(sweep, edit, loss):
    edit("ridge.dlm", "sse(p, y) + λ * l2(w)", loss)
    edit("ridge.dlm", "exact()", "adam(), epochs = 1")
    refused = sweep("ridge.dlm --set λ=1,2 --backend numpy")
    assert refused.status == 1 and "λ=2 changes how the loss weighs the data" in refused.err
    edit("ridge.dlm", "data {", "metric size = l2(w)\nmetric fit = r2(p, y)\ndata {")
    assert sweep("ridge.dlm --set λ=1,2 --backend numpy --json").json["maximize"] == "fit"


def test_ties_go_to_the_loss_and_nan_comes_last():
    nan = float("nan")
    scores = [{}, {"m": nan, "loss": 0}, {"m": 1, "loss": nan}, {"m": 1, "loss": 2}, {"m": 2, "loss": 9}]
    trials = [Trial(at, {}, each, failure=None if each else "no") for at, each in enumerate(scores)]
    assert [trial.number for trial in sorted(trials, key=Ranking("m", True).key)] == [4, 3, 2, 1, 0]
    assert [trial.number for trial in sorted(trials, key=Ranking("m", False).key)] == [3, 2, 4, 1, 0]


def test_another_score_can_be_asked_for(sweep):
    trials = sweep("net.dlm --set lr=1e-5,0.01,0.1 --maximize loss --json").json["trials"]
    losses = [trial["validation"]["loss"] for trial in trials]
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize(
    ("old", "new", "option"),
    [
        ("", "", "data.seed=1,2"),
        ("", "", "data.test=0.1..0.3"),
        ("", "", "'data.validation=folds(2),folds(3)'"),
        ("test = 0.1", "test = 0.1, seed = hidden", "hidden=4,8"),
        ("validation = 0.25", "validation = hidden / 16", "hidden=0,8"),
        # No probe has this value.
        ("test = 0.1", "test = 0.1, seed = 1 if hidden == 22 else 0", "hidden=4,22,6"),
        ("", "", "data.train=t.csv,short.csv"),
    ],
)
def test_trials_share_their_held_out_rows(sweep, edit, monkeypatch, old, new, option):
    monkeypatch.setattr("graphdl.tuning.space._MOST_PROBED_VALUES", 2)
    Path("short.csv").write_text("".join(Path("t.csv").read_text().splitlines(True)[:100]))
    edit("net.dlm", old, new)
    outcome = sweep(f"net.dlm --set {option}")
    assert outcome.status == 1 and "changes the validation or test rows" in outcome.err


def test_a_fifth_of_the_training_rows_is_held_out_if_none_are(sweep, edit):
    edit("net.dlm", "validation = 0.25, test = 0.1", "test = 0.5")
    outcome = sweep("net.dlm --set lr=0.01,0.1 --json")
    assert outcome.json["best"]["rows"] == {"train": 48, "validation": 12, "test": 60}
    assert "a fifth of its training rows is held out" in outcome.err


@pytest.mark.parametrize("validation", ["0.25", "folds(3)"])
def test_only_the_winner_scores_the_test_set_and_only_once(sweep, scored, validation):
    line = f"net.dlm --set lr=0.001,0.01,0.1 --set 'data.validation={validation}'"
    first = sweep(line)
    assert sweep(f"{line} --resume").out == first.out
    assert scored.count(12) == 1 and "\ntest " in first.out
