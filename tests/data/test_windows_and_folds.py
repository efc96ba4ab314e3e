import json
import subprocess
import sys

import numpy as np
import pytest

import graphdl

LINEAR = "param w: [F] = 0\nparam b = 0\noutput guess = x @ w + b\nloss = mean((guess - y) ** 2)\n"
SERIES = 'input x: [N, F] from "s" at range(-3, 0)\ninput y: [N] from "s" at {}\n' + LINEAR
TABLE = "input x: [N, F] from rest\ninput y: [N]\n" + LINEAR


def rows_of(dataset, name):
    return dataset.arrays[name][dataset.index].tolist()


def test_windows_are_split_in_time_and_keep_clear_of_held_out_rows():
    prepared = graphdl.loads(SERIES.format(2) + "data { test = 0.2 }").prepare({"s": np.arange(15.0)})
    assert rows_of(prepared.train, "x") == [[row - 3, row - 2, row - 1] for row in range(3, 9)]
    assert rows_of(prepared.train, "y") == [5, 6, 7, 8, 9, 10]
    assert rows_of(prepared.test, "y") == [13, 14]
    assert any("skipped 5 rows" in notice for notice in prepared.notices)


@pytest.mark.parametrize("seed", range(10))
def test_held_out_values_teach_nothing(seed):
    random = np.random.default_rng(seed)
    series = np.where(random.random(60) < 0.2, np.nan, random.random(60))
    text = SERIES.format(seed % 4) + "data { test = 0.2, validation = 0.2 }"
    before = graphdl.loads(text).prepare({"s": series})
    series[before.validation.index[0] :] += 100
    after = graphdl.loads(text).prepare({"s": series})
    assert before.encoding == after.encoding
    assert all(rows_of(before.train, name) == rows_of(after.train, name) for name in "xy")


def test_a_gap_does_not_shift_the_windows(tmp_path):
    (tmp_path / "t.csv").write_text("s\n1\n2\n3\n\n5\n6\n7\n8\n")
    train = graphdl.loads(SERIES.format(0) + 'data { missing = "drop" }').prepare(tmp_path / "t.csv").train
    assert (rows_of(train, "x"), rows_of(train, "y")) == ([[5, 6, 7]], [8])


def test_prediction_leaves_blank_what_lacks_neighbours():
    model, wave = graphdl.loads(SERIES.format(1)), np.sin(np.arange(40.0))
    model.fit({"s": wave})
    for _ in range(2):
        np.testing.assert_allclose(model.predict({"s": wave[:6]})["guess"], [*[np.nan] * 3, *wave[4:7]], atol=1e-6)
    np.testing.assert_allclose(model.predict({"x": wave[None, :3]})["guess"], wave[4:5], atol=1e-6)
    assert np.isnan(model.predict({"s": wave[:2]})["guess"]).all()
    assert model.evaluate({"s": wave})["loss"] < 1e-12


def test_windows_of_several_columns_and_of_classes():
    text = 'input x: [N, 2, F] from ["a", "k"] at [-2, -1]\ninput c: [N] of C from "k" at -1\noutput same = c'
    model, data = graphdl.loads(text), {"a": [1, 2, 3, 4], "k": ["u", "v", "u", "v"]}
    assert rows_of(model.prepare(data).train, "x") == [[[1, 1, 0], [2, 0, 1]], [[2, 0, 1], [3, 1, 0]]]
    model.fit(data)
    assert model.predict(data)["same"].tolist() == ["", "u", "v", "u"]


def test_folds_agree_with_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn import impute, linear_model, model_selection, pipeline

    a, b, y = np.random.default_rng(0).normal(size=(3, 50))
    a[::4] = np.nan
    model = graphdl.loads(TABLE + "data { validation = folds(5) }")
    prepared = model.prepare({"a": a, "b": b, "y": y})
    splits = [(fold.train.index, fold.validation.index) for fold in (make(None) for make in prepared.folds)]
    assert sorted(np.concatenate([held for _, held in splits])) == list(range(50))
    steps = pipeline.make_pipeline(
        impute.SimpleImputer(strategy="median", add_indicator=True), linear_model.LinearRegression()
    )
    x = np.c_[a, b]
    losses = -model_selection.cross_val_score(steps, x, y, cv=splits, scoring="neg_mean_squared_error")
    folds = model.fit(prepared).folds
    assert (folds.mean["loss"], folds.deviation["loss"]) == pytest.approx((losses.mean(), losses.std(ddof=1)))
    np.testing.assert_allclose(model.params["w"], steps.fit(x, y)[-1].coef_)


def test_folds_are_stratified_and_patience_sets_the_epochs():
    text = "input x: [N, F]\ninput y: [N] of C\noutput p = x |> zscore |> dense(C) |> softmax\n"
    model = graphdl.loads(text + "loss = cross_entropy(p, y)\ndata { validation = folds(4) }", backend="numpy")
    prepared = model.prepare({"x": np.random.default_rng(0).normal(size=(40, 3)), "y": [0] * 32 + [1] * 8})
    assert [sum(rows_of(make(None).validation, "y")) for make in prepared.folds] == [2] * 4
    history = model.fit(prepared, patience=2, epochs=500, optimizer="adam(lr=0.1)")
    assert history.epochs == history.folds.epochs < 500


def test_folds_of_a_series_train_on_the_past(tmp_path):
    text = SERIES.format(1) + "data { validation = folds(3) }"
    for make in graphdl.loads(text).prepare({"s": np.arange(40.0)}).folds:
        fold = make(None)
        assert max(rows_of(fold.train, "y")) == fold.validation.index[0] - 1
    (tmp_path / "m.dlm").write_text(text)
    (tmp_path / "t.csv").write_text("s\n" + "\n".join(map(str, np.sin(np.arange(40)))))
    command = [sys.executable, "-m", "graphdl", "run", "m.dlm", "--data", "t.csv", "--json"]
    scores = json.loads(subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout)["validation"]
    assert (len(scores["folds"]), scores["loss"], scores["deviation"]["loss"]) == pytest.approx((3, 0, 0))


def test_each_fold_starts_from_init(tmp_path):
    data = {"a": np.arange(12.0), "y": 2 * np.arange(12.0) + 1}
    donor = graphdl.loads(TABLE, backend="numpy")
    donor.fit(data)
    donor.save(tmp_path / "donor.safetensors")
    model = graphdl.loads(TABLE + "data { validation = folds(3) }", backend="numpy")
    assert model.fit(data, init=tmp_path / "donor.safetensors", epochs=0).folds.mean["loss"] < 1e-9
