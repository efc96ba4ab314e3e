"""Training on several MPI ranks. Rank 0 runs the command as one process would, and the others take rows from it."""

import atexit
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from graphdl._util.extras import requires_extra

if TYPE_CHECKING:
    from graphdl.backends import Backend

# How Open MPI, MPICH and its relatives, and Slurm with PMIx tell a process how many ranks there are.
# Open MPI comes first, as a shell that Slurm started may hand a PMI_SIZE of its own down to it.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_PMIX_SIZE = "SLURM_STEP_NUM_TASKS"


def launched_ranks() -> int:
    """Known without loading MPI, which a single process should not need."""
    names = (*_SIZES, _PMIX_SIZE) if "PMIX_RANK" in os.environ else _SIZES
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


@contextmanager
def on_all_ranks(own: Callable[[], "Backend"], command: object) -> Iterator["Backend"]:
    """The back end for rank 0. Any other rank serves it and then exits. All must be given the same `command`.

    `own` makes this process's back end. The slow imports that it takes come after a failure has been provided for.
    """
    if (count := launched_ranks()) == 1:
        yield own()
        return
    atexit.register(_call_off_job)
    with ExitStack() as job:
        with _fatal_signals():
            with requires_extra("mpi"):
                from graphdl.cluster.joining import joined
            atexit.unregister(_call_off_job)
            shared = job.enter_context(joined(own(), count, command))
        yield shared


def _call_off_job() -> None:
    """MPICH's launcher lets the others wait for ever for a rank that exits before it has loaded MPI, unless told."""
    with suppress(KeyError, OSError):
        os.write(int(os.environ["PMI_FD"]), b"cmd=abort exitcode=1\n")


@contextmanager
def _fatal_signals() -> Iterator[None]:
    """While the ranks meet, a tidy exit would wait for the others. One that dies makes the launcher end them."""
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
