import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphdl
from graphdl.data import Dataset

MODEL = "input x: [N, 64]\noutput p = x |> dense(256) |> relu |> dense(256) |> relu |> dense(3)"
BATCHES = [{"x": np.random.default_rng(rows).normal(size=(rows, 64))} for rows in (1, 7, 300, 2000)] * 8


def answers(model, each=map):
    return list(each(lambda batch: model.predict(batch)["p"].tobytes(), BATCHES))


def test_eight_threads_get_the_answers_of_one():
    with ThreadPoolExecutor(8) as pool:
        assert answers(graphdl.loads(MODEL, threads=2), pool.map) == answers(graphdl.loads(MODEL, threads=1))


def test_a_prediction_may_be_overtaken_by_the_very_first():
    model, rows = graphdl.loads(MODEL), BATCHES[0]

    class Slow(dict):
        def __getitem__(self, name):
            model.predict(Dataset(rows, 1))
            return rows[name]

    overtaken = model.predict(Dataset(Slow(rows), 1))
    np.testing.assert_array_equal(overtaken["p"], model.predict(rows)["p"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_a_forked_child_gets_the_answers_of_its_parent():
    model, expected = graphdl.loads(MODEL, threads=2), answers(graphdl.loads(MODEL, threads=1))
    assert answers(model) == expected  # which starts the thread pool
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(answers(model) != expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert answers(model) == expected
