import re
from dataclasses import replace
from xml.etree import ElementTree

import networkx as nx
import pytest

from graphdl.errors import GraphdlError
from graphdl.lang import ModelFile
from graphdl.views.diagram import diagram, render
from graphdl.views.layers import fold

MODEL = """
input x: [N, F]
input y: [N]
param w: [8]
block pair(x) { return x |> dense(8) |> relu |> dense(8) }
h = tanh(pair(x, name="encoder"))
output ŷ = h @ w
loss = mse(ŷ, y)
metric error = mae(ŷ, y)
"""


def graph_of(text):
    return ModelFile.from_text(text).elaborate()


def texts_in_svg(graph, **options):
    svg = ElementTree.fromstring(render(diagram(graph, **options), "svg"))
    return [element.text.strip() for element in svg.iterfind(".//{*}text")]


def edges(text):
    return {(a.name or a.action, b.name or b.action) for a, b in fold(graph_of(text)).edges}


def test_blocks_are_folded_and_values_keep_their_names():
    chain = ["x", "encoder", "h", "ŷ", "loss"]
    assert edges(MODEL) == {*nx.utils.pairwise(chain), ("w", "ŷ"), ("y", "loss"), ("ŷ", "error"), ("y", "error")}
    shown = set(texts_in_svg(graph_of(MODEL)))
    assert {"encoder", "pair", "8*F+80 parameters", "tanh", "ŷ", "@", "[N, F]", "[N, 8]"} <= shown


def test_each_kind_has_its_own_look():
    looks = dict(re.findall(r"label=<<b>(.*?)</b>.*> (.*)]", diagram(graph_of(MODEL)).source))
    assert looks.pop("x") == looks["y"]
    assert len(set(looks.values())) == len(looks) == 7


def test_calls_that_share_parameters_are_drawn_apart_and_counted_once():
    layers = fold(graph_of('input h: [N, 2]\nfor i in range(3) { h = tanh(dense(h, 2, name="cell")) }\noutput y = h'))
    assert nx.is_arborescence(layers)
    assert [layer.parameters for layer in layers if layer.name == "cell"] == [6, 0, 0]


def test_a_parameter_that_is_used_outside_its_block_comes_from_that_block():
    assert ("dense_1", "loss") in edges("input x: [N, 2]\noutput y = dense(x, 1)\nloss = l2(dense_1.w)")


def test_a_block_that_only_passes_its_argument_on():
    assert nx.has_path(nx.DiGraph(edges("block same(x) { return x }\ninput x: [N]\noutput y = same(x)")), "x", "y")


def test_the_results_of_a_block_keep_their_names():
    model = "input x: [N, 2]\nh = dense(x, 3)\noutput y = dense(h, 1)"
    assert ("dense_2", "y") in edges(model)
    assert "h [N, 3]" in texts_in_svg(graph_of(model))


@pytest.mark.parametrize("name", ["node", "x̄", "<b>x</b>", "\\N", "[red]", '"&amp;'])
def test_names_stay_text(name):
    graph = graph_of("input x: [N]\noutput y = x < 1")
    assert {name, "<"} <= set(texts_in_svg(replace(graph, outputs={name: graph.outputs["y"]})))


def residual(depth):
    loop = f"for i in range({depth}) {{ h = h + tanh(dense(h, 3)) }}"
    return graph_of(f"input h: [N, 3]\n{loop}\noutput y = h\nloss = mean(y)")


def test_a_name_inside_a_block_is_not_a_step():
    layers = fold(graph_of("input x: [N, 2]\noutput y = relu(zscore(x))"), expand=True)
    steps = {(a.name or a.action, b.name or b.action) for a, b in layers.edges}
    assert steps == {("x", "-"), ("zscore_1.mean", "-"), ("-", "/"), ("zscore_1.scale", "/"), ("/", "y")}


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_a_long_model_wraps_and_keeps_its_labels_and_frames(expand, backward):
    options = {"expand": expand, "backward": backward}
    source = diagram(residual(20), **options).source
    arrows = re.findall(r"(\w+) -> (\w+)", source)
    columns = source.count("cluster column")
    assert columns > 1
    assert nx.number_connected_components(nx.Graph(arrows)) == columns * (1 + backward)
    # A circle is named after the box that it stands for. With them joined up, the passes are whole again.
    joined = nx.Graph((a.split("_")[0], b.split("_")[0]) for a, b in arrows)
    assert nx.number_connected_components(joined) == 1 + backward
    shown = texts_in_svg(residual(20), **options)
    assert shown.count("[N, 3]") == source.count("  [N, 3]>")
    assert shown.count("backward pass") == columns * backward
    assert "dense_20" in shown


def test_too_large_a_picture_is_refused_but_its_dot_is_not():
    wide = graph_of("input x: [N]\n" + "".join(f"output y{at} = exp(x)\n" for at in range(1001)))
    for digraph, limit in [(diagram(wide), "1,000"), (diagram(residual(400), True, True), "5,000")]:
        with pytest.raises(GraphdlError, match=f"up to {limit} arrows"):
            render(digraph, "svg")
        assert render(digraph, "dot").startswith(b"digraph")
