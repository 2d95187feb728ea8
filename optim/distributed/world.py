"""Joining the MPI job, keeping its ranks in step, and ending it when one of them fails."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
import zlib
from typing import Any

import numpy as np

from plugrad._internal import usable_cores
from plugrad.optim.distributed.cores import claim_share

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LAUNCHER_VARIABLES = (*_SIZE_VARIABLES, "PMI_RANK", "PMIX_RANK")
_JOINED = "PLUGRAD_JOINED_MPI"  # a rank's children inherit its variables, but are not ranks
_EXIT = "the end of its program"
_SPIN_SECONDS = 1e-3


def rank() -> int:
    """This process's number, from 0 to `world_size() - 1`."""
    comm = communicator()
    return 0 if comm is None else int(comm.rank)


def world_size() -> int:
    """The number of processes in the job."""
    comm = communicator()
    return 1 if comm is None else int(comm.size)


@functools.cache
def communicator() -> Any:
    """Our own copy of MPI's world, or None for a process on its own."""
    if _JOINED in os.environ or not any(name in os.environ for name in _LAUNCHER_VARIABLES):
        return None
    os.environ[_JOINED] = "1"
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError(
            "this process was started by an MPI launcher, which needs: pip install 'plugrad[mpi]'"
        ) from error
    launched = max(int(os.environ.get(name, 1)) for name in _SIZE_VARIABLES)
    if MPI.COMM_WORLD.size == 1:
        if launched > 1:
            raise RuntimeError(
                f"the launcher started {launched} ranks, but MPI sees one. Use the mpiexec that "
                "belongs to the MPI library which mpi4py loads"
            )
        return None

    comm = MPI.COMM_WORLD.Dup()
    sys.excepthook = functools.partial(_abort, sys.excepthook)
    atexit.register(_leave)
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    claim_share(machine.allgather(usable_cores()), machine.rank)
    machine.Free()
    return comm


def meet(place: str) -> None:
    """Wait for every rank, and raise on all of them unless they came for the same thing.

    MPI itself would hang, or add up unrelated buffers.
    """
    if communicator() is not None and (places := _other_places(place)):
        report = "".join(f"\n  rank {number} is at {text}" for number, text in enumerate(places))
        raise RuntimeError(f"every rank must make the same collective calls, but{report}")


def _other_places(place: str) -> list[str] | None:
    """Where each rank is, or None if they are all at `place`."""
    comm, digest = communicator(), zlib.crc32(place.encode())
    digests = np.empty(comm.size, np.uint32)
    own = np.array([digest], np.uint32)
    request, start = comm.Iallgather(own, digests), time.monotonic()
    # A blocking call would spin on a core that a slower rank may need, and ignore Ctrl-C.
    while not request.Test():
        if (waited := time.monotonic() - start) > _SPIN_SECONDS:
            time.sleep(min(waited / 50, 0.01))
    return None if (digests == digest).all() else comm.allgather(place)


def _abort(report: Any, *exception: Any) -> None:
    """Report an uncaught exception, then end the ranks that would wait for this one for ever."""
    try:
        print(f"rank {rank()} of {world_size()} failed:", file=sys.stderr)
        report(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.1)  # an aborting launcher drops the output that it has not forwarded yet
    finally:
        communicator().Abort(1)


def _leave() -> None:
    """Stay until the others finish, so that any who count on this rank get an error."""
    from mpi4py import MPI

    while not MPI.Is_finalized() and _other_places(_EXIT):
        pass


# Join at once: the launcher does not end the job for a rank that fails before it has joined.
communicator()
