"""Well-known ways to get numbers wrong, each with its right answer, and four whole models."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphdl
from graphdl import GraphdlError

TABLES = Path(__file__).parents[2] / "shared/data/tables"
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def loads(backend):
    return lambda text, **options: graphdl.loads(text, backend=backend.name, **options)


@pytest.fixture
def scaled(loads):
    def scale(scaler, x, new=None, precision="float64"):
        model = loads(f"input x: [N, F]\noutput y = {scaler}", precision=precision)
        model.fit({"x": x}, epochs=0)
        return model.predict({"x": x if new is None else new})["y"]

    return scale


def test_a_column_and_a_vector_are_compared_row_by_row(loads):
    inputs = "input a: [N, 1]\ninput b: [N]\n"
    assert loads(inputs + "loss = mse(a, b)").evaluate({"a": [[1], [2]], "b": [1, 4]}) == {"loss": 2}
    with pytest.raises(GraphdlError, match="pair every row with every other"):
        loads(inputs + "loss = mean((a - b) ** 2)")


@pytest.mark.parametrize("p", ["softmax(softmax(z))", "z"])
def test_cross_entropy_wants_one_softmax(p, loads):
    with pytest.raises(GraphdlError) as caught:
        loads(f"input z: [N, 3]\ninput y: [N] of 3\nloss = cross_entropy({p}, y)")
    assert "cross_entropy(softmax(scores), y)" in " ".join(caught.value.notes)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("loss", ["binary_cross_entropy(sigmoid(z), [0])", "sum(-log(1 - sigmoid(z)))"])
def test_a_confident_mistake_keeps_its_loss_and_gradient(loss, precision, loads):
    model = loads(f"input z: [1]\noutput cost = {loss}\noutput gradient = grad(cost, z)", precision=precision)
    assert {name: x.item() for name, x in model.predict({"z": [50]}).items()} == {"cost": 50, "gradient": 1}


def test_a_saturated_sigmoid_has_no_gradient(loads):
    model = loads("input z: [2]\noutput gradient = grad(sigmoid(z), z)")
    assert model.predict({"z": [-1000, 1000]})["gradient"].tolist() == [0, 0]


@pytest.mark.parametrize("formula", ["relu(x)", "max(x)", "maxpool(reshape(x, [1, 2, 2, 1]), 2)"])
def test_nan_comes_out(formula, loads):
    model = loads(f"input v: [4]\nx = sqrt(v)\noutput y = sum({formula})")
    assert all(np.isnan(model.predict({"v": np.roll([-1, 1, 4, 9], shift)})["y"]) for shift in range(4))


def test_diverging_training_stops_at_the_first_bad_value(loads):
    model = loads("param w = 1\nbad = sqrt(w)\nloss = relu(bad) + w")
    with pytest.raises(GraphdlError, match="NaN") as caught:
        model.fit(optimizer="sgd(lr=1)", epochs=5)
    assert caught.value.span.line == 2
    assert np.isfinite(model.params["w"])


@pytest.mark.parametrize("formula", ["max(x)", "maxpool(reshape(x, [1, 2, 2, 1]), 2)"])
def test_ties_share_the_gradient(formula, loads):
    model = loads(f"input x: [4]\noutput gradient = grad(6 * {formula}, x)")
    assert model.predict({"x": [1, 2, 2, 2]})["gradient"].tolist() == [0, 2, 2, 2]


def test_same_padding_puts_the_odd_pixel_after(loads):
    model = loads('input x: [N, 96, 96, 1]\noutput y = conv(x, ones([7, 7, 1, 1]), stride=2, padding="same")')
    y = model.predict({"x": np.ones((1, 96, 96, 1))})["y"][0, ..., 0]
    assert (y.shape, y[0, 0], y[-1, -1]) == ((48, 48), (7 - 2) ** 2, (7 - 3) ** 2)


def test_a_short_last_batch_counts_for_its_rows(loads):
    model, data = loads("input x: [N]\nparam w = 0\nloss = mean(x + 0 * w)"), {"x": [10, 10, 9]}
    history = model.fit(data, optimizer="sgd(lr=0.1)", epochs=1, batch=2, shuffle=False)
    assert [history["mean_batch_loss"][0], model.evaluate(data)["loss"]] == pytest.approx([29 / 3] * 2)


def held_out_scores_are_those_of_the_whole_set(loads):
    sk = pytest.importorskip("sklearn.metrics")
    y = np.linspace(0, 1, 2500)
    p = y + np.random.default_rng(0).normal(size=len(y)) * y
    model = loads("""input p: [N]; input y: [N]; param w = 0; loss = mse(p + 0 * w, y)
        metric r2 = r2(p, y); metric rmse = rmse(p, y); metric auc = auc(p, y > 0.5)""")
    history = model.fit({"p": p, "y": y}, optimizer="sgd(lr=0.1)", epochs=1, batch=64, train_scores=True)
    found = [history[name][0] for name in history if name.endswith(("r2", "rmse", "auc"))]
    expected = [sk.r2_score(y, p), sk.root_mean_squared_error(y, p), sk.roc_auc_score(y > 0.5, p)]
    assert found == pytest.approx(expected, rel=1e-5)


def test_batchnorm_trains_on_a_last_batch_of_one_row(loads):
    model = loads('input x: [N, 1]\noutput p = batchnorm(x, name="norm")\nloss = mean(p)')
    model.fit({"x": [[1], [3], [50]]}, optimizer="sgd(lr=0.1)", epochs=1, batch=2, shuffle=False)
    # Only the first batch, with mean 2 and unbiased variance 2, moves the running statistics.
    assert [each.item() for each in model.state.values()] == pytest.approx([0.2, 1.1])
    z = (50 - 0.2) / np.sqrt(1.1 + 1e-5)
    assert model.predict({"x": [[50]]})["p"].item() == pytest.approx(z * (1 - 0.1 * z) - 0.2, rel=1e-5)


@pytest.mark.parametrize("scaler", ["zscore(x)", "minmax(x)"])
def test_a_constant_column_is_centred_but_a_tiny_one_is_scaled(scaler, scaled):
    x = np.column_stack([np.full(275, 0.1), np.arange(275) * 1e-30])
    y = scaled(scaler, x, np.vstack([x, [1.1, 0]]))
    assert y[:, 0].tolist() == [0] * 275 + [1]
    assert np.ptp(y[:, 1]) >= 1 - 1e-12


def test_unix_times_stay_distinct_in_float32(scaled):
    assert len(np.unique(scaled("zscore(x)", 1.7e9 + np.arange(600)[:, None], precision="float32"))) == 600


def test_whiten_gives_zero_for_dependent_columns(scaled):
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    y = scaled("whiten(x)", np.column_stack([a, b, 0.3 * a - b + 7, a]))
    np.testing.assert_allclose(np.cov(y[:, :2].T, bias=True), np.eye(2), atol=1e-12)
    assert not y[:, 2:].any()


def test_the_largest_entry_of_each_component_is_positive(scaled):
    random = np.random.default_rng(0)
    x = random.normal(size=(50, 6)) @ random.normal(size=(6, 6))
    components = scaled("pca(x, 6)", x, x.mean(0) + np.eye(6))
    assert (components.max(0) > -components.min(0)).all()


def test_a_test_row_changes_no_parameter(loads):
    def trained(last):
        model = loads("""input x: [N, F] from rest; input y: [N]
            output p = unscale(x |> minmax |> whiten |> zscore |> dense(1), y); loss = mse(p, y)
            data { test = 0.25, split = "last" }""")
        rows = [(1, 5, 2), (None, 3, 1), (4, 4, 7), (2, 0, 3), (8, 1, 5), last]
        model.fit([dict(zip("aby", row, strict=True)) for row in rows], optimizer="sgd(lr=0.01)", epochs=3)
        return [each.tolist() for each in model.params.values()]

    assert trained((3, 3, 3)) == trained((900, -70, 1e4))


NO_DATA = """
# A computation graph with no data: `graphdl run` prints the outputs.
a = [[1, 2], [3, 4]]
output y = sum(sigmoid(a @ a.T))
output gradient = grad(y, a)
"""

RIDGE = """
# Ridge regression, written as the formula.
const λ = 0.1

input x: [N, F] from rest
input y: [N] from "mpg"

param w: [F] = 0
param b: [] = 0

output ŷ = zscore(x) @ w + b
loss = 0.5 * sse(ŷ, y) + λ * l2(w)
metric r2 = r2(ŷ, y)

data { train = "Auto.csv", ignore = ["name"], test = 0.2 }
train { optimizer = exact() }
"""

CLASSIFIER = """
# A classifier on a table with text columns and missing values.
input x: [N, F] from rest
input species: [N] of C

output probs = x |> zscore |> dense(32) |> relu |> dense(C) |> softmax
output guess = argmax(probs)
loss = cross_entropy(probs, species)
metric accuracy = accuracy(probs, species)

data { train = "penguins.csv", test = 0.2 }
train { optimizer = adam(lr=0.01), epochs = 30 }
"""

CONVNET = """
# A convolutional network.
const folder = "data/fashion-mnist"

input image: [N, 28, 28, 1]
input label: [N] of 10

block stage(x, filters) {
    return x |> conv2d(filters, 3) |> relu |> maxpool(2)
}

output probs = image / 255
    |> stage(32)
    |> stage(64)
    |> flatten
    |> dropout(0.5)
    |> dense(10)
    |> softmax
loss = cross_entropy(probs, label)
metric accuracy = accuracy(probs, label)

data {
    train = {image: folder + "/train-images-idx3-ubyte.gz", label: folder + "/train-labels-idx1-ubyte.gz"}
    test = {image: folder + "/t10k-images-idx3-ubyte.gz", label: folder + "/t10k-labels-idx1-ubyte.gz"}
}
train { optimizer = adam(), epochs = 15, batch = 128 }
"""


def source(path):
    if not path.exists():
        pytest.skip(f"{path.name} is absent")
    return path


@pytest.fixture
def held_out_scores(loads, tmp_path, monkeypatch):
    """Train a model in a folder of its own, and score it on its test set."""
    monkeypatch.chdir(tmp_path)

    def run(text, **keys):
        model = loads(text)
        sets = model.prepare()
        model.fit(sets, **keys)
        return model.evaluate(sets.test)

    return run


def test_a_graph_with_no_data(loads):
    a = np.array([[1.0, 2], [3, 4]])
    s = 1 / (1 + np.exp(-a @ a.T))
    found = loads(NO_DATA).predict()
    np.testing.assert_allclose(found["y"], s.sum())
    np.testing.assert_allclose(found["gradient"], 2 * (s * (1 - s)) @ a)


def test_ridge_regression(held_out_scores, tmp_path):
    shutil.copy(source(TABLES / "Auto.csv"), tmp_path)
    assert 0.7 < held_out_scores(RIDGE)["r2"] < 0.9


def test_a_classifier_on_a_table(held_out_scores, tmp_path):
    shutil.copy(source(TABLES / "penguins.csv"), tmp_path)
    assert held_out_scores(CLASSIFIER)["accuracy"] > 0.95


def test_a_convolutional_network(held_out_scores, tmp_path):
    folder, count = tmp_path / "data/fashion-mnist", 256
    folder.mkdir(parents=True)
    for part in ("train", "t10k"):
        for name, header, size in ((f"{part}-images-idx3-ubyte.gz", 16, 784), (f"{part}-labels-idx1-ubyte.gz", 8, 1)):
            with gzip.open(source(FASHION / name)) as file:
                start = file.read(header + count * size)
            (folder / name).write_bytes(gzip.compress(start[:4] + count.to_bytes(4) + start[8:], 1))
    assert held_out_scores(CONVNET, epochs=5)["accuracy"] > 0.3
