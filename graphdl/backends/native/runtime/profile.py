"""Profiles of native code: the time and floating-point operations of each kernel."""

from dataclasses import dataclass

import numpy as np

from graphdl.graph import Array, Origin

# The counters of each call site fill a cache line. The first site is the whole of a call.
COUNTERS = 8
TICKS, CALLS, ROWS = range(3)


@dataclass(frozen=True)
class CallSite:
    """A place in the driver that calls a kernel."""

    origin: Origin
    work: str
    # The floating-point operations of one call, and the rows that those are for (0 if it has no rows).
    flops: float
    rows: int


class Timings:
    def __init__(self, sites: list[CallSite], is_training: bool) -> None:
        self.sites, self.is_training = sites, is_training
        self.steps, self.seconds = 0, 0.0
        self.counters: Array = np.zeros((1 + len(sites), COUNTERS), np.int64)


class Profile:
    """Collects the timings of each program that a back end compiles."""

    def __init__(self) -> None:
        self.programs: list[Timings] = []

    def busiest(self) -> Timings | None:
        """The training step if there was one, and else the program that ran longest."""
        ran = [timings for timings in self.programs if timings.steps]
        return max(ran, key=lambda timings: (timings.is_training, timings.seconds), default=None)
