"""Training on several MPI ranks. Rank 0 runs the command as one process would, and the others take rows from it."""

import atexit
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from graphdl._util.extras import requires_extra
from graphdl._util.interrupts import handled_by

if TYPE_CHECKING:
    from graphdl.backends import Backend

# How Open MPI, MPICH and its relatives, and Slurm with PMIx tell a process how many ranks there are.
# Open MPI comes first, as a shell that Slurm started may hand a PMI_SIZE of its own down to it.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_PMIX_SIZE = "SLURM_STEP_NUM_TASKS"


def launched_ranks() -> int:
    """The number of ranks, read from the launcher's environment so that a single process need not load MPI."""
    names = (*_SIZES, _PMIX_SIZE) if "PMIX_RANK" in os.environ else _SIZES
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


@contextmanager
def on_all_ranks(own: Callable[[], "Backend"], command: object) -> Iterator["Backend"]:
    """Give rank 0 a back end that uses all ranks. Any other rank serves it and then exits.

    `command` must be equal on all ranks. `own` makes this process's back end, and is called only once a failure in its
    slow imports would end the whole job.
    """
    if (count := launched_ranks()) == 1:
        yield own()
        return
    atexit.register(_abort_launch)
    with ExitStack() as job:
        # A signal must kill the process, which makes the launcher end the job. A clean exit would wait for the others.
        with handled_by(signal.SIG_DFL):
            with requires_extra("mpi"):
                from graphdl.cluster.launch import connected
            atexit.unregister(_abort_launch)
            shared = job.enter_context(connected(own(), count, command))
        yield shared


def _abort_launch() -> None:
    """Tell MPICH's launcher that this rank exits before loading MPI, or the others would wait for ever."""
    with suppress(KeyError, OSError):
        os.write(int(os.environ["PMI_FD"]), b"cmd=abort exitcode=1\n")
