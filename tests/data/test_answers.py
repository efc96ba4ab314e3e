"""What is to be predicted is never made up."""

import numpy as np
import pytest

import graphdl

X = np.arange(8.0)
Y = np.array([1, 3, np.nan, 8, 8, np.nan, 14, 15])
KNOWN = ~np.isnan(Y)
LINE = "input x: [N]; input y: [N]; param a = 0; param b = 0; output p = a * x + b; output residual = y - p; loss = "


@pytest.mark.parametrize("loss", ["mse(p, y)", "sum(residual ** 2)", "sse(y, p) + 0 * l2(a)"])
def test_an_output_that_reads_the_answer_changes_no_fit(loss):
    table = [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)]
    model = graphdl.loads(LINE + loss)
    model.fit(table)
    np.testing.assert_allclose([model.params["a"], model.params["b"]], np.polyfit(X[KNOWN], Y[KNOWN], 1))
    assert "dropped 2 rows with no y" in model.notices[0]
    results = model.predict(table)
    assert np.isfinite(results["p"]).all()
    np.testing.assert_array_equal(np.isfinite(results["residual"]), KNOWN)
    assert model.evaluate(table) == model.evaluate([row for row in table if not np.isnan(row["y"])])


def test_an_autoencoder_may_have_its_gaps_filled():
    model = graphdl.loads(
        "input y: [N]; param a = 1; output p = tanh(a * y); loss = mse(p, y)", consts={"data.missing": "fill"}
    )
    assert model.prepare([{"y": y} for y in Y]).train.rows == len(Y)


def test_a_forecast_reads_no_value_that_is_still_unknown():
    model = graphdl.loads(
        'input past: [N, 2] from "y" at [-2, -1]; input y: [N]; output p = dense(past, 1); loss = mse(p, y)'
    )
    model.fit([{"y": y} for y in np.sin(X)])
    forecasts = model.predict([{"y": y} for y in [*np.sin(X), None, None, None]])["p"][-3:, 0]
    np.testing.assert_allclose(forecasts, [np.sin(8), np.nan, np.nan])
