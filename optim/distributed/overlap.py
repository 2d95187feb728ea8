"""Averaging gradients while the backward pass is still computing others.

One op starts a bucket's sum and another waits for it. `jit` moves each start to where its bucket is
ready. Ranks may have traced different graphs, or none, so only a bucket's contents are the same on
all of them. Each starts the buckets in its own order and says which one it has got to, and a bucket
is added up once every rank has named it.
"""

from __future__ import annotations

import collections
import itertools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad._internal import current_context, read
from plugrad.extend import Op, Plan
from plugrad.optim.distributed.backlog import Task
from plugrad.optim.distributed.buckets import BUCKET_BYTES, buckets_of, pack, unpack
from plugrad.optim.distributed.collectives import HALVES, Array, flat_for_mpi, from_mpi, summing
from plugrad.optim.distributed.world import backlog, communicator, meeting, world_size

PARTS = 8
"""The last part travels when there is nothing left to compute, but each cuts the compiled code."""

SMALLEST_BYTES = 2**18
"""A smaller part would hide less time than its messages take."""


class _Exchange:
    """One step's sums. Every rank takes one turn for each bucket."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._own: dict[int, Array] = {}
        self._totals: dict[int, Array] = {}
        self._named: collections.Counter[int] = collections.Counter()
        self._error: Exception | None = None

    def take_turn(self, turn: int, bucket: int, flat: Array, place: str) -> Task[None]:
        if turn == 0:  # an exception may have cut the last step short
            self._clear()
        if self._error is not None:  # every rank stops at the same turn, so they stay in step
            return
        self._own[bucket] = flat
        if communicator() is None:
            self._totals[bucket] = self._own.pop(bucket).copy()
            return
        try:
            for named in (yield from meeting(place, bucket)):
                self._named[named] += 1
                if self._named[named] == world_size():
                    self._totals[named] = yield from summing(self._own.pop(named))
        except Exception as error:
            self._error = error

    def total(self, bucket: int) -> Array:
        backlog.finish()
        if self._error is not None:
            raise self._error
        return self._totals.pop(bucket)


_exchange = _Exchange()


def _start_kernel(plan: Plan) -> Callable[[Any], Any]:
    (spec,), device = plan.inputs, plan.device
    ticket = device.backend.from_numpy(np.empty(0, spec.dtype), device.name)

    def start(array: Any) -> Any:
        backlog.add(_exchange.take_turn(flat=flat_for_mpi(array, spec), **plan.params))
        return ticket

    return start


def _finish_kernel(plan: Plan) -> Callable[[Any], Any]:
    return lambda ticket: from_mpi(_exchange.total(plan.params["bucket"]), plan.outputs[0])


_start = Op(
    "start_sum",
    lambda x, turn, bucket, place: x.like((0,)),
    kernel=_start_kernel,
    differentiable=False,
    effect=True,
)
_start.starts_early = True
_finish = Op(
    "finish_sum",
    lambda ticket, bucket, size: ticket.like((size,)),
    kernel=_finish_kernel,
    differentiable=False,
    effect=True,
)


def overlapped_means(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The mean over the ranks of each floating tensor. It has no derivative."""
    share = sum(x.size * x.dtype.itemsize for x in tensors) // PARTS
    buckets = list(buckets_of(tensors, min(max(share, SMALLEST_BYTES), BUCKET_BYTES)))
    depths = _depths(tensors)
    order = sorted(range(len(buckets)), key=lambda n: max(depths[i] for i in buckets[n]))
    buffers = [pack(tensors, bucket) for bucket in buckets]
    tickets, exchange = {}, _describe(tensors)
    for turn, number in enumerate(order):
        buffer = buffers[number]
        tickets[number] = _start(
            buffer.astype(pg.float32) if buffer.dtype in HALVES else buffer,
            turn=turn,
            bucket=number,
            place=f"part {turn + 1} of {len(buckets)} of {exchange}",
        )
    # Nothing comes between the waits, so that all that follows is compiled as one.
    totals = [_finish(tickets[n], bucket=n, size=x.size) for n, x in enumerate(buffers)]
    means = [(s / world_size()).astype(x.dtype) for s, x in zip(totals, buffers, strict=True)]
    return unpack(means, buckets, tensors)


def _describe(tensors: Sequence[Tensor]) -> str:
    """Words that differ between ranks whose buckets do."""
    devices = list(dict.fromkeys(x.device for x in tensors))
    layout = " ".join(f"{x.dtype.name}{x.shape}{devices.index(x.device)}" for x in tensors)
    return f"DataParallel's exchange (shapes with checksum {zlib.crc32(layout.encode()):08x})"


def _depths(tensors: Sequence[Tensor]) -> list[int]:
    """The longest chain of traced ops before each tensor: the shorter, the sooner it is ready."""
    trace = current_context().trace
    earlier = reversed(trace.equations if trace else [])
    since_last_exchange = list(itertools.takewhile(lambda e: e.op is not _finish, earlier))
    depths: dict[int, int] = {}
    for equation in reversed(since_last_exchange):
        depth = 1 + max([depths.get(id(var), 0) for var in equation.inputs], default=0)
        depths.update(dict.fromkeys(map(id, equation.outputs), depth))
    return [depths.get(id(read(x).data), 0) for x in tensors]
