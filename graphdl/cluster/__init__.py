"""Training on several MPI ranks. Rank 0 runs the command as one process would, and the others take rows from it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from graphdl.backends import Backend
from graphdl.extras import needing

# How MPICH and its relatives, Open MPI, and Slurm with PMIx tell a process how many ranks there are.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_PMIX_SIZE = "SLURM_STEP_NUM_TASKS"


def launched_ranks() -> int:
    """Known without loading MPI, which a single process should not need."""
    names = (*_SIZES, _PMIX_SIZE) if "PMIX_RANK" in os.environ else _SIZES
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


@contextmanager
def on_all_ranks(backend: Backend, command: object) -> Iterator[Backend]:
    """The back end for rank 0. Any other rank serves it and then exits. All must be given the same `command`."""
    if (count := launched_ranks()) == 1:
        yield backend
        return
    with needing("mpi"):
        from graphdl.cluster.joining import joined
    with joined(backend, count, command) as shared:
        yield shared
