"""The commands, each as a whole process beside a script, and saving and loading. Sizes are layers, or rows."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import graphdl
from tools.benchmark.features.common import CLASSIFIER, Feature, Jobs, deep_text, table
from tools.benchmark.measure import tuned

_PIPELINE = """
import sys, joblib, pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
x = pd.read_csv("t.csv")
y = x.pop("kind")
if sys.argv[1] == "run":
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder=SimpleImputer(strategy="median"))
    model = make_pipeline(columns, StandardScaler(), MLPClassifier((47,), "tanh", batch_size=32, max_iter=1))
    joblib.dump(model.fit(x, y), "model.joblib")
model = joblib.load("model.joblib")
probs = pd.DataFrame(model.predict_proba(x), columns=model.classes_)
guess = model.classes_[probs.to_numpy().argmax(1)]
if sys.argv[1] == "predict":
    probs.assign(guess=guess).to_csv("out.csv", index=False)
else:
    print(log_loss(y, probs), accuracy_score(y, guess))
"""
_TORCH_EXPORT = """
import sys, torch
class Layer(torch.nn.Linear):
    def forward(self, h):
        return h + super().forward(h).tanh()
net = torch.nn.Sequential(*(Layer(19, 19) for _ in range(int(sys.argv[1]))), torch.nn.Linear(19, 1))
torch.onnx.export(net, (torch.zeros(2, 19),), "theirs.onnx", dynamo=False)
"""


def python_command(folder: Path, *words: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, words)]
    return partial(subprocess.run, command, cwd=folder, env=tuned(), check=True, capture_output=True)


def graphdl_command(folder: Path, line: str) -> Callable[[], object]:
    return python_command(folder, "-m", "graphdl", *line.split())


def _on_text(line: str, layers: int, folder: Path) -> Jobs:
    (folder / "m.dlm").write_text(deep_text(layers))
    return graphdl_command(folder, line), None


def _export(layers: int, folder: Path) -> Jobs:
    graphdl.loads(deep_text(layers)).save(folder / "m.safetensors")
    return graphdl_command(folder, "export m.safetensors -o m.onnx"), python_command(
        folder, "-c", _TORCH_EXPORT, layers
    )


def _import(layers: int, folder: Path) -> Jobs:
    _export(layers, folder)[1]()

    def job() -> None:
        graphdl_command(folder, "import theirs.onnx -o new.dlm")()
        for path in folder.glob("new.*"):
            path.unlink()

    return job, None


def _on_table(line: str, rows: int, folder: Path) -> Jobs:
    (folder / "m.dlm").write_text(CLASSIFIER)
    table(rows).to_csv(folder / "t.csv", index=False)
    command = line.split()[0]
    if command != "run":
        graphdl_command(folder, "run m.dlm --data t.csv --out saved")()
    if command == "report":
        return graphdl_command(folder, line), None
    if command != "run":
        python_command(folder, "-c", _PIPELINE, "run")()
    return graphdl_command(folder, line), python_command(folder, "-c", _PIPELINE, command)


def _storage(is_saving: bool, width: int, folder: Path) -> Jobs:
    """Sizes are parameters. The peer too makes sure that its file has reached the disk."""
    import os

    import torch

    width = round((width / 4) ** 0.5)
    model = graphdl.loads(deep_text(4, width))
    net = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4)))

    def save() -> None:
        with (folder / "theirs.pt").open("wb") as stream:
            torch.save(net.state_dict(), stream)
            os.fsync(stream.fileno())

    def load() -> None:
        fresh = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4)))
        fresh.load_state_dict(torch.load(folder / "theirs.pt"))

    model.save(path := folder / "m.safetensors"), save()
    return (partial(model.save, path), save) if is_saving else (partial(graphdl.load, path), load)


def _in_python(call: Callable[[graphdl.Model], object], layers: int, _: Path) -> Jobs:
    """Each text is new, so that nothing is remembered of it."""
    numbers = itertools.count()
    return lambda: call(graphdl.loads(f"{deep_text(layers)} # {next(numbers)}")), None


_ON_TEXT = {"check": "check m.dlm", "check-gradients": "check m.dlm --gradients", "fmt": "fmt m.dlm"}
_ON_TEXT |= {"graph": "graph m.dlm -o m.svg", "graph-backward": "graph m.dlm --expand --backward -o m.svg"}
_ON_TABLE = {"run": "run m.dlm --data t.csv", "predict": "predict saved t.csv -o out.csv"}
_ON_TABLE |= {"eval": "eval saved t.csv", "report": "report saved"}
_IN_PYTHON = {"loads": lambda model: model.params, "model.graph": lambda model: model.graph}
_IN_PYTHON |= {"model.diagram": lambda model: model.diagram()}
FEATURES = {
    **{name: Feature(partial(_on_text, line), "", 2, 20) for name, line in _ON_TEXT.items()},
    **{
        name: Feature(partial(_on_table, line), "scikit-learn" * (name != "report"), 300, 50_000)
        for name, line in _ON_TABLE.items()
    },
    "export": Feature(_export, "PyTorch", 2, 20),
    "import": Feature(_import, "", 2, 20),
    **{name: Feature(partial(_in_python, call), "", 2, 20) for name, call in _IN_PYTHON.items()},
    "save": Feature(partial(_storage, True), "PyTorch", 1_000, 2_000_000),
    "load": Feature(partial(_storage, False), "PyTorch", 1_000, 2_000_000),
}
