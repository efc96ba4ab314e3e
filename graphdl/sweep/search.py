"""The next point to try in a space with ranges, by Optuna's tree-structured Parzen estimator."""

from collections.abc import Container, Iterable
from itertools import count

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from graphdl.sweep.space import Point, Range, Space
from graphdl.sweep.trial import Ranking, Trial

# So many are drawn at random, before there is anything to learn from.
_RANDOM_TRIALS = 10
_MOST_DRAWS = 20


class Search:
    """A suggestion depends only on its trial's number and on what came before, so a resumed sweep repeats it."""

    def __init__(self, space: Space, ranking: Ranking) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._ranking = space, ranking
        self._distributions = {name: _distribution(axis) for name, axis in space.axes.items()}
        self._study = optuna.create_study()
        self._known: set[int] = set()

    def learns_for(self, number: int) -> bool:
        return number > _RANDOM_TRIALS

    def suggest(self, number: int, finished: Iterable[Trial], tried: Container[tuple[str, ...]]) -> Point:
        """`tried` holds the values of every point so far, none of which is suggested again."""
        for trial in finished:
            self._learn(trial)
        for draw in range(_MOST_DRAWS):
            seed = number * _MOST_DRAWS + draw
            if draw or not self.learns_for(number):
                self._study.sampler = optuna.samplers.RandomSampler(seed)
            else:
                self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, constant_liar=False)
            asked = self._study.ask(self._distributions)
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            point = {name: _text(axis, asked.params[name]) for name, axis in self._space.axes.items()}
            if tuple(point.values()) not in tried:
                return point
        if not isinstance(self._space.size, int):
            return point
        return next(each for each in map(self._space.point, count()) if tuple(each.values()) not in tried)

    def _learn(self, trial: Trial) -> None:
        """One that failed counts as the worst, so that the search keeps away from it."""
        if trial.number not in self._known:
            self._known.add(trial.number)
            params = {name: _value(axis, trial.point[name]) for name, axis in self._space.axes.items()}
            cost = self._ranking.cost(trial)
            self._study.add_trial(optuna.create_trial(params=params, distributions=self._distributions, value=cost))


def _distribution(axis: list[str] | Range) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(axis)
    if axis.is_whole:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)


def _text(axis: list[str] | Range, value: float | str) -> str:
    return axis.text(float(value)) if isinstance(axis, Range) else str(value)


def _value(axis: list[str] | Range, text: str) -> float | str:
    return axis.number(text) if isinstance(axis, Range) else text
