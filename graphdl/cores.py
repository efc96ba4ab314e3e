"""How many threads are worth running."""

import math
import os
from contextlib import suppress
from pathlib import Path


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a quota."""
    cores = len(allowed_cores())
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores
