"""Suggests points in a search space with ranges, by Optuna's tree-structured Parzen estimator."""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import count

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from graphdl.tuning.space import Point, Range, SearchSpace
from graphdl.tuning.trial import Ranking, Trial

_MOST_DRAWS = 20


@contextmanager
def without_optuna_logs() -> Iterator[None]:
    """Silence Optuna, and then give the caller's own studies their log level back."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


class Sampler:
    """Suggests each trial's settings from its number and the earlier results alone, so that resuming repeats them."""

    # So many are drawn at random, before there is anything to learn from.
    RANDOM_TRIALS = 10

    @without_optuna_logs()
    def __init__(self, space: SearchSpace, ranking: Ranking) -> None:
        self._space, self._ranking = space, ranking
        self._distributions = {name: _distribution(axis) for name, axis in space.axes.items()}
        self._study = optuna.create_study()
        self._known: set[int] = set()

    @without_optuna_logs()
    def suggest(self, number: int, finished: Iterable[Trial], tried: Container[tuple[str, ...]]) -> Point:
        """The settings of a trial. They are none of `tried`, which holds the values of every point so far."""
        for trial in finished:
            self._add_result(trial)
        for draw in range(_MOST_DRAWS):
            seed = number * _MOST_DRAWS + draw
            if draw or number <= self.RANDOM_TRIALS:
                self._study.sampler = optuna.samplers.RandomSampler(seed)
            else:
                self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, constant_liar=False)
            asked = self._study.ask(self._distributions)
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            drawn = ((name, axis, asked.params[name]) for name, axis in self._space.axes.items())
            point = {name: axis.text(value) if isinstance(axis, Range) else value for name, axis, value in drawn}
            if tuple(point.values()) not in tried:
                return point
        if not isinstance(self._space.size, int):
            return point
        return next(each for each in map(self._space.point, count()) if tuple(each.values()) not in tried)

    def _add_result(self, trial: Trial) -> None:
        """Tell the study of a trial. A failure counts as the worst score, so that the search keeps away from it."""
        if trial.number not in self._known:
            self._known.add(trial.number)
            tried = ((name, axis, trial.point[name]) for name, axis in self._space.axes.items())
            params = {name: axis.number(text) if isinstance(axis, Range) else text for name, axis, text in tried}
            cost = self._ranking.cost(trial)
            self._study.add_trial(optuna.create_trial(params=params, distributions=self._distributions, value=cost))


def _distribution(axis: list[str] | Range) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(axis)
    if axis.is_whole:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)
