import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from graphdl import load

TABLE = "a,y\n" + "".join(f"{a},{2 * a + a % 3}\n" for a in range(12))
MODEL = """
import "part.dlm"
const k = 1
input a: [N]
input y: [N]
param w = 0
output p = scaled(a, w * k)
loss = mse(p, y)
data { train = "data/t.csv", validation = "data/v.csv", test = {a: "data/a.csv", y: "data/y.csv"} }
train { optimizer = sgd(lr=0.001), epochs = 1 }
"""
PICTURES = """
input x: [N, 2, 2, 1] from "image"
param w = 1
output p = x * w
loss = mse(p, x)
data { train = "photos" }
train { epochs = 1 }
"""
NAMED = ["home/m.dlm", "home/part.dlm", *(f"home/data/{name}.csv" for name in "tvay")]


@pytest.fixture
def graphdl(graphdl):
    """A project in `home`, which is not the working folder, so that paths start in different places."""
    Path("home/data").mkdir(parents=True)
    Path("home/m.dlm").write_text(MODEL)
    Path("home/part.dlm").write_text("block scaled(x, w) { return x * w }\n")
    for name in (*NAMED[2:], "new.csv", "given.csv"):
        Path(name).write_text(TABLE)
    return lambda line: graphdl(line + " --backend numpy" * (not line.startswith(("graph", "export"))))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(graphdl, line):
    before, outcome = contents(), graphdl(line)
    assert outcome.status == 1 and ("nothing can be written there" in outcome.err or "cannot go into" in outcome.err)
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        ("predict run new.csv", "csv"),
        ("predict run/model.safetensors new.csv", "npz"),
        ("report run", "html"),
        ("export run", "onnx"),
        ("graph run", "dot"),
        ("run run --data new.csv", "csv"),
        ("graph home/m.dlm --data given.csv", "dot"),
        ("run home/m.dlm --data given.csv", "csv"),
    ],
)
def test_no_command_follows_a_link_to_a_file_of_the_model_or_its_run(graphdl, command, suffix):
    if suffix == "onnx":
        pytest.importorskip("onnx")
    assert graphdl("run home/m.dlm --data given.csv --out run").status == 0
    link = Path(f"link.{suffix}")
    for name in [*NAMED, "given.csv", "run/history.csv", "run/run.json", "run/model.safetensors"]:
        link.symlink_to(name)
        assert_refused(graphdl, f"{command} -o {link}")
        link.unlink()


@pytest.mark.parametrize("option", ["--data given.csv", "--input a=given.csv", "--set data.train=given.csv"])
@pytest.mark.parametrize("saved", ["run", "run/model.safetensors", "alias.safetensors"])
def test_predict_keeps_the_data_of_the_run(graphdl, option, saved):
    assert graphdl(f"run home/m.dlm {option} --out run").status == 0
    Path("alias.safetensors").symlink_to("run/model.safetensors")
    Path("hard.csv").hardlink_to("given.csv")
    for name in ("given.csv", "hard.csv", "new.csv", "home/data/t.csv", "home/../home/data/y.csv"):
        assert_refused(graphdl, f"predict {saved} new.csv -o {name}")


@pytest.mark.parametrize("state", ["from Python", "moved", "damaged record", "no record"])
def test_a_saved_model_that_does_not_know_its_folder_keeps_what_its_paths_could_mean(graphdl, state):
    saved = Path("far/away/run")
    saved.parent.mkdir(parents=True)
    if state == "from Python":
        saved.mkdir()
        (model := load("home/m.dlm", backend="numpy")).fit()
        model.save(saved)
    elif state == "moved":
        graphdl("run home/m.dlm --out run")
        shutil.move("run", saved)
    else:
        graphdl(f"run home/m.dlm --out {saved}")
        (saved / "run.json").unlink() if state == "no record" else (saved / "run.json").write_text("[")
    assert_refused(graphdl, f"predict {saved} new.csv -o home/data/t.csv")
    for _ in range(2):
        assert graphdl(f"predict {saved} new.csv -o t.csv").status == 0


def test_another_file_of_the_same_name_is_replaced(graphdl):
    graphdl("run home/m.dlm --out run")
    Path("data").mkdir()
    Path("data/t.csv").write_text("old")
    assert graphdl("predict run new.csv -o data/t.csv").status == 0
    assert Path("data/t.csv").read_text().startswith('"p"')


def test_images_of_the_training_folder_are_kept(graphdl):
    for folder in ("photos/p", "others"):
        Path(folder).mkdir(parents=True)
        Image.fromarray(np.full((2, 2), len(folder), np.uint8)).save(f"{folder}/a.png")
    Path("i.dlm").write_text(PICTURES)
    assert graphdl("run i.dlm --out run").status == 0
    Path("link.csv").symlink_to("photos/p/a.png")
    for destination in ("photos", "photos/p/a.png", "photos/p/b.png", "link.csv"):
        assert_refused(graphdl, f"predict run others -o {destination}")
    for line in ("graph i.dlm -o photos/p/a.png", "graph run -o photos/graph.png"):
        assert_refused(graphdl, line)
    for line in ["predict run others -o out", "predict run others -o others/p.csv"] * 2:
        assert graphdl(line).status == 0


def test_a_run_does_not_put_its_record_in_place_of_its_data(graphdl):
    Path("run.json").write_text("".join(f'{{"a": {a}, "y": {a}}}\n' for a in range(5)))
    assert_refused(graphdl, "run home/m.dlm --data run.json --out .")


def test_a_sweep_keeps_the_data_and_is_kept_itself(graphdl):
    sweep = "sweep home/m.dlm --set k=1,2 --jobs 1 --out sweep"
    assert graphdl(sweep).status == 0
    for name in ("sweep/trials.csv", "home/data/t.csv"):
        assert_refused(graphdl, f"predict sweep/best new.csv -o {name}")
    Path("sweep/trials.csv").unlink()
    Path("sweep/trials.csv").symlink_to("../home/data/t.csv")
    assert_refused(graphdl, f"{sweep} --resume")
