"""Made the files beside it, and recorded in expected.json what graphdl then gave for them.

It works only with commit dc4f1e2: `PYTHONPATH=CHECKOUT python make.py`, in an empty folder. The files stand for what
users have saved, so never make them again to get a test to pass.
"""

import json
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import graphdl

# A bias before batchnorm has only rounding errors for a gradient, which Adam magnifies into unrepeatable steps.
BLOCKS = "block layer(x, units) { return x |> dense(units, bias=false) |> batchnorm |> tanh |> dropout(0.1) }\n"

# By name: the text, the options that it is run with, and the data to predict on.
MODELS = {
    "table": (
        """import "blocks.dlm"
const hidden = 8
input x: [N, F] from rest
input kind: [N] of C
output probs = x |> zscore |> layer(hidden) |> dense(C) |> softmax
output guess = argmax(probs)
loss = cross_entropy(probs, kind)
metric accuracy = accuracy(probs, kind)
data { train = "plants.csv", validation = 0.25, test = 0.1, ignore = ["plot", "zone", "grade", "weight"] }
train { optimizer = adam(lr=0.05), epochs = 60, patience = 4, batch = 8 }
""",
        "--set hidden=3",
        "new.csv",
    ),
    "codes": (
        """input plot: [N] of 4
input leaves: [N]
input x: [N, F] from ["zone", "potted", "height"]
input grade: [N] of C
h = concat([embedding(plot, 4, 2), x, (leaves % 3)[:, none]], axis=-1)
output probs = h |> dense(C) |> softmax
output guess = argmax(probs)
loss = cross_entropy(probs, grade)
data { train = "plants.csv", categorical = ["zone"] }
train { optimizer = sgd(lr=cosine(0.05), momentum=0.5), epochs = 8, batch = 16 }
""",
        "",
        "new.csv",
    ),
    "arrays": (
        """input x: [N, 3]
input count: [N]
input y: [N] of 2
output p = sigmoid(dense(x, 1)[:, 0] + count / 10)
loss = binary_cross_entropy(p, y)
metric auc = auc(p, y)
data { train = "arrays.npz", test = 0.25 }
train { optimizer = rmsprop(), epochs = 8, batch = 4, precision = "float64" }
""",
        "",
        "arrays.npz",
    ),
    "images": (
        """input image: [N, 4, 4, 1]
input label: [N] of C
output probs = image / 255 |> conv2d(2, 3) |> tanh |> flatten |> dense(C) |> softmax
loss = cross_entropy(probs, label)
data { train = "images" }
train { optimizer = adamw(lr=0.02), epochs = 8, batch = 2 }
""",
        "",
        "images",
    ),
    "series": (
        """input past: [N, 3] from "sales" at range(-3, 0)
input sales: [N]
output forecast = unscale(dense(zscore(past), 1)[:, 0], sales)
loss = mse(forecast, sales)
data { train = "sales.csv", test = 0.2 }
train { optimizer = adam(lr=0.05), epochs = 8, batch = 8 }
""",
        "",
        "sales.csv",
    ),
    "curve": (
        """input day: [N]
input sales: [N]
param a = 50
param k = 0.01
output p = a * exp(k * day)
loss = sse(p, sales)
data { train = "sales.csv" }
train { optimizer = levenberg_marquardt() }
""",
        "",
        "sales.csv",
    ),
    # Later versions refuse these four as new text.
    "swapped": (
        """input x: [N, F] from ["leaves", "height", "colour"]
input weight: [N]
output p = x |> zscore |> dense(1)
loss = mse(weight, p)
metric r2 = r2(weight, p)
data { train = "plants.csv", validation = 0.25 }
train { optimizer = adam(lr=0.1), epochs = 8, batch = 8 }
""",
        "",
        "new.csv",
    ),
    "swapped-solver": (
        """input x: [N, F] from ["leaves", "height", "colour"]
input weight: [N]
output p = dense(x, 1)
loss = mse(p, weight)
metric r2 = r2(weight, p)
data { train = "plants.csv", validation = folds(3) }
""",
        "",
        "new.csv",
    ),
    "softmax-of-one": (
        """input x: [N, 3]
input y: [N]
output p = x |> dense(1) |> softmax
loss = mse(p, y)
data { train = "arrays.npz" }
train { epochs = 8, batch = 4 }
""",
        "",
        "arrays.npz",
    ),
    "zero-targets": (
        """input x: [N, 3]
input shares: [N, 2]
output p = x |> dense(2) |> softmax
loss = cross_entropy(p, shares)
metric accuracy = accuracy(p, shares)
data { train = "arrays.npz" }
train { optimizer = adam(lr=0.05), epochs = 8, batch = 4 }
""",
        "",
        "arrays.npz",
    ),
}
SWEEPS = {"table": "--set hidden=2,3,4", "swapped": "--set train.optimizer=adam(lr=0.01),adam(lr=0.03),adam(lr=0.1)"}
PICKLED = ["table", "swapped"]

# The command line, with Ctrl-C after step 11 of the given fit. A solver has no steps to stop at, so it is killed.
STOPPED = """
import os, sys
from graphdl.cli import main
from graphdl.training import loop, solvers
fits = int(sys.argv.pop(1))
def report(self, is_over):
    global fits
    fits -= self._run.step == 11
    if not fits:
        raise KeyboardInterrupt
loop.Loop._report, loop.Pace.record = report, lambda *_: None
solvers.search.Search.__init__ = lambda *_, **__: os._exit(130)
main()
"""


def write_data(rng):
    def plants(count):
        lines = ["kind,leaves,height,colour,potted,plot,zone,grade,weight"]
        for row in range(count):
            kind = row % 3
            leaves, height = rng.integers(2, 9) + 2 * kind, round(rng.normal(2 + kind, 0.8), 2)
            cells = [["fern", "moss", "reed"][kind], leaves, height, rng.choice(["red", "green", "blue"])]
            cells += [rng.choice(["true", "false"]), rng.integers(4), rng.choice(["007", "012", "130"])]
            cells += [[1, 2, 10][kind], round(0.2 * leaves + 0.3 * height + rng.normal(0, 0.2), 2)]
            if row % 4 == 1:
                cells[1 + row // 4 % 3] = ["", "NA"][row // 4 % 2]
            lines.append(",".join(map(str, cells)))
        return "\n".join(lines) + "\n"

    Path("plants.csv").write_text(plants(48) + ",5,2.5,red,true,1,007,,\n")
    Path("new.csv").write_text(plants(10))
    sales = [f"{day},{round(80 * np.exp(0.03 * day) + rng.normal(0, 4))}\n" for day in range(30)]
    Path("sales.csv").write_text("day,sales\n" + "".join(sales))
    x = rng.normal(size=(16, 3)).astype("float32")
    y = (x[:, 0] + rng.normal(size=16) > 0).astype("int64")
    shares = np.eye(2, dtype="uint8")[y] * (np.arange(16) % 4 > 0)[:, None]
    np.savez("arrays.npz", x=x, y=y, count=rng.integers(-5, 5, 16, dtype="int32"), shares=shares)
    for number in range(4):
        folder = Path("images", ["dark", "light"][number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(128, size=(4, 4)) + 128 * (number % 2)
        Image.fromarray(pixels.astype("uint8")).save(folder / f"{number}.png")


def result(line):
    command = [sys.executable, "-m", "graphdl", *line.split(), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def record(command, name, stopped_fit):
    """Leave a finished and an interrupted folder. The command ends with the same result in both."""
    ended = result(f"{command} --out finished/{name}")
    line = f"{stopped_fit} {command} --out interrupted/{name}"
    assert subprocess.run([sys.executable, "-c", STOPPED, *line.split()]).returncode == 130
    shutil.copytree(f"interrupted/{name}", "resumed")
    resumed = result(f"{command} --out resumed --resume")
    shutil.rmtree("resumed")
    assert resumed.get("best", resumed)["params"] == ended.get("best", ended)["params"]
    return {"command": command, "result": ended}


def uses(saved, data):
    return {"data": data, "predict": result(f"predict {saved} {data}"), "eval": result(f"eval {saved} {data}")}


def main():
    write_data(np.random.default_rng(0))
    Path("blocks.dlm").write_text(BLOCKS)
    expected = {}
    for name, (text, options, data) in MODELS.items():
        Path(f"{name}.dlm").write_text(text)
        expected[name] = record(f"run {name}.dlm {options}".strip(), name, 1) | uses(f"finished/{name}", data)
    for model, options in SWEEPS.items():
        name = f"{model}-sweep"
        expected[name] = record(f"sweep {model}.dlm {options} --jobs 1", name, 2)
        expected[name] |= uses(f"finished/{name}/best", MODELS[model][2])
        # The only edit: a sweep notes where its winner is.
        ledger = Path("finished", name, "trials.jsonl")
        text = ledger.read_text().replace(str(Path.cwd()), "/project")
        ledger.write_text(text.replace(f'"{platform.node()}"', '"host"'))
    for name in PICKLED:
        Path(f"{name}.pickle").write_bytes(pickle.dumps(graphdl.load(f"finished/{name}")))
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items())
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
