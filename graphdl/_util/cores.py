"""How many threads are worth running."""

import math
import os
import sys
from functools import cache
from typing import Any

from graphdl._util.cgroups import group_settings


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def machine_cores() -> int:
    """The cores that this process and its children may run on, or fewer if their container has a quota."""
    return min([len(allowed_cores()), *_quotas()])


def usable_cores() -> int:
    """The threads that one process should run. It follows OpenMP's limit, which joblib sets in each of its workers."""
    limits = [machine_cores()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    # scikit-learn loads an OpenMP runtime, which holds the limit of `threadpoolctl.threadpool_limits`.
    if "sklearn" in sys.modules and (runtimes := _openmp_runtimes()):
        limits.append(max(runtime.num_threads for runtime in runtimes))
    return min(limits)


@cache
def _quotas() -> list[int]:
    found = group_settings("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    return [math.ceil(quota / period) for quota, period in found]


@cache
def _openmp_runtimes() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)
