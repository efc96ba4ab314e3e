"""With no epochs and no validation set, a network stops on rows that it holds out."""

import numpy as np
import pytest

import graphdl

TEXT = """input x: [N, 10]; input y: [N] of 2
output p = x |> dense(64) |> relu |> dense(2) |> softmax; loss = cross_entropy(p, y)
"""


def noisy(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 10))
    return {"x": x, "y": (x[:, 0] + random.normal(size=rows) > 0) * 1}


def test_a_network_does_not_overfit_by_default():
    stopped, unstopped, new = graphdl.loads(TEXT), graphdl.loads(TEXT), noisy(3000, 1)
    history = stopped.fit(noisy(200))
    assert (history.held_out_rows, history.best_epoch) == (40, 1 + history["validation_loss"].argmin())
    assert unstopped.fit(noisy(200), epochs=1000).held_out_rows == 0
    assert stopped.evaluate(new)["loss"] < np.log(2) < unstopped.evaluate(new)["loss"]


@pytest.mark.parametrize(
    ("text", "rows", "settings"),
    [
        (TEXT, 39, {}),
        (TEXT, 200, {"epochs": 3, "patience": 2}),
        (TEXT + "data { validation = 0.1 }", 200, {}),
        (TEXT.replace("|> dense(64) |> relu", ""), 200, {"optimizer": "adam(0.1)"}),
    ],
)
def test_nothing_is_held_out_otherwise(text, rows, settings):
    assert graphdl.loads(text).fit(noisy(rows), **settings).held_out_rows == 0


def test_a_run_that_is_given_more_epochs_keeps_its_rows(tmp_path):
    first = graphdl.loads(TEXT).fit(noisy(200), checkpoint=tmp_path)
    longer = graphdl.loads(TEXT).fit(noisy(200), checkpoint=tmp_path, resume=True, epochs=first.epochs + 5)
    assert (longer.epochs, longer.held_out_rows) == (first.epochs + 5, 40)
    np.testing.assert_array_equal(longer["mean_batch_loss"][: first.epochs], first["mean_batch_loss"])
