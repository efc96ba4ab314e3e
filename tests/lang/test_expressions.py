import random

import numpy as np
import pytest

from graphdl import GraphdlError, ops
from graphdl.graph import OPS
from graphdl.lang import ModelFile
from graphdl.transforms import evaluate, to_primitives

T = np.arange(24.0).reshape(2, 3, 4)


def value(text, **values):
    *lines, last = text.split("\n")
    graph = ModelFile.from_text("\n".join([*lines, f"output result = {last}"])).elaborate()
    return evaluate([graph.outputs["result"]], values, len(values.get("x", ())))[0]


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "2", "3", "0.5"])
    left, right = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    forms = ["{} + {}", "{} - {}", "{} * {}", "({}) * -{}", "{} / 4 + {}", "{} // 2 - {} % 3", "-({}) ** 2 + {}"]
    return rng.choice(forms).format(left, right)


@pytest.mark.parametrize("seed", range(30))
def test_arithmetic_is_pythons(seed):
    formula = random_formula(random.Random(seed), 4)
    expected = eval(formula, {"a": 5, "b": -1.5})
    assert value(f"a = 5\nb = -1.5\n{formula}") == pytest.approx(expected)
    assert value(f"input a: []\ninput b: []\n{formula}", a=np.array(5.0), b=np.array(-1.5)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "key",
    [
        *("1", "-1, 0", ":, 1:", "..., ::-1", "None, 0, :, None", "0:1, ::2, -3:-1", "[1, 0, 1]", ":, [2, -3]"),
        *("..., [0, 3]", "0, [1, 2]", "None, ..., [1], 2", ":, [[0, 1], [2, 0]], 1:", "1, 2, 3", "::"),
    ],
)
def test_indexing_is_numpys(key):
    expected = eval(f"T[{key}]")
    np.testing.assert_array_equal(value(f"input t: [2, 3, 4]\nt[{key}]", t=T), expected, strict=True)
    np.testing.assert_array_equal(value(f"t = {T.tolist()}\nt[{key}]"), expected, strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 ** 3 ** 2", 512),
        ("-2 ** -1", -0.5),
        ("0x10 + 60_000 + 1e-1 + .5 + 2.", 60018.6),
        ("0 < [0, 1, 2] < 2", [0, 1, 0]),
        ("3 > 2 > 2", 0),
        ("not [0, 2] or [0, 0]", [1, 0]),
        ("false and missing", 0),
        ("[1, 2] == [1, 3]", [1, 0]),
        ("1 if ones([2, 3]).shape == [2, 3] else missing", 1),
        ('1 if "same" in ["valid", "same"] and relu != tanh else 2', 1),
        ("1 if sqrt(2) > 2 else 2 if 0 else 3", 3),
        ("[-1, 4] |> relu |> maximum(1)\n  # a comment |> exp\n\n  |> sum".replace("\n", "\r"), 5),
        ("[[1, 2], [3, 4]].T[0]", [1, 3]),
        ("ragged = [[1, 2], [3]]\nragged[0] * len(ragged[1])", [1, 2]),
        ("k = 2\nzeros([k * 2, sqrt(9)]).shape", [4, 3]),
        ("a, b = 1, 2\nc, d = [b, a] * 10\nc - d", 10),
        ("t = 0\nfor a, b in [[1, 2], [3, 4]] { t = t + a * b }\nt", 14),
        ("if 1 > 2 { k = 1 }\nelse if true { k = 2 } else { k = 3 }\nk", 2),
        ("block f(x, by=x + 1) { return x * by }\nf(2) + f(2, by=10)", 26),
        ("block f(n) { return 1 if n == 0 else n * f(n - 1) }\nf(5)", 120),
        ("block f(x) { return x, 2 * x }\na, b = f([1, 2])\na + b + f(1)[1]", [5, 8]),
        ("state = 2; update = 3; input = 4; data = 5\nstate * update + input + data", 15),
        ("x̄ = 2; ﬁ = 3; µ = 4\nx̄ * fi * μ", 24),
        ("concat([[1, 2], [3]])", [1, 2, 3]),
    ],
)
def test_value(text, expected):
    np.testing.assert_allclose(value(text), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 3\ny = x ** 2\ngrad(y, x)", 6),
        ("const k = 3\nconst m = 2 * k\ngrad(m * k, k)", 12),
        ("a = 2; b = 2\ngrad(a * a + b, b)", 1),
        ("v = [1, 2]\ngrad(v[0] * v[1] + sum(v), v)", [3, 2]),
        ("v = [1, 2]\nt = 0\nfor e in v { t = t + e ** 3 }\ngrad(t, v)", [3, 12]),
        ("x = 2\nv = [x, 3 * x]\ngrad(v * v, x)", 40),
        ("a = exp(0)\nb = a\n[grad(a + 2 * b, a), grad(a + 2 * b, b)]", [3, 2]),
        ("a = exp(0)\nb = exp(0) + 1\ngrad(a * b, [a, b])", [2, 1]),
        ("block gradient(y, x) { return grad(y, x) }\nt = 2\ngradient(t ** 3, t)", 12),
        ("block f(x) { return grad(x ** 2, x) }\nf(4)", 8),
        ("k = 2\ngrad(sum(ones([k]) * k), k)", 2),
    ],
)
def test_gradient_by_any_named_value(text, expected):
    np.testing.assert_allclose(value(text), expected)


def test_rows_as_a_number():
    assert value("input x: [N, 2]\nsum(x) / N + len(x) + x.shape[1]", x=np.ones((5, 2))) == 9


@pytest.mark.parametrize("choice", ["1 if training else 2", "2 if not training else 1", "2 - (training and true)"])
def test_training(choice):
    (node,) = ModelFile.from_text(f"output y = {choice}").elaborate().outputs.values()
    assert [evaluate(to_primitives([node], training))[0] for training in (True, False)] == [1, 2]


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.example and op.name != "interval"], ids=str)
def test_every_op_example_elaborates(op):
    inputs = "".join(f"input {name}: {list(shape)}\n" for name, shape in ops.EXAMPLE_SHAPES.items())
    rng = np.random.default_rng(0)
    values = {name: rng.uniform(0.5, 2, shape) for name, shape in ops.EXAMPLE_SHAPES.items()}
    assert np.isfinite(value(inputs + op.example, **values, **{"@seed": np.array(0.0), "@step": np.array(0.0)})).all()


def test_long_chains_do_not_recurse():
    assert value("x = 1\ngrad(" + " + ".join(["x"] * 2000) + ", x)") == 2000
    graph = ModelFile.from_text("input x: [N]\noutput y = x" + "\n |> relu" * 10_000).elaborate()
    assert graph.outputs["y"].origin.span.line == 10_002


@pytest.mark.parametrize(
    "call",
    [
        "dense(x, {})",
        "lstm(x, {})",
        "conv1d(x, {0}, {0}, stride={0})",
        "pca(x, {})",
        "polynomial(x, {})",
        "reshape(x, [N, {}, -1])",
        "x[:, {}]",
        "x[:, :{}]",
        "zeros([3, 4, 5][{}])",
    ],
)
def test_a_whole_number_may_be_written_with_a_point_or_a_division(call):
    def shape(size):
        text = f"const k = 4\ninput x: [N, 6]\noutput y = {call.format(size)}"
        return ModelFile.from_text(text).elaborate().outputs["y"].shape

    assert shape("2.0") == shape("k / 2") == shape("2")
    with pytest.raises(GraphdlError, match="whole number"):
        shape("2.5")
