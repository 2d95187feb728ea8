"""Operations across ranks. They are ops, so they work under the tape and every transform.

A derivative is that of the sum of all ranks' results, so every rank must ask for it.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import Linear, Op, Plan
from plugrad.optim.distributed.world import communicator, meet, rank, world_size

Array = Any
"""NumPy's, or for a CUDA-aware MPI CuPy's, which answers the same NumPy calls."""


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


def _collective(exchange: Callable[..., Array]) -> Callable[[Plan], Callable[[Array], Array]]:
    def kernel(plan: Plan) -> Callable[[Array], Array]:
        (spec,), (result,), comm = plan.inputs, plan.outputs, communicator()
        backend, place = plan.device.backend, f"{plan} of {spec.dtype.name}{list(spec.shape)}"

        def through_host(array: Array) -> Array:
            flat = backend.to_numpy(array).ravel()
            meet(place)
            received = flat.copy() if comm is None else exchange(comm, flat, **plan.params)
            return backend.from_numpy(received.reshape(result.shape), plan.device.name)

        def on_device(array: Array) -> Array:
            with array.device:
                flat = array.ravel()
                _wait_for(flat)
                meet(place)
                return exchange(comm, flat, **plan.params).reshape(result.shape)

        is_direct = backend.name == "cupy" and os.environ.get("PLUGRAD_CUDA_AWARE_MPI") == "1"
        return on_device if is_direct and comm is not None else through_host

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
    is_half = x.dtype in (pg.float16, pg.bfloat16)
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
