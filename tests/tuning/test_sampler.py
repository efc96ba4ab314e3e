import math
from pathlib import Path

import pytest

from graphdl.tuning.space import SearchSpace
from graphdl.tuning.trial import BY_LOSS, Trial

pytest.importorskip("optuna")


def test_a_search_closes_in_on_the_best():
    from graphdl.tuning.sampler import Sampler

    search, trials = Sampler(SearchSpace.of([("k", "1e-6..1e6:log")]), BY_LOSS), []
    for number in range(1, 61):
        point = search.suggest(number, trials, ())
        distance = abs(math.log10(float(point["k"])) - 2)
        trials.append(Trial(number, point, {"loss": distance}) if distance < 6 else Trial(number, point, failure="no"))
    # At random, a sixth would be so near.
    assert sum(BY_LOSS.cost(trial) < 1 for trial in trials[20:]) > 40 / 3


def test_more_trials_go_on_as_one_longer_search_would(sweep, trained):
    line = "net.dlm --set 'train.optimizer=adam(lr=1e-4..1:log)' --json"
    sweep(f"{line} --trials 1")
    sweep(f"{line} --trials 12 --resume")
    resumed = sweep(f"{line} --trials 14 --resume").json
    assert trained == list(range(1, 15))
    assert resumed["trials"] == sweep(f"{line} --trials 14").json["trials"]
    assert Path("runs/net-sweep-1/earlier-best-1/model.safetensors").exists()


def test_no_point_is_tried_twice(sweep):
    trials = sweep("net.dlm --set epochs=1..6 --set lr=0.1,0.2 --trials 50 --json").json["trials"]
    points = sorted(tuple(trial["settings"].values()) for trial in trials)
    assert points == [(epochs, lr) for epochs in range(1, 7) for lr in (0.1, 0.2)]
