"""Sharing a machine's cores between the ranks that run on it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from plugrad._internal import cpu_quota

Cores = Sequence[tuple[int, ...]]  # each as its hardware threads

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def share_of(allowed: Sequence[Cores], index: int) -> Cores:
    """The cores of rank `index`, given those that each rank may use. Empty if too few.

    Ranks that the launcher has bound to different cores are not rivals.
    """
    cores = allowed[index]
    rivals = [number for number, theirs in enumerate(allowed) if theirs == cores]
    each = len(cores) // len(rivals)  # equal shares: the slowest rank sets the pace
    start = rivals.index(index) * each
    return cores[start : start + each]


def claim_share(allowed: Sequence[Cores], index: int) -> None:
    """Keep this process to its share. Thread counts that the user has set stay as they are."""
    from threadpoolctl import threadpool_limits

    share = share_of(allowed, index)
    threads = max(int(min(len(share), cpu_quota() / len(allowed))), 1)
    if share and hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this
        hardware_threads = [number for core in share for number in core]
        for thread in Path("/proc/self/task").glob("*"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), hardware_threads)
    os.environ.setdefault("PLUGRAD_NUM_THREADS", str(threads))
    if not any(name in os.environ for name in _BLAS_VARIABLES):
        threadpool_limits(threads)  # for the libraries that are loaded already
        os.environ.update(dict.fromkeys(_BLAS_VARIABLES, str(threads)))
