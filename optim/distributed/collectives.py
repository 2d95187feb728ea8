"""Operations across ranks. They are ops, so they work under the tape and every transform.

A derivative is that of the sum of all ranks' results, so every rank must ask for it.
"""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import Linear, Op, Plan, Spec
from plugrad.optim.distributed.backlog import Call, Task
from plugrad.optim.distributed.world import communicator, meet, rank, world_size

Array = Any
"""NumPy's, or for a CUDA-aware MPI CuPy's, which answers the same NumPy calls."""

HALVES = (pg.float16, pg.bfloat16)
"""These are added up in float32."""

PIECE_BYTES = 2**28
"""The most that one call sends or receives. MPI's counts are 32-bit, and it may buffer a copy."""


def _pieces(flat: Array, copies: int = 1) -> list[slice]:
    """Parts of `flat`, each small enough that `copies` of it fit in one call."""
    length = max(PIECE_BYTES // (flat.itemsize * copies), 1)
    return [slice(start, start + length) for start in range(0, flat.size, length)]


def _sum_kernel(comm: Any, flat: Array) -> Array:
    total = np.empty_like(flat)
    for piece in _pieces(flat):
        comm.Allreduce(flat[piece], total[piece])
    return total


def summing(flat: Array) -> Task[Array]:
    """The sum of every rank's `flat`, as a task. The ranks must have met."""
    comm = communicator()
    if not isinstance(flat, np.ndarray):  # Open MPI's non-blocking sums cannot read a GPU's memory
        with flat.device:
            return _sum_kernel(comm, flat)
    total = np.empty_like(flat)
    for piece in _pieces(flat):
        yield Call(comm.Iallreduce(flat[piece], total[piece]))
    return total


def _gather_kernel(comm: Any, flat: Array) -> Array:
    own = flat.view(np.uint8)  # MPI lacks some of our dtypes
    gathered = np.empty_like(own, shape=(comm.size, own.size))
    pieces = _pieces(own, comm.size)
    if len(pieces) == 1:
        comm.Allgather(own, gathered)
    else:  # a piece of every row is not contiguous, but a piece of one row is
        gathered[comm.rank] = own
        _wait_for(gathered)
        for src, row in enumerate(gathered):
            _broadcast_in_place(comm, row, src)
    return gathered.reshape(-1).view(flat.dtype)


def _broadcast_in_place(comm: Any, raw: Array, src: int) -> None:
    for piece in _pieces(raw):
        comm.Bcast(raw[piece], root=src)


def _wait_for(array: Array) -> None:
    """MPI knows nothing of CUDA's streams."""
    if not isinstance(array, np.ndarray):
        array.device.synchronize()


def _broadcast_kernel(comm: Any, flat: Array, src: int) -> Array:
    copy = flat.copy()
    _wait_for(copy)
    _broadcast_in_place(comm, copy.view(np.uint8), src)
    return copy


def _is_direct(spec: Spec) -> bool:
    is_aware = os.environ.get("PLUGRAD_CUDA_AWARE_MPI") == "1"
    return is_aware and spec.device.backend.name == "cupy" and communicator() is not None


def flat_for_mpi(array: Any, spec: Spec) -> Array:
    """A backend's array as one that MPI can read."""
    if not _is_direct(spec):
        return spec.device.backend.to_numpy(array).ravel()
    with array.device:
        flat = array.ravel()
    _wait_for(flat)
    return flat


def from_mpi(flat: Array, spec: Spec) -> Any:
    """What MPI has written, as an array of the backend."""
    array = flat.reshape(spec.shape)
    return array if _is_direct(spec) else spec.device.backend.from_numpy(array, spec.device.name)


def _on_device_of(flat: Array) -> Any:
    return contextlib.nullcontext() if isinstance(flat, np.ndarray) else flat.device


def _collective(exchange: Callable[..., Array]) -> Callable[[Plan], Callable[[Any], Any]]:
    def kernel(plan: Plan) -> Callable[[Any], Any]:
        (spec,), (result,), comm = plan.inputs, plan.outputs, communicator()
        place = f"{plan} of {spec.dtype.name}{list(spec.shape)}"

        def call(array: Any) -> Any:
            flat = flat_for_mpi(array, spec)
            meet(place)
            with _on_device_of(flat):
                received = flat.copy() if comm is None else exchange(comm, flat, **plan.params)
            return from_mpi(received, result)

        return call

    return kernel


def _broadcast_transpose(g: Tensor, x: Tensor, src: int) -> Tensor:
    # `where`, not `if`: a rank that left the sum unused would have it pruned, and not take part.
    return pg.where(pg.asarray(rank() == src, device=g.device), all_reduce(g), 0)


_sum: Op = Linear(
    "all_reduce",
    lambda x: x.like(),
    lambda g, x: _sum(g),
    batch=lambda batched, x: _sum(x),
    kernel=_collective(_sum_kernel),
    effect=True,
)
_gather: Op = Linear(
    "all_gather",
    lambda x: x.like((world_size(), *x.shape)),
    lambda g, x: all_reduce(g)[rank()],
    batch=lambda batched, x: pg.swapaxes(_gather(x), 0, 1),
    kernel=_collective(_gather_kernel),
    effect=True,
)
_broadcast: Op = Linear(
    "broadcast",
    lambda x, src: x.like(),
    _broadcast_transpose,
    batch=lambda batched, x, src: _broadcast(x, src=src),
    kernel=_collective(_broadcast_kernel),
    effect=True,
)


def all_reduce(x: Any, op: str = "sum") -> Tensor:
    """Every rank's `x`, combined elementwise, on every rank. Unlike PyTorch's, it returns that.

    Args:
        x: Of the same shape and dtype on every rank.
        op: "sum", "mean", "max" or "min".

    >>> from plugrad.optim import distributed
    >>> distributed.all_reduce([1.0, 2.0], "mean").tolist()  # as the only rank
    [1.0, 2.0]
    """
    x = pg.asarray(x)
    if op in ("max", "min"):
        return (pg.max if op == "max" else pg.min)(all_gather(x), axis=0)
    if op not in ("sum", "mean"):
        raise ValueError(f"all_reduce: op must be 'sum', 'mean', 'max' or 'min', not {op!r}")
    is_half = x.dtype in HALVES
    total = _sum(pg.asarray(x, pg.float32 if is_half else pg.int64 if x.dtype == pg.bool else None))
    result = total / world_size() if op == "mean" else total
    return result.astype(x.dtype) if is_half else result


def all_gather(x: Any) -> Tensor:
    """Every rank's `x`, stacked along a new first axis, on every rank.

    Args:
        x: Of the same shape and dtype on every rank.

    >>> from plugrad.optim import distributed
    >>> distributed.all_gather([1, 2]).tolist()  # as the only rank
    [[1, 2]]
    """
    return _gather(pg.asarray(x))


def broadcast(x: Any, src: int = 0) -> Tensor:
    """Rank `src`'s `x`, on every rank.

    Args:
        x: Of the same shape and dtype on every rank.
        src: The rank whose elements count.

    >>> from plugrad.optim import distributed
    >>> distributed.broadcast([1, 2], src=0).tolist()  # as the only rank
    [1, 2]
    """
    if not 0 <= (src := operator.index(src)) < world_size():
        raise ValueError(f"broadcast: there is no rank {src} in a job of {world_size()}")
    return _broadcast(pg.asarray(x), src=src)


def barrier() -> None:
    """Wait until every rank has got here."""
    _gather(pg.zeros(0, pg.bool))
