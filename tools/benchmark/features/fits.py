"""Fits with their standard errors, from the model's text and with no optimiser named. Sizes are rows."""

from functools import partial
from pathlib import Path

import numpy as np

import graphdl
from tools.benchmark.features.commands import graphdl_command, python_command
from tools.benchmark.features.common import Feature, Jobs

_COLUMNS = 11
_REGRESSIONS = {
    "OLS": "input y: [N]; output p = x @ w + b; loss = mse(p, y)",
    "Logit": "input y: [N]; output p = sigmoid(x @ w + b); loss = binary_cross_entropy(p, y)",
    "Poisson": "input y: [N]; output p = exp(x @ w + b); loss = poisson(p, y)",
}
_PEAK = """
input t: [N]; input y: [N]; param a = 2; param m = 4; param s = 1.5; param c = 0; param d = 0
output p = a * exp(-((t - m) / s) ** 2) + c + d * t; loss = sse(p, y)
"""
_SCRIPTS = {
    "statsmodels": """
import pandas as pd, statsmodels.api as sm
x = pd.read_csv("t.csv")
y = x.pop("y")
print(sm.OLS(y, sm.add_constant(x)).fit().summary())
""",
    "lmfit": """
import numpy as np, lmfit
t, y = np.loadtxt("t.csv", delimiter=",", skiprows=1).T
def peak(t, a=2, m=4, s=1.5, c=0, d=0):
    return a * np.exp(-(((t - m) / s) ** 2)) + c + d * t
print(lmfit.Model(peak).fit(y, t=t).fit_report())
""",
}


def _errors(text: str, data: dict) -> object:
    model = graphdl.loads(text)
    model.fit(data)
    return model.errors


def _regression_data(kind: str, rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, _COLUMNS)) @ (np.eye(_COLUMNS) + 0.2) * rng.uniform(0.5, 20, _COLUMNS) + 3
    z = (x - 3) @ (rng.normal(size=_COLUMNS) / x.std(0)) / 5 + 0.4
    draws = {"OLS": rng.normal(z), "Logit": rng.logistic(z) > 0, "Poisson": rng.poisson(np.exp(z))}
    return {"x": x, "y": draws[kind].astype(float)}


def _regression(kind: str, rows: int, _: Path) -> Jobs:
    import statsmodels.api as sm

    data = _regression_data(kind, rows)
    text = f"input x: [N, {_COLUMNS}]; param w: [{_COLUMNS}] = 0; param b = 0; {_REGRESSIONS[kind]}"
    design, quiet = sm.add_constant(data["x"]), {} if kind == "OLS" else {"disp": False}
    return partial(_errors, text, data), lambda: getattr(sm, kind)(data["y"], design).fit(**quiet).bse


def _peak(t: np.ndarray, a: float = 2, m: float = 4, s: float = 1.5, c: float = 0, d: float = 0) -> np.ndarray:
    return a * np.exp(-(((t - m) / s) ** 2)) + c + d * t


def _peak_data(rows: int) -> dict[str, np.ndarray]:
    t = np.linspace(0, 10, rows)
    return {"t": t, "y": _peak(t, 3.1, 4.7, 0.9, 0.5, -0.04) + np.random.default_rng(rows).normal(0, 0.1, rows)}


def _curve(rows: int, _: Path) -> Jobs:
    import lmfit

    data = _peak_data(rows)
    return partial(_errors, _PEAK, data), lambda: lmfit.Model(_peak).fit(data["y"], t=data["t"]).covar


def _run(peer: str, rows: int, folder: Path) -> Jobs:
    if peer == "lmfit":
        text, names, data = _PEAK, ["t", "y"], _peak_data(rows)
    else:
        text = f"input x: [N, F] from rest; param w: [F]; param b = 0; {_REGRESSIONS['OLS']}"
        names, data = [*(f"x{at}" for at in range(_COLUMNS)), "y"], _regression_data("OLS", rows)
    np.savetxt(folder / "t.csv", np.column_stack([*data.values()]), "%.6g", ",", header=",".join(names), comments="")
    (folder / "m.dlm").write_text(text)
    return graphdl_command(folder, "run m.dlm --data t.csv"), python_command(folder, "-c", _SCRIPTS[peer])


FEATURES = {
    **{
        f"errors-{kind.lower()}": Feature(partial(_regression, kind), "statsmodels", 300, 100_000)
        for kind in _REGRESSIONS
    },
    "errors-curve": Feature(_curve, "lmfit", 300, 100_000),
    "run-regression": Feature(partial(_run, "statsmodels"), "statsmodels", 30, 100_000),
    "run-curve": Feature(partial(_run, "lmfit"), "lmfit", 30, 100_000),
}
