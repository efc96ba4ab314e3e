"""A profile as a table: each kernel's time, rate and source line."""

from collections import defaultdict
from typing import Any

from graphdl.backends.native.runtime.profile import CALLS, ROWS, TICKS, Timings
from graphdl.graph import Origin
from graphdl.views.text import table

_SMALLEST_SHARE = 0.005


def records(timings: Timings) -> list[dict[str, Any]]:
    """A JSON record for each kind of work at each place, slowest first. Seconds are per step, summed over threads."""
    tick = timings.seconds / max(int(timings.counters[0, TICKS]), 1)
    seconds: dict[tuple[Origin, str], float] = defaultdict(float)
    flops = seconds.copy()
    for site, counts in zip(timings.sites, timings.counters[1:].tolist(), strict=True):
        seconds[site.origin, site.work] += counts[TICKS] * tick
        flops[site.origin, site.work] += site.flops * (counts[ROWS] / site.rows if site.rows else counts[CALLS])
    return [
        {
            "work": work,
            "layer": ".".join(origin.scope),
            "backward": origin.is_backward,
            "source": str(origin.span or ""),
            "seconds": spent / timings.steps,
            "flops_per_second": flops[origin, work] / spent if spent else 0.0,
        }
        for (origin, work), spent in sorted(seconds.items(), key=lambda item: -item[1])
    ]


def profile_table(timings: Timings) -> str:
    kernels = records(timings)
    total = sum(kernel["seconds"] for kernel in kernels) or 1.0

    def time(seconds: float) -> list[str]:
        return [f"{seconds * 1e6:,.2f}", f"{seconds / total:.1%}"]

    rest = [kernel["seconds"] for kernel in kernels if kernel["seconds"] < _SMALLEST_SHARE * total]
    rows = [["source", "layer", "pass", "work", "µs", "share", "GFLOP/s"]]
    for kernel in kernels[: len(kernels) - len(rest)]:
        place = [kernel["source"], kernel["layer"], "backward" if kernel["backward"] else "forward"]
        rows.append([*place, kernel["work"], *time(kernel["seconds"]), f"{kernel['flops_per_second'] / 1e9:.1f}"])
    if rest:
        rows.append(["", "", "", f"{len(rest)} more", *time(sum(rest)), ""])
    kind = "training step" if timings.is_training else "step"
    step = f"a {kind} took {timings.seconds / timings.steps * 1e6:,.2f} µs"
    return f"{step}; below, times are summed over threads, and rates are for one core\n{table(rows, text_columns=4)}"
