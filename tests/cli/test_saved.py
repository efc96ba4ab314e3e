"""`graphdl predict` and `graphdl eval`, against NumPy on models whose weights are known."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import graphdl as api
from graphdl.data import Dataset
from graphdl.outputs import tables

MODEL = """
input x: [N, 2] from ["a", "b"]
input kind: [N] of C
param w = [[1, 0], [0, 2]]
code = x @ w
output probs = softmax(code + zeros([C]))
output guess = argmax(probs)
output size = sum(w)
loss = cross_entropy(probs, kind)
metric accuracy = accuracy(probs, kind)
data { train = "old.csv" }
train { epochs = 0 }
"""
CODE = np.array([[3.0, 2], [0, 1], [0.1, 0]])
PROBS = np.exp(CODE) / np.exp(CODE).sum(1, keepdims=True)


@pytest.fixture(autouse=True)
def saved(in_an_empty_folder, graphdl):
    Path("old.csv").write_text("a,b,kind\n1,0,=cat\n0,1,dog\n")
    assert graphdl("run m.dlm --out saved --backend numpy", MODEL).status == 0
    Path("old.csv").unlink()
    Path("new.csv").write_text("kind;id;b;a\n=cat;7;1;3\ndog;8;0.5;0\ndog;9;0;0.1\n")


def rows(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_file_in_another_form_gives_a_row_for_each_row(graphdl, backend):
    outcome = graphdl(f"predict saved --backend {backend} new.csv")
    header, *body = rows(outcome.out)
    assert header == ["probs.=cat", "probs.dog", "guess"]
    assert [row[2] for row in body] == ["'=cat", "dog", "'=cat"]
    np.testing.assert_allclose(np.array([row[:2] for row in body], float), PROBS, 1e-6)
    assert "size has no rows" in outcome.err


def test_float32_has_its_shortest_digits(graphdl):
    assert rows(graphdl("predict saved new.csv --output code").out)[3] == ["0.1", "0"]
    assert graphdl("predict saved new.csv --output code --json").json == {"code": CODE.tolist()}


def test_files(graphdl):
    for kind in ("csv", "npz", "parquet"):
        assert graphdl(f"predict saved/model.safetensors new.csv -o out.{kind}")[:2] == (0, "")
    assert Path("out.csv").read_text() == graphdl("predict saved new.csv").out
    assert pyarrow.parquet.read_table("out.parquet")["guess"].to_pylist() == ["=cat", "dog", "=cat"]
    with np.load("out.npz") as archive:
        np.testing.assert_allclose(archive["probs"], PROBS, 1e-6)
        assert archive["size"] == 3


def test_an_inner_value_can_be_supplied(graphdl):
    np.save("code.npy", CODE)
    np.testing.assert_allclose(graphdl("predict saved --input code=code.npy --json").json["probs"], PROBS, 1e-6)
    assert "did you mean code?" in graphdl("predict saved --input cod=code.npy").err


def test_eval(graphdl):
    expected = {"loss": -np.log(PROBS[[0, 1, 2], [0, 1, 1]]).mean(), "accuracy": 2 / 3}
    assert graphdl("eval saved new.csv --json").json == pytest.approx(expected)
    assert graphdl("eval saved new.csv").out.split()[2:] == ["accuracy", "0.6667"]
    np.save("x.npy", [[1.0, 0], [0, 1], [0, 1]])
    assert graphdl("eval saved new.csv --input x=x.npy --json").json["accuracy"] == 1


@pytest.mark.parametrize("target", ["new.csv", "saved/history.csv", "link.csv", "other.csv"])
def test_inputs_and_trained_models_are_never_written_over(graphdl, target):
    Path("other.safetensors").write_bytes(Path("saved/model.safetensors").read_bytes())
    Path("link.csv").symlink_to("new.csv")
    Path("other.csv").symlink_to("other.safetensors")
    before = Path(target).read_bytes()
    assert graphdl(f"predict saved new.csv -o {target}").status == 1
    assert Path(target).read_bytes() == before


def test_a_failed_write_leaves_the_old_file(graphdl, monkeypatch):
    def fill_the_disk(stream, _):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(tables, "write_csv", fill_the_disk)
    Path("out.csv").write_text("old")
    assert "cannot write out.csv: No space left" in graphdl("predict saved new.csv -o out.csv").err
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob("*.partial"))


def test_mistakes(graphdl):
    assert graphdl("predict saved").status == graphdl("eval saved a b").status == 2
    assert "there is no saved model at m.dlm" in graphdl("predict m.dlm new.csv").err
    assert "*.csv" in graphdl("predict saved *.csv").err
    assert "did you mean probs?" in graphdl("predict saved new.csv --output prob").err


def test_many_rows_keep_their_order_and_a_reader_may_leave(graphdl):
    np.save("code.npy", np.arange(1_200_000.0).reshape(-1, 2))
    line = "predict saved --input code=code.npy --output code"
    assert graphdl(line).out.splitlines()[1:] == [f"{at},{at + 1}" for at in range(0, 1_200_000, 2)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "graphdl", *line.split()], **pipes) as process:
        assert process.stdout.readline() == b'"code.=cat","code.dog"\n'
        process.stdout.close()
        assert process.stderr.read() == b""


def test_images_keep_their_names(graphdl):
    Path("photos").mkdir()
    for name, shade in (("a", 10), ("b", 30)):
        Image.new("L", (2, 2), shade).save(f"photos/{name}.png")
    model = api.loads("input x: [N, 2, 2, 1]\noutput twice = 2 * x\nshade = mean(x, axis=[1, 2, 3])")
    model.save("p.safetensors")
    table = [["file", "shade"], ["photos/a.png", "10"], ["photos/b.png", "30"]]
    assert rows(graphdl("predict p.safetensors photos --output shade").out) == table
    assert rows(graphdl("predict p.safetensors photos/b.png --output shade").out) == table[::2]
    assert graphdl("predict p.safetensors photos -o out").status == 0
    assert np.array(Image.open("out/twice/b.png")).tolist() == [[60, 60], [60, 60]]
    assert graphdl("predict p.safetensors photos -o photos").status == 1


def test_blank_rows_stay_rows():
    data = Dataset({"x": np.array([[np.nan, 1], [3, 1]])}, 2, blank={"x": np.array([True, False])})
    outputs = api.load("saved").predict(data, ["guess", "code"])
    assert outputs["guess"].tolist() == ["", "=cat"]
    np.testing.assert_equal(outputs["code"], [[np.nan, np.nan], [3, 2]])
    for column, cell in ((outputs["guess"], "'=cat"), (outputs["code"][:, 0], "3")):
        stream = io.BytesIO()
        tables.write_csv(stream, {"y": column})
        assert rows(stream.getvalue().decode()) == [["y"], [""], [cell]]


def test_a_window_without_its_neighbours_leaves_empty_cells(graphdl):
    Path("s.csv").write_text("v\n1\n5\n2\n")
    model = api.loads('input x: [N, 2] from "v" at [-1, 0]\noutput total = sum(x, axis=1)\noutput top = argmax(x)')
    model.fit("s.csv")
    model.save("s.safetensors")
    assert rows(graphdl("predict s.safetensors s.csv").out)[1:] == [["", ""], ["6", "1"], ["7", "0"]]
    assert graphdl("predict s.safetensors s.csv --json").json == {"total": [None, 6, 7], "top": [None, 1, 0]}


def test_a_networks_biases_are_not_printed(graphdl):
    model = "param w: [5, 5]\nparam bias: [5]\nloss = sum((w + bias) ** 2)\ntrain { epochs = 1 }"
    assert "bias =" not in graphdl("run m.dlm --backend numpy", model).out
    assert "bias =" in graphdl("run m.dlm --backend numpy", model.replace("5", "4")).out


def test_a_model_file_in_place_of_its_weights_points_to_them(graphdl):
    alone = graphdl("predict m.dlm rows.csv", model="param w: [] = 2\noutput y = w")
    assert alone.status == 1
    assert "graphdl run" in alone.err
    api.load("m.dlm").save("m.safetensors")
    for command in ("predict", "eval"):
        beside = graphdl(f"{command} m.dlm rows.csv")
        assert beside.status == 1
        assert "did you mean m.safetensors?" in beside.err
