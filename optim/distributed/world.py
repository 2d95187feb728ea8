"""Joining the MPI job, keeping its ranks in step, and ending it when one of them fails."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import time
import zlib
from typing import Any

import numpy as np

from plugrad._internal import usable_cores
from plugrad.optim.distributed import launchers
from plugrad.optim.distributed.backlog import Backlog, Call, Task, run
from plugrad.optim.distributed.cores import claim_share

_EXIT = "the end of its program"

backlog = Backlog()
_spans_machines = False


def rank() -> int:
    """This process's number, from 0 to `world_size() - 1`."""
    comm = communicator()
    return 0 if comm is None else int(comm.rank)


def world_size() -> int:
    """The number of processes in the job."""
    comm = communicator()
    return 1 if comm is None else int(comm.size)


def spans_machines() -> bool:
    """Whether some ranks can reach each other only through a network."""
    return communicator() is not None and _spans_machines


@functools.cache
def communicator() -> Any:
    """Our own copy of MPI's world, or None for a process on its own."""
    if launchers.is_kept_apart():
        return None
    launch = None
    if not _script_has_joined() and (launch := launchers.mpi_launch()) is None:
        return None
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError(
            'a launcher started this process, and joining the others needs `pip install ".[mpi]"` '
            f"in plugrad's clone. If they are meant to be independent, set {launchers.ALONE}=1"
        ) from error
    if MPI.COMM_WORLD.size == 1 and launch is not None and launch.has_company:
        raise launch.error("MPI sees only one")
    launchers.keep_children_apart()
    if MPI.COMM_WORLD.size == 1:
        return None

    comm = MPI.COMM_WORLD.Dup()
    sys.excepthook = functools.partial(_abort, sys.excepthook)
    atexit.register(_leave)
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    global _spans_machines
    _spans_machines = machine.size < comm.size
    claim_share(machine.allgather(usable_cores()), machine.rank)
    machine.Free()
    backlog.may_use_a_thread = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    return comm


def _script_has_joined() -> bool:
    """Whether it imported mpi4py itself, which may know a launcher that we do not."""
    mpi = sys.modules.get("mpi4py.MPI")
    return bool(mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1)


class Mismatch(RuntimeError):
    """The ranks came for different things."""


def meet(place: str) -> None:
    """Wait for every rank, and raise on all of them unless they came for the same thing.

    MPI itself would hang, or add up unrelated buffers.
    """
    if communicator() is not None:
        backlog.finish()  # an exception may have left some of it, and calls must keep their order
        run(meeting(place))


def meeting(place: str, note: int = 0) -> Task[list[int]]:
    """`meet` as a task, whose result is every rank's `note`."""
    comm = communicator()
    own = np.array([zlib.crc32(place.encode()), note], np.uint32)
    everyone = np.empty((comm.size, 2), np.uint32)
    yield Call(comm.Iallgather(own, everyone), awaits_latecomers=True)
    if (everyone[:, 0] != own[0]).any():
        places = comm.allgather(place)
        report = "".join(f"\n  rank {number} is at {text}" for number, text in enumerate(places))
        raise Mismatch(f"every rank must make the same collective calls, but{report}")
    return everyone[:, 1].tolist()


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

    while not MPI.Is_finalized():
        with contextlib.suppress(Mismatch):
            return meet(_EXIT)


# Join at once: the launcher does not end the job for a rank that fails before it has joined.
communicator()
