import ast
import re
from pathlib import Path

import numpy as np
import pytest

from graphdl.data import read_settings
from graphdl.lang import ModelFile
from graphdl.lang.elaborate.builtins import builtin_names, standard_block, standard_texts
from graphdl.lang.elaborate.literals import WORDS
from graphdl.lang.syntax import limits
from graphdl.ops import EXAMPLE_SHAPES
from graphdl.transforms import evaluate

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "language.md").read_text(encoding="utf-8")
REFERENCE = re.findall(r"(?m)^\| `(\w+).* \| `(.*)` \|$", (DOCS / "functions.md").read_text(encoding="utf-8"))
EXAMPLES = re.findall(r"```dlm\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(text):
    file = ModelFile.from_text(text)
    graph = file.elaborate({"F": 3, "C": 2})
    read_settings(graph.header)
    assert list(graph.outputs) == list(file.elaborate().outputs) == re.findall(r"^output (\w+)", text, re.MULTILINE)
    for name, stated in re.findall(r"output (\w+) = .*# gives (.*)", text):
        np.testing.assert_allclose(evaluate([graph.outputs[name]])[0], ast.literal_eval(stated))


def test_every_limit_is_stated():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    for limit in (value for value in vars(limits).values() if isinstance(value, limits.Limit)):
        assert f"| {limit.name} | {limit.most:,} {limit.unit} |" in page


def test_every_standard_block_is_found_and_documented():
    text = next(iter(standard_texts().values())).string
    assert list(standard_texts()) == re.findall(r"block (\w+)\(", text)
    assert all("Example: " in standard_block(name).doc for name in standard_texts())


def test_the_reference_lists_every_function_once():
    constants = {"N", "pi", "inf", "training", *WORDS}
    assert sorted(name for name, _ in REFERENCE) == sorted(name for name in builtin_names() if name not in constants)


@pytest.mark.parametrize(("name", "example"), REFERENCE, ids=dict(REFERENCE))
def test_an_example_in_the_reference_uses_its_function_and_builds(name, example):
    assert re.search(rf"\b{name}\b", example)
    inputs = "".join(f"input {tensor}: {list(shape)}\n" for tensor, shape in EXAMPLE_SHAPES.items())
    ModelFile.from_text(f"{inputs}output y = {example}").elaborate()
