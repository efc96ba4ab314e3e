"""Models that could be computed, but are refused as mistakes, and correct ones that look like them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import graphdl
from graphdl import GraphdlError
from graphdl.lang.tooling.editor import analyse

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2))
KIND = np.arange(12) % 3
DATA = {"x": X, "y": X[:, 0] + 1, "other": X[:, 1], "flag": KIND % 2, "kind": KIND, "soft": np.eye(3)[KIND]}
INPUTS = {"x": "[N, 2]", "y": "[N]", "other": "[N]", "flag": "[N] of 2", "kind": "[N] of 3", "soft": "[N, 3]"}
HEAD = "".join(f"input {name}: {shape}\n" for name, shape in INPUTS.items())

LINE = "output p = dense(x, 1)[:, 0]; loss = mse(p, y); "
BINARY = "output p = sigmoid(dense(x, 1))[:, 0]; loss = binary_cross_entropy(p, flag); "
CLASSES = "output p = softmax(dense(x, 3)); loss = cross_entropy(p, kind); "
STUDENT = "output p = softmax(dense(x, 3)); "


def scores(text, **changed):
    model = graphdl.loads(HEAD + text, backend="numpy")
    model.fit(DATA | changed, epochs=0)
    return model.evaluate(DATA | changed)


@pytest.mark.parametrize(
    "text",
    [
        LINE + "metric m = r2(y, p)",
        LINE + "metric m = y |> r2(p)",
        LINE + "metric m = r2(y=p, p=y)",
        LINE + "metric m = r2(exp(y), exp(p))",
        LINE + "metric m = r2(zscore(y), p)",
        LINE + "metric m = r2(other, p)",
        LINE + "output m = r2(y, p)",
        LINE + "output residual = y - p; metric m = r2(y, p)",
        LINE + "block score(a, b) { return r2(a, b) }\nmetric m = score(y, p)",
        "p = dense(x, 1); loss = -r2(y, p)",
        "p = dense(x, 1); output w = dense_1.w; loss = -r2(y, p)",
        "output p = dense(dense(x, 1), 2); loss = mse(p, x); metric m = r2(x, p)",
        "param a = 1; loss = mse(a * y[:-1], y[1:]); metric m = r2(y[1:], a * y[:-1])",
        "param a = 1; t = [1, 2, 4]; loss = mse(a * [1, 2, 3], t); metric m = r2(t, a * [1, 2, 3])",
        "output p = other * fitted(sum(other * y) / sum(other ** 2)); metric m = r2(y, p)",
        *(BINARY + f"metric m = {name}(flag, p)" for name in ("precision", "recall", "auc", "accuracy", "f1")),
        *(CLASSES + f"metric m = {name}(kind, argmax(p))" for name in ("precision", "recall")),
        *(CLASSES + f"metric m = {name}(kind, p)" for name in ("precision", "accuracy", "auc", "cross_entropy")),
        "output p = sigmoid(dense(x, 3)); loss = binary_cross_entropy(p, soft); metric m = accuracy(soft, p)",
        STUDENT + "loss = cross_entropy(softmax(soft), p)",
        "output p = sigmoid(dense(x, 1)); loss = binary_cross_entropy(sigmoid(y), p)",
    ],
)
def test_the_prediction_goes_first(text):
    with pytest.raises(GraphdlError, match="takes the prediction first") as caught:
        scores(text)
    assert caught.value.span.line > len(INPUTS)


@pytest.mark.parametrize(
    ("head", "swapped", "right"),
    [
        *((LINE, f"{name}(y, p)", f"{name}(p, y)") for name in ("mse", "sse", "mae", "huber", "rmse")),
        *((CLASSES, f"{name}(kind, argmax(p))", f"{name}(p, kind)") for name in ("accuracy", "f1")),
        *((CLASSES, f"{name}(soft, p)", f"{name}(p, soft)") for name in ("accuracy", "f1")),
        *((BINARY, f"{name}(flag, p > 0.5)", f"{name}(p, flag)") for name in ("accuracy", "f1")),
        *((BINARY, f"{name}(y > 1, p)", f"{name}(p, y > 1)") for name in ("accuracy", "f1")),
    ],
)
def test_either_order_is_taken_where_it_gives_the_same(head, swapped, right):
    found = scores(f"{head}metric swapped = {swapped}; metric right = {right}")
    assert found["swapped"] == pytest.approx(found["right"])


@pytest.mark.parametrize(
    "text",
    [
        "metric m = r2(other, y); metric n = r2(y, other)",
        LINE + "metric m = r2(other, y); metric n = r2(y, other); metric o = r2(other, zscore(y))",
        LINE + "metric m = r2(p, dense(x, 1))",
        LINE + "metric m = r2(x[:, 0], p)",
        "param level = 0; output p = dense(x, 1); loss = mse(p, y - level); metric m = r2(other, y - level)",
        STUDENT + "loss = cross_entropy(p, softmax(soft / 2))",
        STUDENT + "loss = cross_entropy(p, stop_gradient(softmax(dense(x, 3))))",
        STUDENT + "t = softmax(soft); loss = cross_entropy(t, p) - cross_entropy(p, p)",
        STUDENT + "t = softmax(soft); loss = cross_entropy(t, p) + cross_entropy(p, t)",
        STUDENT + "loss = cross_entropy(softmax([1, 2, 3]), mean(p, 0))",
        # Mixtures and attention with one part
        "output gate = softmax(dense(x, 1)); loss = mse(sum(gate * dense(x, 1), -1), y) + sum(mean(gate, 0) ** 2)",
        "param w: [1]; param mu: [1]; output weights = softmax(w); loss = -mean(log_softmax(w) - (y - mu[0]) ** 2)",
        "s = x[:, none]; loss = mse(dense(sum(softmax(dense(s, 1), axis=1) * s, 1), 1), y)",
        "loss = mse(x[:, none] |> attention(1) |> flatten |> dense(1), y)",
        # Targets that the model computes, and rows with no label where each column is one
        STUDENT + "loss = cross_entropy(p, soft * flag[:, none])",
        "output p = sigmoid(dense(x, 2)); loss = mse(p, soft[:, :2]); metric m = accuracy(p, soft[:, :2])",
    ],
)
def test_a_correct_model_is_taken(text):
    assert np.isfinite(list(scores(text).values())).all()


@pytest.mark.parametrize(
    "text",
    [
        "output p = softmax(dense(x, 1)); loss = mse(p, y)",
        "output p = softmax(dense(x, 1))[:, 0]; loss = mean((p - y) ** 2) + l2(params())",
        "output p = log_softmax(dense(x, 1)); loss = -mean(flag * p[:, 0])",
        "output p = softmax(dense(x, 3)[:, none], axis=1); loss = mae(p[:, 0], soft)",
        "output p = softmax(dense(x, 1)); loss = mse(p, flag) + mse(dense(x, 1), y)",
        LINE + "metric m = accuracy(softmax(p[:, none]) > 0.5, flag)",
        "metric m = accuracy(softmax(y[:, none]), flag)",
    ],
)
def test_softmax_of_one_score_is_no_prediction(text):
    with pytest.raises(GraphdlError, match="softmax of one score is always") as caught:
        scores(text)
    assert text[caught.value.span.column - 1 :].startswith(("softmax(", "log_softmax("))


def with_row(values):
    soft = DATA["soft"].copy()
    soft[4] = values
    return soft


@pytest.mark.parametrize(
    ("text", "row"),
    [
        *(("loss = cross_entropy(p, soft)", row) for row in ([0, 0, 0], [1, 1, 0], [0.2, 0.2, 0.2])),
        ("loss = cross_entropy(p, soft); data { test = 0.7 }", [0, 0, 0]),
        ("loss = cross_entropy(p, soft, class_weights=[1, 2, 3], row_weights=kind)", [0, 0, 0]),
        ("loss = cross_entropy(p, concat([soft[:, 1:], soft[:, :1]], axis=1))", [0, 0, 0]),
        ("loss = cross_entropy(p[:, none], soft[:, none], row_weights=kind)", [0, 0, 0]),
        *((f"loss = mse(p, soft); metric m = {name}(p, soft)", [0, 0, 0]) for name in ("accuracy", "recall")),
    ],
)
def test_each_row_of_targets_must_name_a_class(text, row):
    assert np.isfinite(scores(STUDENT + text)["loss"])
    with pytest.raises(GraphdlError, match=r"the targets of .* fails in 1 row of the \w+ data, first in row 5"):
        scores(STUDENT + text, soft=with_row(row))


def test_targets_are_checked_in_later_data_and_in_constants():
    model = graphdl.loads(HEAD + STUDENT + "loss = cross_entropy(p, soft)", backend="numpy")
    model.fit(DATA, epochs=1)
    with pytest.raises(GraphdlError, match="must sum to 1"):
        model.evaluate(DATA | {"soft": with_row(0)})
    with pytest.raises(GraphdlError, match="first in row 2"):
        graphdl.loads("param w: [2, 2]; loss = cross_entropy(softmax(w), [[1, 0], [0, 0]])").fit()


@pytest.mark.parametrize(("weights", "row"), [("none", 0.3), ("none", 0.33), ("sum(soft, -1)", 0)])
def test_rounded_probabilities_and_rows_of_no_weight_are_taken(weights, row):
    found = scores(STUDENT + f"loss = cross_entropy(p, soft, row_weights={weights})", soft=with_row(row))
    assert np.isfinite(found["loss"])


SWAPPED = """const units = 1
input x: [N, 1]; input y: [N]
output p = dense(x, 1)
loss = mse(p, y)
metric m = r2(y, p)
data { train = {x: [[1], [2], [3], [4], [5]], y: [1, 3, 2, 5, 4]} }
train { epochs = 2 }
"""


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.fit(),
        lambda model: model.fit(checkpoint="run", resume=True),
        lambda model: model.predict({"x": [[1]]}),
        lambda model: model.evaluate(),
        lambda model: model.gradients(),
        lambda model: model.save("m.safetensors"),
        pickle.dumps,
    ],
)
def test_new_text_is_refused_at_every_use(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = graphdl.loads(SWAPPED)
    for _ in range(2):
        with pytest.raises(GraphdlError, match="prediction first"):
            use(model)


@pytest.mark.parametrize(
    "line", ["run", "run --resume", "check", "graph", "sweep --set units=1,2", "sweep --set units=1,2 --resume"]
)
def test_the_commands_refuse_new_text_and_leave_nothing(line, run_main, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.dlm").write_text(SWAPPED)
    outcome = run_main([*line.split(), "m.dlm"])
    assert outcome.status == 1
    assert "prediction first, and then the target\n  --> m.dlm:5:12" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["m.dlm"]


def test_a_refused_sweep_makes_no_study(run_main, tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.chdir(tmp_path)
    line = ["sweep", "m.dlm", "--set", "units=1,2", "--jobs", "1", "--storage", "study.log"]
    Path("m.dlm").write_text(SWAPPED)
    assert "prediction first" in run_main(line).err
    Path("m.dlm").write_text(SWAPPED.replace("r2(y, p)", "r2(p, y)"))
    assert run_main(line).status == 0


@pytest.mark.parametrize("validation", ["0.4", "folds(2)"])
def test_a_mistake_at_one_point_of_a_sweep_fails_only_that_trial(validation, run_main, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.dlm").write_text(
        SWAPPED.replace("dense(x, 1)", "softmax(dense(x, units))[:, 0]").replace("(y, p)", "(p, y)")
    )
    line = f"sweep m.dlm --set units=1,2 --set data.validation={validation} --jobs 1 --resume --json".split()
    for _ in range(2):
        good, bad = run_main(line).json["trials"]
        assert "validation" in good
        assert "softmax of one score" in bad["failure"]


def test_an_editor_shows_the_mistake():
    (error,) = analyse(SWAPPED, Path("m.dlm")).errors
    assert (error.span.line, error.span.column) == (5, 12)
