"""Measurements, each in a process of its own so that no contender's threads or caches touch another's."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
# PyTorch, oneDNN, MKL and XLA each have a switch of their own.
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
AVX2["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2"


def apart(function: Callable[..., Any], *arguments: Any, environment: dict[str, str] | None = None) -> Any:
    """Call a function of this package in a new process, with an empty graphdl cache. Values pass as JSON."""
    command = [sys.executable, "-m", __name__, function.__module__, function.__name__, json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as cache:
        variables = unhampered() | {"GRAPHDL_CACHE": cache} | (environment or {})
        done = subprocess.run(command, cwd=ROOT, env=variables, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def unhampered() -> dict[str, str]:
    """The environment, less settings that would hold the peers' BLAS to older instructions."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def best_seconds(job: Callable[[], object], budget: float = 1.0, least: int = 3) -> float:
    """The quickest of at least `least` calls, and of as many more as fit in the budget."""
    times: list[float] = []
    while len(times) < least or sum(times) < budget:
        times.append(seconds(job))
    return min(times)


def peak_megabytes() -> float:
    import resource  # which Windows lacks

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    module, name, given = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(module), name)(*json.loads(given))))
