import itertools
import random

import pytest

from graphdl import GraphdlError
from graphdl.tuning.space import Range, SearchSpace


def axis(text):
    return SearchSpace.of([("k", text)]).axes["k"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1, 2,2 ,3", ["1", "2", "3"]),
        ("adam(lr=0.1, betas=[0.8, 0.9]),sgd(lr=0.1)", ["adam(lr=0.1, betas=[0.8, 0.9])", "sgd(lr=0.1)"]),
        ("[8,4],[16]", ["[8,4]", "[16]"]),
        ("\"a,(b\",'1..2'", ['"a,(b"', "'1..2'"]),
        ("it's,that's", ["it's", "that's"]),
        ("../a.csv,2024/../b.csv", ["../a.csv", "2024/../b.csv"]),
    ],
)
def test_values_split_at_outer_commas(text, values):
    assert axis(text) == values


def test_ranges():
    assert axis("-2..8") == Range(-2, 8, True, False, "", "")
    assert axis("0.0..1") == Range(0, 1, False, False, "", "")
    assert axis("adam(lr=1e-4..0.1:log, eps=1)").text(0.00123456) == "adam(lr=0.001235, eps=1)"


@pytest.mark.parametrize("text", ["3..1", "1..1", "0..1:log", "1..5:lin", "1...5", "1..", "1..3,5", "1,,2", "1..1e999"])
def test_mistakes(text):
    with pytest.raises(GraphdlError, match=r"(range|values) of k"):
        axis(text)


def test_rounding_stays_in_a_range_and_keeps_its_detail():
    draw = random.Random(0)
    for _ in range(300):
        low = draw.uniform(-1, 1) * 10 ** draw.randint(-8, 8)
        width = abs(low) * 10 ** draw.uniform(-6, 3)
        found, number = axis(f"{low!r}..{low + width!r}"), low + width * draw.choice([0, 1, draw.random()])
        rounded = found.number(found.text(number))
        assert low <= rounded <= low + width and abs(rounded - number) < width / 100


def test_a_grid_is_the_product_of_its_lists():
    space = SearchSpace.of([("a", "1,2"), ("fixed", "[1,2]"), ("b", "x,y,z")])
    points = [tuple(space.point(at).values()) for at in range(space.trial_count(None))]
    assert points == list(itertools.product("12", "xyz"))
    assert space.fixed == {"fixed": "[1,2]"}


def test_a_huge_grid_is_refused():
    with pytest.raises(GraphdlError, match="at most 10,000"):
        SearchSpace.of([(f"k{number}", "1,2,3") for number in range(1000)]).trial_count(None)
