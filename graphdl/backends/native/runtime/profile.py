"""Profiles of native code: the time and floating-point operations of each kernel."""

from dataclasses import dataclass, field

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


@dataclass(frozen=True)
class KernelTime:
    """The totals for the kernels that do one kind of work for one place in the source."""

    origin: Origin
    work: str
    # Summed over threads.
    seconds: float
    flops: float


@dataclass
class Timings:
    """The counters of one compiled program."""

    sites: list[CallSite]
    is_training: bool
    steps: int = 0
    seconds: float = 0.0
    counters: Array = field(init=False)

    def __post_init__(self) -> None:
        self.counters = np.zeros((1 + len(self.sites), COUNTERS), np.int64)

    def kernels(self) -> list[KernelTime]:
        """The totals of each kernel, slowest first. Ticks become seconds by their rate over whole calls."""
        tick = self.seconds / max(int(self.counters[0, TICKS]), 1)
        totals: dict[tuple[Origin, str], tuple[float, float]] = {}
        for site, counts in zip(self.sites, self.counters[1:].tolist(), strict=True):
            seconds, flops = totals.get((site.origin, site.work), (0, 0))
            calls = counts[ROWS] / site.rows if site.rows else counts[CALLS]
            totals[site.origin, site.work] = seconds + counts[TICKS] * tick, flops + calls * site.flops
        return sorted((KernelTime(*key, *sums) for key, sums in totals.items()), key=lambda kernel: -kernel.seconds)


@dataclass(eq=False)
class Profile:
    """Collects the timings of each program that a back end compiles."""

    programs: list[Timings] = field(default_factory=list)

    def busiest(self) -> Timings | None:
        """The training step if there was one, and else the program that ran longest."""
        ran = [timings for timings in self.programs if timings.steps]
        return max(ran, key=lambda timings: (timings.is_training, timings.seconds), default=None)
