import numpy as np
import pytest

import graphdl
from graphdl import GraphdlError

CLASSIFIER = """
input x: [N, F] from rest
input kind: [N] of C
output p = x |> zscore |> dense(4) |> batchnorm |> relu |> dense(C) |> softmax
loss = cross_entropy(p, kind)
train { epochs = 3 }
"""
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(30, 2)), RANDOM.normal(size=30)


def loaded(text=CLASSIFIER, **consts):
    return graphdl.loads(text, backend="numpy", consts={f"train.{key}": value for key, value in consts.items()})


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n * 1.5},{['red', 'blue', 'green'][n % 3]},{'abc'[n // 3 % 3]}\n" for n in range(18)]
    (tmp_path / "old.csv").write_text("size,colour,kind\n" + "".join(rows))
    (tmp_path / "new.csv").write_text("colour,size,kind\n" + "red,50.5,b\ngreen,,c\nred,70.5,c\ngreen,9.5,b\n" * 3)
    model = loaded()
    model.fit("old.csv")
    model.save("base.safetensors")
    return model


def test_init_brings_the_columns_labels_fills_and_statistics_and_is_not_opened_again(base, tmp_path):
    model = loaded(init="base.safetensors")
    model.fit("new.csv", epochs=0)
    assert model.labels == {"C": ["a", "b", "c"]}
    model.save("next.safetensors")
    (tmp_path / "base.safetensors").unlink()
    again = graphdl.load("next.safetensors", backend="numpy")
    np.testing.assert_array_equal(again.predict("new.csv")["p"], base.predict("new.csv")["p"])
    assert again.fit("new.csv").epochs == 3


def test_init_refuses_what_does_not_fit(base, tmp_path):
    with pytest.raises(GraphdlError, match=r"dense_1.w has the shape \[4, 5\]"):
        loaded(CLASSIFIER.replace("dense(4)", "dense(5)")).fit("old.csv", init="base.safetensors")
    with pytest.raises(GraphdlError, match=r"no name in base\.safetensors matches"):
        loaded("param a = 1\nloss = a ** 2").fit(init="base.safetensors")
    (tmp_path / "other.csv").write_text((tmp_path / "old.csv").read_text().replace(",a\n", ",z\n"))
    with pytest.raises(GraphdlError, match="trained with other labels for C"):
        loaded().fit("other.csv", init="base.safetensors")


def test_frozen_layers_stay_and_a_frozen_batchnorm_uses_its_running_statistics(base):
    model = loaded(init="base.safetensors", freeze=["dense_1", "batch*"], optimizer="adamw(lr=0.1)")
    history = model.fit("old.csv")
    assert history["mean_batch_loss"][0] == pytest.approx(base.evaluate("old.csv")["loss"], rel=1e-5)
    before, after = {**base.params, **base.state}, {**model.params, **model.state}
    assert {name for name in before if (before[name] != after[name]).any()} == {"dense_2.w", "dense_2.b"}


@pytest.mark.parametrize("optimizer", [None, "exact", "lbfgs", "levenberg_marquardt", "gradient_descent"])
def test_solvers_leave_frozen_parameters(optimizer):
    model = loaded("input x: [N, 2]\ninput y: [N]\nparam w: [2] = 0\nparam b = 3\nloss = mse(x @ w + b, y)")
    model.fit({"x": X, "y": Y}, freeze="b", optimizer=optimizer)
    assert model.params["b"] == 3
    np.testing.assert_allclose(model.params["w"], np.linalg.lstsq(X, Y - 3)[0], atol=1e-5)


def test_freezing_keeps_dropout_as_it_is():
    text = "input x: [N, 2]\nloss = mean((x |> dense(9) |> dropout |> dense(9) |> dropout |> dense(1)) ** 2)"
    fits = [loaded(text, epochs=3, optimizer="sgd(lr=0)").fit({"x": X}, freeze=names) for names in ([], ["dense_2"])]
    np.testing.assert_allclose(*(history["mean_batch_loss"] for history in fits), rtol=1e-6)


@pytest.mark.parametrize(("pattern", "message"), [("c*", "matches no parameter"), ("*", "no parameter to train")])
def test_a_pattern_must_match_some_but_not_all(pattern, message):
    with pytest.raises(GraphdlError, match=message):
        loaded("param a = 1\nloss = a ** 2").fit(freeze=[pattern])


def test_text_labels_start_from_a_model_whose_labels_are_those_numbers(tmp_path):
    text = "input x: [N, 1]\ninput y: [N] of C\noutput p = x |> dense(C) |> softmax\nloss = cross_entropy(p, y)"
    x, first, second = [[0.5], [1.5]], graphdl.loads(text), graphdl.loads(text)
    first.fit({"x": x, "y": [7, 10]}, epochs=1)
    first.save(tmp_path)
    second.fit({"x": x, "y": ["07", "10"]}, epochs=0, init=str(tmp_path))
    assert second.labels == {"C": [7, 10]}
    np.testing.assert_array_equal(second.predict({"x": x})["p"], first.predict({"x": x})["p"])
