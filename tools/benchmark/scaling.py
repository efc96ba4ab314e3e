"""Jobs for several processes: a training step on two ranks, and a sweep. Each gives graphdl's time or its peer's."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.benchmark.jobs import Job
from tools.benchmark.measure import ROOT, best_seconds, seconds, tuned
from tools.benchmark.networks import STANDARD

# Enough for a call to the other ranks to last as long as it does in a real run.
_SECONDS_PER_FIT = 2
_RATES = [round(10 ** (step / 8 - 4), 6) for step in range(20)]
_DIGITS = ROOT / "models/data/digits.csv"
_SWEPT = """
const lr = 0.001
input x: [N, 64] from rest
input digit: [N] of 10
output p = x |> zscore |> dense(64) |> relu |> dense(10) |> softmax
loss = cross_entropy(p, digit)
metric accuracy = accuracy(p, digit)
data {{ train = "{path}", test = 0.2, validation = folds(3) }}
train {{ optimizer = adam(lr=lr), epochs = 30, batch = 32 }}
"""
_GRID_SEARCH = """
import pandas as pd
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
x = pd.read_csv({path!r})
y = x.pop("digit")
x, x_test, y, y_test = train_test_split(x.to_numpy("float32"), y, test_size=0.2, stratify=y, random_state=0)
network = MLPClassifier((64,), alpha=0, batch_size=32, max_iter=30, n_iter_no_change=30)
grid = {{"mlpclassifier__learning_rate_init": {rates}}}
print(GridSearchCV(make_pipeline(StandardScaler(), network), grid, cv=3, n_jobs=-1).fit(x, y).score(x_test, y_test))
"""


def step_on_ranks(is_ours: bool, name: str, peer: str) -> float:
    """Two ranks of one thread each. The peer is one such rank of ours, or two of PyTorch's."""
    library, count = ("graphdl", 2) if is_ours else ("torch", 2) if peer == "torch" else ("graphdl", 1)
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as folder:
        command = [launcher, "-n", str(count), sys.executable, "-m", __name__, library, name, folder]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=tuned(), text=True).splitlines()[-1])


def _graphdl_rank(name: str, folder: str) -> None:
    from graphdl.backends import get_backend
    from graphdl.cluster import on_all_ranks
    from graphdl.model import Model
    from graphdl.training import BoundModel

    network = STANDARD[name]
    with on_all_ranks(lambda: get_backend(threads=1), name) as backend:
        Path(folder, "model.dlm").write_text(network.source())
        model = Model(BoundModel.load(Path(folder, "model.dlm"), {}, backend))
        data = model.prepare(dict(zip("xy", network.data(), strict=True)))
        model.fit(data, epochs=2, batch=network.batch)
        epochs = int(_SECONDS_PER_FIT / seconds(lambda: model.fit(data, epochs=1, batch=network.batch))) + 1
        print(best_seconds(lambda: model.fit(data, epochs=epochs, batch=network.batch)) / epochs / network.steps())


def _torch_rank(name: str, folder: str) -> None:
    """DistributedDataParallel, on gloo over loopback. mpiexec only starts the processes."""
    import torch

    from tools.benchmark.with_torch import loss, module

    network, rank, count = STANDARD[name], int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", Path(folder, "store").as_uri(), rank=rank, world_size=count)
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x, y = map(torch.from_numpy, network.data())
    net = torch.nn.parallel.DistributedDataParallel(module(network), gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)

    def epoch() -> None:
        for rows in torch.randperm(len(x)).view(-1, count, network.batch // count)[:, rank]:
            optimizer.zero_grad()
            loss(network, net, x.index_select(0, rows), y.index_select(0, rows)).backward()
            optimizer.step()

    best = best_seconds(epoch, budget=0, least=10)
    torch.distributed.destroy_process_group()
    if rank == 0:
        print(best / network.steps())


def sweep(is_ours: bool) -> float:
    """20 learning rates with 3 folds, the final fit and the test score, as a whole process with an empty cache."""
    rates = ",".join(map(str, _RATES))
    script = _GRID_SEARCH.format(path=str(_DIGITS), rates=_RATES)
    words = ["-m", "graphdl", "sweep", "model.dlm", "--set", f"lr={rates}"] if is_ours else ["-c", script]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.dlm").write_text(_SWEPT.format(path=_DIGITS))

        def run() -> None:
            variables = tuned() | {"GRAPHDL_CACHE": tempfile.mkdtemp(dir=folder)}
            subprocess.run([sys.executable, *words], cwd=folder, env=variables, check=True, capture_output=True)

        return best_seconds(run)


JOBS = {
    **{f"{name}-ranks": Job("one rank", step_on_ranks, (name, "graphdl")) for name in ("convnet", "mlp", "tabular")},
    "convnet-ddp": Job("torch DDP", step_on_ranks, ("convnet", "torch")),
    "sweep": Job("GridSearchCV", sweep, ()),
}

if __name__ == "__main__":
    {"graphdl": _graphdl_rank, "torch": _torch_rank}[sys.argv[1]](*sys.argv[2:])
