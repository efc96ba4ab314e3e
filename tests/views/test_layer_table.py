import re

from graphdl.lang import ModelFile
from graphdl.views.check import layer_table
from graphdl.views.text import table

MODEL = "input x: [N, F]\nh = x |> dense(256) |> relu\noutput y = sum(dense(h, 10, bias=false), axis=1)"


def rows(text, **sizes):
    return [re.split(r"  +", line) for line in layer_table(ModelFile.from_text(text).elaborate(sizes)).splitlines()]


def test_layers_with_their_parameters_and_work():
    assert rows(MODEL, F=784)[1:] == [
        ["x", "input", "[N, 784]"],
        ["dense_1", "dense", "[N, 256]", f"{785 * 256:,}", f"{2 * 784 * 256 + 256:,}"],
        ["h", "relu", "[N, 256]", "256"],
        ["dense_2", "dense", "[N, 10]", "2,560", "5,120"],
        ["y", "sum", "[N]", "10"],
        ["total", "203,520", "407,050"],
    ]


def test_sizes_may_be_names():
    assert rows(MODEL)[-1] == ["total", "256*F+2816", "512*F+5642"]


def test_an_unused_parameter_is_counted():
    assert rows("param w: [3, 4]\noutput y = 1")[-1] == ["total", "12", "0"]


def test_columns_line_up_under_wide_and_combining_letters():
    assert table([["重", "1"], ["x\u0304", "20"]], text_columns=1) == "重   1\nx\u0304   20"
