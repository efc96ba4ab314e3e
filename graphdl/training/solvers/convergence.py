"""The test of whether a point is a minimum. No part of it depends on the units of the data or the parameters.

The gradient must vanish, by Newton's decrement. Where the curvature is too weak to be trusted, the loss itself must
rise on both sides of the point.
"""

import enum
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from graphdl.graph import Array
from graphdl.training.solvers.curvature import Curvature

# The most that Newton's decrement may be, as a share of the root of the loss, and of the point's own length.
_SMALL_DECREMENT = 1e-6
_ROUNDING = 1e-13
# A probe steps far enough to change the loss by this share of itself: well above rounding, and still local.
_PROBE = 1e-8
_WEAK_EIGENVALUE = 1e-6
_MOST_PROBES = 12
# An entry has run off along a curved valley if it has grown so many times, and a probe moves it by this share.
_GROWN, _LOOSE = 1e4, 1e-3


class Surface(Protocol):
    """A loss as a function of one vector, whose entries lie between `low` and `high`."""

    start: Array
    low: Array
    high: Array

    def loss(self, point: Array) -> float: ...

    def params(self, point: Array) -> dict[str, Array]:
        """The parameters by name."""

    def diagnose(self, point: Array) -> "Diagnosis": ...


class Finding(enum.IntEnum):
    """What a point is, from best to worst."""

    MINIMUM = 0
    # A minimum along every line that was tried, but too degenerate to rule out a way down that curves
    DEGENERATE = 1
    # The loss is level on one side: a parameter runs off to infinity, or has no effect where it is
    PLATEAU = 2
    SADDLE = 3
    SLOPE = 4


class Diagnosis(NamedTuple):
    finding: Finding
    # For each entry of the point, a step that is small but not negligible
    sizes: Array
    # The entry that a plateau or a saddle is mostly along
    entry: int = 0


def diagnose(surface: Surface, point: Array, curvature: Curvature) -> Diagnosis:
    scale, reach, norms = abs(curvature.loss), curvature.reach(point), curvature.norms.ravel()
    # An entry that is 0, or only rounding, takes its size from the curvature.
    steepness = np.maximum(norms / scale**0.5, np.abs(curvature.gradient.ravel()) / scale)
    natural = np.where((norms > 0) & (scale > 0), 1 / steepness, surface.start == 0)
    sizes = np.where(np.abs(point) > _SMALL_DECREMENT * natural, np.abs(point), natural)
    has_no_curvature = (norms == 0) & curvature.is_free.ravel()
    is_stationary = curvature.decrement <= _SMALL_DECREMENT * scale**0.5 + _ROUNDING * reach
    if not is_stationary or curvature.gradient.ravel()[has_no_curvature].any():
        return Diagnosis(Finding.SLOPE, sizes)
    change = max(_PROBE * scale, (1e3 * _ROUNDING * reach) ** 2, 1e-300)
    curves_down = (curvature.values[~curvature.is_null] < 0).any()
    worst = Diagnosis(Finding.DEGENERATE if curves_down else Finding.MINIMUM, sizes)
    for step, farthest in _doubtful_steps(point, curvature, change, sizes):
        finding = probe(surface, point, curvature.loss, step, change, farthest) if step.any() else Finding.MINIMUM
        is_loose = np.abs(step) > _LOOSE * sizes
        has_run_off = (np.abs(point) > _GROWN * np.abs(surface.start)) & (surface.start != 0)
        is_doubtful = finding is Finding.DEGENERATE or (finding is Finding.MINIMUM and change > _PROBE * scale)
        if is_doubtful and (is_loose & has_run_off).any():
            finding, step = Finding.PLATEAU, step * has_run_off
        if finding > worst.finding:
            worst = Diagnosis(finding, sizes, int(np.argmax(np.abs(step) / sizes)))
    return worst


def _doubtful_steps(point: Array, curvature: Curvature, change: float, sizes: Array) -> Iterator[tuple[Array, float]]:
    """Steps along which to probe, each with how many times as far the probe may go to find a change."""
    values, norms, is_null = curvature.values, curvature.norms.ravel(), curvature.is_null
    is_weak = ~is_null & (values < (_WEAK_EIGENVALUE if curvature.is_exact else np.inf))
    for at in np.flatnonzero(is_weak)[np.argsort(values[is_weak])][:_MOST_PROBES]:
        weights = (np.arange(values.size) == at).reshape(values.shape)
        yield curvature.direction(weights * np.sqrt(2 * change / abs(values.flat[at]))), 1e3
    if is_null.any():
        length = curvature.reach(point) + abs(curvature.loss) ** 0.5
        yield curvature.null_part(point), 1
        yield curvature.direction(np.random.default_rng(0).normal(size=values.shape) * length * is_null), 1
    is_faint = (curvature.loss != 0) & (norms > 0) & (norms * np.abs(point) < change**0.5)
    for at in np.flatnonzero(is_faint)[np.argsort((norms * np.abs(point))[is_faint])][:_MOST_PROBES]:
        yield (np.arange(len(point)) == at) * (2 * change) ** 0.5 / norms[at], 1e3
    yield ((norms == 0) & curvature.is_free.ravel()) * sizes, 1e9


def probe(surface: Surface, point: Array, loss: float, step: Array, change: float, farthest: float) -> Finding:
    """Look both ways along a step, at the least distance at which the loss moves by `change`."""

    @cache
    def changes(share: float) -> list[float]:
        trials = (point + sign * share * step for sign in (1, -1))
        found = [surface.loss(np.clip(trial, surface.low, surface.high)) - loss for trial in trials]
        return [np.inf if np.isnan(each) else each for each in found]

    def has_moved(found: list[float]) -> bool:
        return max(map(abs, found)) >= change / 2

    found = changes(1)
    if all(change / 10 < each < 10 * change for each in found):
        return Finding.MINIMUM
    # A long step may have leapt over all that changes, so one of the point's own size is tried too.
    own = np.min(np.abs(point / step), initial=1, where=point * step != 0)
    share = next((each for each in dict.fromkeys([1, farthest, own]) if has_moved(found := changes(each))), None)
    if share is None:
        return Finding.MINIMUM  # the data does not determine this direction
    low, high = np.log10(share) - 60, np.log10(share)
    while high - low > 0.05:
        nearer = changes(10 ** (middle := (low + high) / 2))
        low, high, found = (low, middle, nearer) if has_moved(nearer) else (middle, high, found)
    if min(found) <= -change / 4:
        return Finding.SADDLE
    # A bound may stop one side short.
    trials = point + np.outer([1, -1], 10**high * step)
    is_inside = ((trials >= surface.low) & (trials <= surface.high)).all(axis=1)
    return (
        Finding.DEGENERATE
        if min(np.where(is_inside, found, change)) > min(max(found), change) / 20
        else Finding.PLATEAU
    )
