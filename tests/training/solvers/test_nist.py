"""NIST's Statistical Reference Datasets, read as they are published."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphdl

FOLDER = Path(__file__).parents[4] / "shared" / "data" / "nist"
pytestmark = [
    pytest.mark.skipif(not FOLDER.is_dir(), reason="needs NIST's files"),
    pytest.mark.parametrize("backend", ["native", "numpy"]),
]


def fitted(name, backend, body, columns=("x",), **settings):
    text = f"""
        input x: [N, {len(columns)}] from rest
        input y: [N]
        {body}
        data {{
            train = "{FOLDER / name}.dat"
            skip = 60, separator = " ", columns = {["y", *columns]}
        }}
    """
    model = graphdl.loads(text, backend=backend)
    history = model.fit(**settings)
    assert history.converged
    assert history.notices == []
    return [np.concatenate([value.ravel() for value in each.values()]) for each in (model.params, model.errors)]


def table(name):
    lines = re.findall(r"^\s+[Bb]\d+ [ =]+([-\d. E+]+)$", (FOLDER / f"{name}.dat").read_text(), re.MULTILINE)
    return np.array([line.split() for line in lines], float)


def digits(found, certified):
    return -np.log10(max(np.abs(found / certified - 1).max(), 1e-16))


@pytest.mark.parametrize("loss", ["sse", "mse"])
@pytest.mark.parametrize(
    ("name", "inputs", "degree", "wanted"),
    [("NoInt1", 1, 1, 14), ("Norris", 1, 1, 11), ("Longley", 6, 1, 9), ("Wampler1", 1, 5, 8), ("Filip", 1, 10, 6)],
)
def test_linear(backend, loss, name, inputs, degree, wanted):
    bias = "b = 0" if name == "NoInt1" else "param b = 0"
    body = f"{bias}\nparam w: [{inputs * degree}]\noutput p = polynomial(x, {degree}) @ w + b\nloss = {loss}(p, y)"
    values, errors = fitted(name, backend, body, [f"x{i}" for i in range(inputs)])
    # Wampler1 has no noise, and so its certified deviations are 0.
    np.testing.assert_allclose(errors, table(name)[:, 1], rtol=1e-5, atol=1e-8 * (name == "Wampler1"))
    found = digits(values, table(name)[:, 0])
    print(f"{name} {backend} {loss}: {found:.1f} digits")
    assert found >= wanted


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(
    ("name", "formula", "wanted"),
    [("Misra1a", "b1 * (1 - exp(-b2 * x))", 9), ("Chwirut2", "exp(-b1 * x) / (b2 + b3 * x)", 7)],
)
def test_nonlinear(backend, start, name, formula, wanted):
    params = "".join(f"param b{i} = {value}\n" for i, value in enumerate(table(name)[:, start], 1))
    body = f"{params}output p = {formula}\nloss = sse(p, y)"
    values, errors = fitted(name, backend, body)
    assert digits(errors, table(name)[:, 3]) >= 5
    found = digits(values, table(name)[:, 2])
    print(f"{name} {backend} start {start + 1}: {found:.1f} digits")
    assert found >= wanted
