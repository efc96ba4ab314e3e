"""A profile as a table: each kernel's time, rate and source line."""

from graphdl.backends.native.runtime.profile import Timings
from graphdl.views.text import table

_SMALLEST_SHARE = 0.005


def records(timings: Timings) -> list[dict[str, object]]:
    """A JSON record for each kernel. Seconds are per step, summed over threads."""
    return [
        {
            "work": kernel.work,
            "layer": ".".join(kernel.origin.scope),
            "backward": kernel.origin.is_backward,
            "source": str(kernel.origin.span or ""),
            "seconds": kernel.seconds / timings.steps,
            "flops_per_second": kernel.rate,
        }
        for kernel in timings.kernels()
    ]


def profile_table(timings: Timings) -> str:
    kernels = timings.kernels()
    total = sum(kernel.seconds for kernel in kernels) or 1.0
    shown = [kernel for kernel in kernels if kernel.seconds >= _SMALLEST_SHARE * total]
    rows = [["source", "layer", "pass", "work", "µs", "share", "GFLOP/s"]]
    for kernel in shown:
        origin = kernel.origin
        place = [str(origin.span or ""), ".".join(origin.scope), "backward" if origin.is_backward else "forward"]
        micros = f"{kernel.seconds / timings.steps * 1e6:,.2f}"
        rows.append([*place, kernel.work, micros, f"{kernel.seconds / total:.1%}", f"{kernel.rate / 1e9:.1f}"])
    rest = total - sum(kernel.seconds for kernel in shown)
    if len(shown) < len(kernels):
        others = f"{len(kernels) - len(shown)} more"
        rows.append(["", "", "", others, f"{rest / timings.steps * 1e6:,.2f}", f"{rest / total:.1%}", ""])
    kind = "training step" if timings.is_training else "step"
    step = f"a {kind} took {timings.seconds / timings.steps * 1e6:,.2f} µs"
    return f"{step}; below, times are summed over threads, and rates are for one core\n{table(rows, text_columns=4)}"
