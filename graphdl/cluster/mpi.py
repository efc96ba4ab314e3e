"""Loading of MPI, a barrier that keeps no core busy, and aborting a job."""

import math
import sys
from time import perf_counter, sleep
from typing import NoReturn

from graphdl._util.wording import printable
from graphdl.errors import GraphdlError

try:
    from mpi4py import MPI
    from mpi4py.util import pkl5
except RuntimeError as error:
    package = "impi-rt" if sys.platform == "win32" else "mpich"
    notes = [f"load your cluster's MPI module, or else run: pip install {package}"]
    raise GraphdlError(f"mpi4py finds no MPI: {str(error).splitlines()[0]}", notes=notes) from None

__all__ = ["MPI", "WORLD", "abort", "barrier", "pkl5"]

WORLD = MPI.COMM_WORLD
_LONGEST_SLEEP = 0.01


def barrier(ranks: MPI.Comm, seconds: float = math.inf) -> bool:
    """Wait for all ranks, and return False on a timeout. Sleeping adds about a twentieth to the wait."""
    request, began = ranks.Ibarrier(), perf_counter()
    while not request.Test():
        if (waited := perf_counter() - began) > seconds:
            return False
        sleep(min(waited / 20, _LONGEST_SLEEP))
    return True


def abort(error: Exception) -> NoReturn:
    print(printable(f"error: on rank {WORLD.rank}: {str(error) or repr(error)}"), file=sys.stderr, flush=True)
    WORLD.Abort(1)
