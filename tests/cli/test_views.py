"""The options of `graph` and `check`, and the loss curve."""

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from graphdl import load, loads
from graphdl.transforms import gradient_check
from graphdl.views.diagram import diagram, render

ROOT = Path(__file__).parents[2]
BACKPROP = (ROOT / "models/backprop.dlm").read_text("utf-8")
DEEP = "input h: [N, 8]\nfor i in range(50) {{ h = relu(dense(h, {})) }}\noutput y = h"


def texts(svg):
    return [element.text.strip() for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def nodes(text, **options):
    svg = ElementTree.fromstring(render(loads(text).diagram(**options), "svg"))
    return [[line.text for line in node.iterfind("{*}text")] for node in svg.iterfind(".//{*}g[@class='node']")]


def test_values_are_those_worked_by_hand():
    # z = 0 and p = 1/2, so the gradient by z is 2 * (p - 1) * p * (1 - p).
    shown = nodes(BACKPROP, values=True)
    assert ["z", "+", "= [0]", "grad [-0.25]"] in shown
    assert ["w", "= 0.5", "grad -0.5"] in shown
    assert ["x", "= [2]", "grad [-0.125]"] in shown
    assert ["∂loss / ∂w", "= -0.5"] in nodes(BACKPROP, values=True, backward=True)


def test_with_no_loss_gradients_are_of_the_output_by_named_numbers():
    shown = nodes("a = 2\nb = -3\noutput f = (a + b) * a", values=True)
    assert ["a", "2", "grad 1"] in shown and ["b", "-3", "grad 2"] in shown


def test_only_what_a_gradient_reaches_is_mirrored():
    shown = nodes("param a: []\nparam b: []\nloss = a * stop_gradient(b)", backward=True)
    assert ["∂loss / ∂a"] in shown and ["∂loss / ∂b"] not in shown


def test_gradients_go_back_along_edges_with_a_gradient_only():
    model = loads("param a: [2]\nloss = sum(concat([a, stop_gradient(a)]))")
    source = model.diagram(backward=True).source
    assert source.count("dir=back") == source.count(" -> ") // 2 == 3


def test_opened_blocks_nest():
    model = loads("input x: [N, 2]\nblock pair(x) { return dense(dense(x, 3), 1) }\noutput y = pair(x)")
    frames = re.findall(r"(?m)^(\t+)subgraph.*\n.*<b>(.*)</b>", model.diagram(expand=True).source)
    assert frames == [("\t", "pair_1"), ("\t\t", "dense_1"), ("\t\t", "dense_2")]


@pytest.mark.parametrize(
    ("line", "model", "message"),
    [
        ("--values", "param w: [17]\nloss = sum(w)", "but w has 17"),
        ("--values", "h = 1\nfor i in range(50) { h = sin(h) }\noutput y = h", "up to 40 nodes"),
        ("--values", "input x: [N]\noutput y = sum(x)", "data"),
        ("--backward", "input x: [N]\noutput y = x", "no loss"),
    ],
)
def test_what_cannot_be_drawn_is_refused(graphdl, line, model, message):
    outcome = graphdl(f"graph m.dlm {line}", model)
    assert outcome.status == 1 and message in outcome.err


def test_fifty_layers_fit_on_a_page():
    assert ["dense_1 … dense_50", "50 times: dense, relu", "3,600 parameters"] in nodes(DEEP.format("8"))
    svg = ElementTree.fromstring(render(loads(DEEP.format("8 + i")).diagram(), "svg"))
    assert max(map(float, svg.get("viewBox").split())) < 1200


@pytest.mark.parametrize("name", ["<script>", "<b>x</b>", "\\N", "[red]"])
def test_names_stay_text_in_gradients(name):
    graph = loads("param w: []\noutput y = w * w").declarations
    named = replace(graph, outputs={name: graph.outputs["y"]})
    assert f"∂{name} / ∂w" in texts(render(diagram(named, backward=True), "svg"))


def test_the_readme_shows_the_diagram_of_its_model():
    model = load(ROOT / "models/penguins.dlm")
    model.prepare()
    drawn, kept = render(model.diagram(), "svg"), (ROOT / "docs/penguins.svg").read_bytes()
    assert sorted(texts(kept)) == sorted(texts(drawn)), "graphdl graph models/penguins.dlm -o docs/penguins.svg"


def test_the_examples_on_the_page_of_diagrams(graphdl):
    graphdl("examples models")
    lines = re.findall(r"(?m)^graphdl (.*)", (ROOT / "docs/diagrams.md").read_text("utf-8"))
    assert [graphdl(line).status for line in lines] == [0] * 4


def test_notices_point_at_their_lines(graphdl):
    model = "input q: [N]\nparam a: []\nparam b: []\nparam c: []\nloss = a * stop_gradient(b)"
    outcome = graphdl("check m.dlm", model)
    found = re.findall(r"note: (?:the|no) (.*?)(?: is not|,).*\n.*m.dlm:(\d)", outcome.err)
    assert (outcome.status, found) == (0, [("input q", "1"), ("gradient reaches b", "3"), ("parameter c", "4")])


@pytest.mark.parametrize(
    "model",
    [
        BACKPROP,
        "param w: [3]\nloss = sum(relu(w) + abs(w))",
        "param w: [3] = 2\nloss = sum(w * stop_gradient(w * w))",
        "input x: [N]\noutput y = sum(log(x))",
        "input x: [N, F]\ninput y: [N] of C\n"
        "loss = cross_entropy(x |> zscore |> dense(4) |> batchnorm |> relu |> dropout(0.2) |> dense(C) |> softmax, y)",
    ],
)
def test_right_gradients_pass(graphdl, model):
    outcome = graphdl("check m.dlm --gradients", model)
    assert outcome.status == 0 and "agree with finite differences" in outcome.out, outcome.err


def test_a_wrong_gradient_fails(graphdl, monkeypatch):
    right = gradient_check.gradients
    monkeypatch.setattr(gradient_check, "gradients", lambda *given: [1.01 * each for each in right(*given)])
    outcome = graphdl("check m.dlm --gradients", BACKPROP)
    assert outcome.status == 1 and "by w disagrees" in outcome.err


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_curve_is_drawn_on_a_terminal(start, no_color):
    ours, theirs = pytest.importorskip("pty").openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm", "PYTHONUTF8": "1"}
    process = start("run m.dlm --backend numpy", BACKPROP, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while part := terminal.read(4096):
            shown += part
    assert process.wait() == 0
    assert ("┤" in shown.decode()) == (b"\x1b" in shown) == (not no_color)


def test_a_piped_run_is_plain_and_loads_no_library_of_the_views():
    line = [sys.executable, "-X", "importtime", "-m", "graphdl", "run", ROOT / "models/penguins.dlm"]
    _, warm = (subprocess.run(line, capture_output=True, check=True, encoding="utf-8") for _ in range(2))
    loaded = set(re.findall(r"(?m)^import time:.*\| +(\w+)", warm.stderr))
    assert "numpy" in loaded
    assert not loaded & {"matplotlib", "graphviz", "pygraphviz", "pygments", "pygls", "networkx"}
    assert "┤" not in warm.stderr and "\x1b" not in warm.stderr + warm.stdout
