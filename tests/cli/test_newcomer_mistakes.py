"""Mistakes that a newcomer makes in a first model. Each must get a message that says what to change."""

import pytest

from graphdl.cli import main

MODEL = """\
input x: [N, F] from rest
input kind: [N] of C
h = x |> zscore |> dense(8) |> relu
output p = h |> dense(C) |> softmax
loss = cross_entropy(p, kind)
metric accuracy = accuracy(p, kind)
data { train = "birds.csv", test = 0.2 }
train { optimizer = adam(lr=0.01), epochs = 2 }
"""
TABLE = "bill,mass,kind\n" + "".join(f"{row % 7},{row * 3},{'abc'[row % 3]}\n" for row in range(30))

# What was meant, what was typed, and the advice.
MISTAKES = [
    ("cross_entropy(p, kind)", "cross_entropy(kind, p)", "swap the two arguments"),
    ("[N, F]", "[N, 4]", "or [N, F] to take the number from the data"),
    ("dense(C)", "dense(2)", "as with dense(C)"),
    (" from rest", "", "add `from rest`"),
    ("epochs = 2", 'loss = "mse"', "statements of their own"),
    (
        "[N, F] from rest\ninput kind: [N] of C\nh = x |> zscore",
        "[30, 2] from rest\ninput kind: [N] of C\nh = x",
        "write N for the number of rows",
    ),
    ("x: [N, F]", "x = [N, F]", "a shape follows a colon"),
    ("[N, F]", "(N, F)", "square brackets"),
    ("[N, F]", "[None, 2]", "write [N, 4]"),
    ("dense(8)", "dense(8", "add a )"),
    ("|> relu", "-> relu", "write a pipe as |>"),
    ("h = x", "// hidden layer\nh = x", "a comment starts with #"),
    ("h = x", "import numpy as np\nh = x", "need no import"),
    ("h = x", "h = x^2", "write a power with **"),
    ("epochs = 2", "epochs: 2", "write = here, not a colon"),
    ('"birds.csv"', "birds.csv", 'text goes in quotes: "birds.csv"'),
    ("test = 0.2", "test = 20%", "0.2 for 20%"),
    ("dense(8)", "Dense(8)", "the layer is dense(x, units)"),
    ("dense(8)", 'dense(8, activation="relu")', "an activation is a step of its own"),
    ("dense(8)", "dense(2, 8)", "only its number of outputs"),
    ("dense(C)", "dense(8, 1)", "only its number of outputs"),
    ("dense(8)", "dense", "dense needs the argument units"),
    ("relu", "ReLU", "did you mean relu?"),
    ("relu", "np.tanh", "write |> tanh"),
    ("output p", "h = relu(h)\noutput p", "choose another name"),
    ("cross_entropy(p, kind)", "cross_entropy", "it is called as cross_entropy(p, y"),
    ("cross_entropy(p, kind)", "(p - 1) ** 2", "put mean(…) or sum(…) around it"),
    (" |> softmax", "", "write cross_entropy(softmax(scores), y)"),
    ("h = x |> zscore |> dense(8)", "param w: [8, F]\nh = x @ w", "give it the shape [2, 8]"),
    ("h = x |> zscore |> dense(8)", "param w: [F, 8]\nh = x * w", "for the matrix product, write @"),
    ("dense(8)", "conv2d(8, 3)", "needs [N, height, width, channels]"),
    (" of C", "", "input y: [N] of C"),
    ("birds.csv", "bird.csv", "did you mean birds.csv?"),
    ("test = 0.2", "test = 20", "must be a fraction from 0 to below 1"),
    ("test = 0.2", "test_size = 0.2", "did you mean test?"),
    ("epochs = 2", "batch_size = 8", "did you mean batch?"),
    ("epochs = 2", "lr = 0.1", "optimizer = adam(lr=0.01)"),
    ("lr=0.01", "learning_rate=0.01", "it is called as adam(lr,"),
    ("adam(lr=0.01)", "Adam(lr=0.01)", "did you mean adam?"),
    ("dense(8)", "dense(8) |> dropout(50)", "at least 0 and below 1"),
]


@pytest.mark.parametrize(("meant", "typed", "advice"), MISTAKES)
def test_the_message_says_what_to_change(meant, typed, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "birds.csv").write_text(TABLE)
    (tmp_path / "first.dlm").write_text(MODEL.replace(meant, typed, 1), encoding="utf-8")
    with pytest.raises(SystemExit) as stop:
        main(["run", "first.dlm", "--backend", "numpy"])
    assert stop.value.code == 1
    assert advice in capsys.readouterr().err
