"""Seeded random curve fits: peaks, decays, sigmoids and ratios, in units from 1e-9 to 1e9, with poor starts."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

# Each formula, with the powers of the units of x and y, and the range, of each parameter for x from 0 to 10.
FAMILIES = {
    "a * exp(-((x - m) / s) ** 2) + c": {
        "a": (0, 1, 1, 5),
        "m": (1, 0, 3, 7),
        "s": (1, 0, 0.7, 2),
        "c": (0, 1, 0.2, 1),
    },
    "a / (1 + ((x - m) / s) ** 2)": {"a": (0, 1, 1, 5), "m": (1, 0, 3, 7), "s": (1, 0, 0.5, 2)},
    "a * exp(-x / t) + c": {"a": (0, 1, 1, 5), "t": (1, 0, 1, 4), "c": (0, 1, 0.2, 1)},
    "a * exp(-k * x) + b * exp(-j * x)": {
        "a": (0, 1, 2, 5),
        "k": (-1, 0, 1.5, 3),
        "b": (0, 1, 1, 3),
        "j": (-1, 0, 0.1, 0.3),
    },
    "a / (1 + exp(-k * (x - m))) + c": {
        "a": (0, 1, 1, 5),
        "k": (-1, 0, 0.7, 3),
        "m": (1, 0, 3, 7),
        "c": (0, 1, 0.2, 1),
    },
    "a / (1 + (m / x) ** n)": {"a": (0, 1, 1, 5), "m": (1, 0, 2, 5), "n": (0, 0, 1, 3)},
    "a * x / (m + x)": {"a": (0, 1, 1, 5), "m": (1, 0, 0.5, 4)},
    "(a + b * x) / (1 + k * x ** 2)": {"a": (0, 1, 1, 3), "b": (-1, 1, 0.5, 2), "k": (-2, 0, 0.05, 0.5)},
}


class Curve(NamedTuple):
    formula: str
    data: dict
    truth: dict
    start: dict

    @property
    def text(self):
        params = "".join(f"param {name} = {value!r}\n" for name, value in self.start.items())
        return f"input x: [N]\ninput y: [N]\n{params}output p = {self.formula}\nloss = sse(p, y)"

    def residuals(self, values):
        with np.errstate(all="ignore"):
            return (
                eval(self.formula, {"exp": np.exp, **self.data, **dict(zip(self.truth, values, strict=True))})
                - self.data["y"]
            )

    def loss(self, values):
        return np.sum(self.residuals(values) ** 2)

    def polished_loss(self, values):
        """The loss of the nearest minimum, by SciPy in relative units."""
        values, unit = np.array(list(values), float), np.abs(self.data["y"]).max()
        with np.errstate(all="ignore"):
            found = least_squares(
                lambda z: self.residuals(z * values) / unit, np.ones(len(values)), ftol=1e-14, xtol=1e-14, gtol=1e-14
            )
        return self.loss(found.x * values)

    def scipy_loss(self):
        """What `least_squares` reaches from the start, with its defaults."""
        with np.errstate(all="ignore"):
            try:
                return self.loss(least_squares(self.residuals, list(self.start.values())).x)
            except ValueError:
                return np.inf


def random_curve(seed):
    random = np.random.default_rng(seed)
    formula = list(FAMILIES)[seed % len(FAMILIES)]
    x_unit, y_unit = 10.0 ** random.integers(-9, 10, 2)
    truth = {
        name: float(x_unit**along * y_unit**up * random.uniform(low, high))
        for name, (along, up, low, high) in FAMILIES[formula].items()
    }
    x = np.sort(random.uniform(0.05, 10, random.integers(25, 80))) * x_unit
    clean = Curve(formula, {"x": x, "y": 0}, truth, {}).residuals(truth.values())
    y = clean + random.normal(0, 0.01 * np.ptp(clean), len(x))
    start = {name: float(value * 5 ** random.uniform(-1, 1)) for name, value in truth.items()}
    return Curve(formula, {"x": x, "y": y}, truth, start)
