"""A class that would be chosen among NaN scores is left blank."""

import numpy as np
import pytest

import graphdl

CLASSIFIER = """input x: [N, 2]
input y: [N] of C
output p = x |> dense(4) |> relu |> dense(C) |> softmax
output guess = argmax(p)
output column = argmin(p, keepdims=true)[:, 0]
output sure = p[:, 0] > 0.5
output large = x[:, 0] > 0.5
loss = cross_entropy(p, y)"""
X = np.array([[0, 1], [np.nan, 1], [1, 0]])


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(("labels", "blank"), [(["a", "b"], ""), ([-1, 1], None), ([0.5, 1.5], np.nan)], ids=str)
def test_a_row_with_nan_has_no_label(backend, labels, blank):
    model = graphdl.loads(CLASSIFIER, backend=backend)
    model.fit({"x": X[::2], "y": labels}, epochs=0)
    # Later calls take shorter ways.
    for _ in range(4):
        found = model.predict({"x": X})
        for name, pick in {"guess": np.argmax, "column": np.argmin}.items():
            first, last = (labels[pick(row)] for row in found["p"][::2])
            np.testing.assert_equal(found[name].tolist(), [first, blank, last])
        sure = np.ma.masked_invalid(found["sure"]).tolist()
        assert sure == [found["p"][0, 0] > 0.5, None, found["p"][2, 0] > 0.5]
        assert found["large"].tolist() == [False, None, True]
    assert type(model.predict({"x": X[::2]})["guess"]) is np.ndarray


def test_nan_that_the_model_replaces_leaves_no_blank():
    model = graphdl.loads("input x: [N, 2]\noutput raw = argmax(x)\noutput mended = argmax(where(x == x, x, 0))")
    found = model.predict({"x": X})
    assert (found["raw"].tolist(), found["mended"].tolist()) == ([1, None, 0], [1, 1, 0])


def test_supplied_scores_and_classes():
    model = graphdl.loads(CLASSIFIER + "\noutput again = guess[:, none]")
    model.fit({"x": X[::2], "y": ["a", "b"]}, epochs=0)
    assert model.predict({"p": X}, ["guess"])["guess"].tolist() == ["b", "", "a"]
    assert model.predict({"guess": ["b", "a"]}, ["again"])["again"].tolist() == [["b"], ["a"]]


def test_labels_past_int64_keep_their_digits():
    model, labels = graphdl.loads("input y: [N] of C\noutput same = y"), [-1, 2**63 + 1, 2**63 + 2]
    model.fit({"y": labels})
    assert model.predict({"y": labels})["same"].tolist() == list(map(str, labels))


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_test_does_not_turn_nan_into_a_number(backend):
    text = "input x: [N]; input y: [N]; param a = 1; output p = where(x > 0, a * x, 0); loss = mse(p, y)"
    model = graphdl.loads(text, backend=backend)
    model.fit({"x": np.array([1.0, -1]), "y": np.array([2.0, 0])})
    for last, expected in [(-1, 0), (-1, 0), (np.nan, np.nan), (np.nan, np.nan)]:
        np.testing.assert_allclose(model.predict({"x": np.array([3.0, last])})["p"], [6, expected])


def test_a_formula_with_no_loss_may_test_for_nan():
    model = graphdl.loads("input x: [N]; output clean = where(x == x, x, 0)")
    assert model.predict({"x": np.array([3, np.nan])})["clean"].tolist() == [3, 0]
