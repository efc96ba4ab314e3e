"""Large initial values, which are computed a block at a time."""

import numpy as np
import pytest

import graphdl

COUNT = 70_000
RAMP = np.arange(COUNT)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (f"arange({COUNT})", RAMP),
        (f"sqrt(arange({COUNT}))", np.sqrt(RAMP)),
        (f"arange({COUNT}) ** 2", RAMP**2),
        (f"arange({COUNT}) ** 5", RAMP**5.0),
        (f"linspace(0, 1, {COUNT})", np.linspace(0, 1, COUNT)),
        (f"arange({COUNT})[::-1] % 7", RAMP[::-1] % 7),
        ("3", np.full(COUNT, 3)),
    ],
)
def test_a_large_initial_value_is_whole_and_in_order(start, expected):
    model = graphdl.loads(f"param w: [{COUNT}] = {start}; loss = sum(w)", precision="float64")
    np.testing.assert_allclose(model.params["w"], expected, rtol=1e-14)
