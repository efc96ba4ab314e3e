"""Running a local method until it has reached a minimum, with new starts wherever it stops short of one."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from graphdl.graph import Array, walk
from graphdl.ops.losses import binary_cross_entropy, cross_entropy
from graphdl.training.non_finite import explain_start
from graphdl.training.solvers.convergence import Diagnosis, Finding, Surface
from graphdl.training.solvers.problem import Problem, random_params

# Gets each better point and its loss, and says whether to go on.
OnStep = Callable[[Array, float], bool]
# Descends from a point until no step is better, or until it is told to stop.
Descent = Callable[[Array, OnStep], None]

_MOST_ROUNDS = 6
_HUGE = 1e30
_TRIAL_ITERATIONS = 100
_PERTURBATIONS = (0.1, 0.01, 0.5, 0.3, 0.2, 0.3, 0.5, 1)
# A new start must end this share of the loss lower, or it has only found the same minimum again.
_GAIN = 1e-9
# Each entry of a point with at most so many is tried at other orders of magnitude.
_MOST_RESCALED = 24
_DECADES = (-9, -7, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 9)


class Search:
    """The best point so far, which the model always holds."""

    def __init__(self, problem: Problem, surface: Surface, descend: Descent, iterations: int) -> None:
        self._problem, self._surface, self._descend, self._iterations = problem, surface, descend, iterations
        if not surface.loss(surface.start) < _HUGE and random_params(problem.evaluator.graph):
            # Random weights suit columns near 1. With larger ones, such as years, an exponential overflows.
            starts = [self._inside(surface.start * 0.1**power) for power in range(0, 20, 2)]
            surface.start = min(starts, key=lambda x: np.nan_to_num(surface.loss(x), nan=np.inf, posinf=np.inf))
        self.point, self._loss = surface.start, surface.loss(surface.start)
        if not np.isfinite(self._loss):
            raise explain_start(problem.evaluator, problem.train)
        self._floor = -_HUGE * max(1, abs(self._loss))
        self._random = np.random.default_rng(0)

    def run(self, pause: int, settle: Callable[[Array], tuple[Array, float]] | None = None) -> str | None:
        """Find a minimum, or give the reason why there is none here.

        If the first descent takes `pause` iterations, new starts are tried then too. `settle` cheaply improves one.
        """
        for _ in range(_MOST_ROUNDS):
            stop = min(self._iterations, self._problem.iterations + pause)
            self._descend(self.point, partial(self._accept, stop=stop))
            if self._loss < self._floor:
                return "the loss falls without limit; check its sign, or give the parameters bounds"
            is_paused, pause = self._problem.iterations >= stop, self._iterations
            diagnosis = self._surface.diagnose(self.point)
            if diagnosis.finding is Finding.MINIMUM or self._problem.iterations >= self._iterations:
                break
            if self._is_separated(diagnosis):
                return (
                    "some classes can be told apart without error, so the loss falls for ever as the weights grow; "
                    "a penalty, such as + 0.01 * l2(params()), gives it a minimum"
                )
            if not self._problem.iterations and diagnosis.finding < Finding.SLOPE and self._is_flat(diagnosis):
                return _FLAT_START
            near, far = self._perturbed(diagnosis), self._rescaled(diagnosis, settle)
            starts = chain(near, far) if diagnosis.finding is Finding.SADDLE else chain(far, near)
            if not self._restart(starts) and not is_paused:
                break
        else:
            diagnosis = self._surface.diagnose(self.point)
        return self._reason(diagnosis)

    def _accept(self, point: Array, loss: float, stop: int = 0) -> bool:
        self.point, self._loss = point, loss
        self._problem.accept(self._surface.params(point), loss)
        return self._problem.iterations < stop and loss >= self._floor

    def _restart(self, starts: Iterable[Array]) -> bool:
        """Descend a little way from each start, until one leads to a lower loss."""
        for start in starts:
            point, loss = self._tried(start)
            if loss < self._loss - _GAIN * abs(self._loss):
                self._accept(point, loss)
                return True
        return False

    def _tried(self, start: Array) -> tuple[Array, float]:
        path = [(start, self._surface.loss(start))]

        def record(point: Array, loss: float) -> bool:
            path.append((point, loss))
            return len(path) <= _TRIAL_ITERATIONS

        if np.isfinite(path[0][1]):
            self._descend(start, record)
        return path[-1]

    def _perturbed(self, diagnosis: Diagnosis) -> Iterator[Array]:
        """Random points nearby, which break the symmetry of a saddle."""
        # A size that comes from a curvature which is only rounding error would be huge.
        modest = np.minimum(diagnosis.sizes, np.maximum(np.abs(self.point), 1))
        steps = [share * modest for share in _PERTURBATIONS]
        steps += [share * diagnosis.sizes for share in _PERTURBATIONS[:3] if (diagnosis.sizes > 10 * modest).any()]
        return (self._inside(self.point + step * self._random.normal(size=step.shape)) for step in steps)

    def _rescaled(self, diagnosis: Diagnosis, settle: Callable[[Array], tuple[Array, float]] | None) -> Iterator[Array]:
        """The first start, with each entry in turn at its best order of magnitude."""
        start = self._surface.start
        if diagnosis.finding < Finding.PLATEAU or len(start) > _MOST_RESCALED:
            return
        settle = settle or (lambda point: (point, self._surface.loss(point)))
        found = []
        for at in np.flatnonzero(start):
            factors = (np.where(np.arange(len(start)) == at, 10.0**power, 1) for power in _DECADES)
            tried = [each for factor in factors if np.isfinite((each := settle(self._inside(start * factor)))[1])]
            found += sorted(tried, key=lambda each: each[1])[:1]
        yield from (point for point, _ in sorted(found, key=lambda each: each[1]))

    def _inside(self, point: Array) -> Array:
        return np.asarray(np.clip(point, self._surface.low, self._surface.high))

    def _is_flat(self, diagnosis: Diagnosis) -> bool:
        losses = map(self._surface.loss, self._perturbed(diagnosis))
        return all(math.isclose(loss, self._loss, rel_tol=1e-13) for loss in losses)

    def _is_separated(self, diagnosis: Diagnosis) -> bool:
        """Whether the loss is a classifier's, and it is level or falling far beyond the present weights."""
        is_classifier = any(node.op in (cross_entropy, binary_cross_entropy) for node in walk([self._problem.loss]))
        if not is_classifier or diagnosis.finding < Finding.PLATEAU or not self._problem.iterations:
            return False
        return diagnosis.finding is Finding.PLATEAU or self._surface.loss(self._inside(2 * self.point)) <= self._loss

    def _reason(self, diagnosis: Diagnosis) -> str | None:
        if diagnosis.finding is Finding.MINIMUM:
            return None
        if self._problem.iterations >= self._iterations:
            return f"the loss was still falling at the limit of iterations={self._iterations}"
        if diagnosis.finding is Finding.DEGENERATE:
            return None
        marked = self._surface.params((np.arange(len(self.point)) == diagnosis.entry) * 1.0)
        name = next((name for name, value in marked.items() if value.any()), "a parameter")
        return {
            Finding.PLATEAU: f"the loss is level along {name}, which runs off without limit or has no effect at its "
            "present value; other starting values, or bounds, may help",
            Finding.SADDLE: f"this is a saddle: the loss falls along {name}; {_OTHER_START}",
            Finding.SLOPE: f"no step lowers the loss, yet its gradient is not 0; {_OTHER_START}",
        }[diagnosis.finding]


_OTHER_START = "other starting values may help, and so may zscore on any column that lies far from 0"
_FLAT_START = (
    "the loss is flat at the starting values, where no parameter has any effect; "
    "start nearer the data, so that the model's curve overlaps it"
)
