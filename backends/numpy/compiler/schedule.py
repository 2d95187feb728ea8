"""Arranging kernels so that data stays in cache and threads seldom wait for each other.

Kernels that meet only in aligned buffers form a *stage*. Each thread takes a range of the stage
and runs all its kernels on one chunk of that range before the next. A network's forward and
backward passes are usually one stage over the batch, so softmax, normalisation, attention and
the loops around each product work on data that the previous kernel has just left in cache.

Stages with no data between them share a *phase*. Threads meet only between phases.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from plugrad.backends.fusion.cluster import cluster
from plugrad.backends.fusion.expressions import identity_value
from plugrad.backends.fusion.tasks import Apply, Loop, Product, Program, Store
from plugrad.backends.fusion.views import Buffer, View
from plugrad.backends.numpy.compiler.kernel import Kernel, stored_dtype
from plugrad.backends.numpy.compiler.loops import as_one_row, loop_kernel
from plugrad.backends.numpy.compiler.products import ProductPlanner
from plugrad.backends.numpy.compiler.rows import rows_kernel

CYCLES_PER_THREAD = 15_000  # a program with less work than this for a thread does without it
CYCLES_TO_SHARE = 8_000  # a stage with less runs on one thread
SMALL_ARRAY = 64  # a program with none larger is not worth cutting up at all
CHUNK_BYTES = 512 * 1024


@dataclasses.dataclass(eq=False)
class Stage:
    """`units` is the number of equal pieces into which every kernel's range can be cut."""

    kernels: list[Kernel]
    setup: list[Kernel]  # run whole, by each thread, before its first chunk
    units: int
    threads: int
    chunk: int  # units at a time

    @property
    def cost(self) -> float:
        return sum(kernel.cost for kernel in self.kernels)


@dataclasses.dataclass
class Schedule:
    phases: list[list[Stage]]
    threads: int

    def __str__(self) -> str:
        return "\n".join(
            f"phase {number}: {len(stage.kernels)} kernels, {stage.cost:.3g} cycles, "
            f"{stage.units} units in chunks of {stage.chunk} on {stage.threads} threads"
            for number, phase in enumerate(self.phases)
            for stage in phase
        )


def schedule(program: Program, max_threads: int) -> Schedule:
    kernels = _kernels(program, max_threads)
    threads = max(1, min(max_threads, int(sum(k.cost for k in kernels) / CYCLES_PER_THREAD)))
    kernels = [part for kernel in kernels for part in _privatize(kernel, threads)]

    def joins(producer: Kernel, consumer: Kernel, buffer: Buffer) -> bool:
        uses = [
            a for kernel in (producer, consumer) for a in kernel.arguments if a.buffer is buffer
        ]
        return all(a.aligned for a in uses) and _divisible(
            producer.extent, consumer.extent, threads
        )

    groups = [
        part for group in cluster(kernels, joins, _prepares) for part in _split(group, threads)
    ]
    phases: list[list[Stage]] = [[]]
    written: set[Buffer] = set()
    for group in groups:
        if any(a.buffer in written for kernel in group for a in kernel.arguments):
            phases.append([])
            written = set()
        phases[-1].append(_stage(group, threads))
        written.update(a.buffer for kernel in group for a in kernel.writes())
    return Schedule(phases, threads)


def _kernels(program: Program, threads: int) -> list[Kernel]:
    products = ProductPlanner(threads)
    is_small = all(view.size < SMALL_ARRAY for task in program.tasks for view in task.writes())
    kernels = []
    for task in program.tasks:
        if isinstance(task, Loop):
            kernels.append(loop_kernel(as_one_row(task) if is_small else task))
        elif isinstance(task, Product):
            kernels += products.kernels(task)
        else:
            kernels.append(rows_kernel(task, threads))
    return kernels


def _privatize(kernel: Kernel, threads: int) -> Iterator[Kernel]:
    """Give each thread its own copy of a sum over the outer axis, then add those in order."""
    yield kernel
    for argument in kernel.arguments:
        if argument.combine is None or threads == 1:
            continue
        result, size = argument.buffer, argument.buffer.size
        argument.thread_stride = -(-size // 64) * 64  # no two threads share a cache line
        argument.buffer = Buffer(result.dtype, threads * argument.thread_stride)
        copies = [
            View(argument.buffer, (size,), (1,), t * argument.thread_stride) for t in range(threads)
        ]
        total: Apply | View = copies[0]
        body = []
        for copy in copies[1:]:
            body.append(total := Apply(argument.combine, (total, copy), result.dtype, {}))
        yield loop_kernel(Loop((size,), body, [Store(View.of(result, (size,)), total)]))


def _prepares(kernel: Kernel) -> bool:
    """Whether it is slight, or cannot be part of a larger stage, as packing a weight cannot."""
    return kernel.cost < CYCLES_TO_SHARE / 8 or not any(a.aligned for a in kernel.arguments)


def _divisible(first: int, second: int, threads: int) -> bool:
    """Whether two extents can be cut alike without leaving threads idle."""
    common = math.gcd(first, second)
    return first == second or common >= 4 * threads or threads <= common == min(first, second)


def _split(group: Sequence[Kernel], threads: int) -> Iterator[list[Kernel]]:
    part: list[Kernel] = []
    units = group[0].extent
    for kernel in group:
        if not _divisible(units, kernel.extent, threads):
            yield part
            part, units = [], kernel.extent
        part.append(kernel)
        units = math.gcd(units, kernel.extent)
    yield part


def _stage(kernels: list[Kernel], threads: int) -> Stage:
    units = math.gcd(*(kernel.extent for kernel in kernels))
    setup = [fill for kernel in kernels for fill in _fills(kernel)]
    cost = sum(kernel.cost for kernel in kernels)
    if not setup and cost < CYCLES_TO_SHARE:
        threads = 1

    # A chunk should fit in cache, yet be large enough to pay for reading the weights again.
    sliced, shared = (
        sum(
            buffer.size * stored_dtype(buffer).itemsize
            for buffer in {a.buffer for k in kernels for a in k.arguments if a.aligned == aligned}
        )
        for aligned in (True, False)
    )
    fitting = max(CHUNK_BYTES, shared) * units // max(sliced, 1)
    # Each kernel has a say in the smallest chunk, in proportion to its cost.
    preferred = sum(k.cost * k.grain * units / k.extent for k in kernels) / cost
    chunk = max(1, fitting, round(preferred))
    per_thread = -(-units // threads)
    chunk = -(-per_thread // max(1, round(per_thread / chunk)))
    step = 64 if chunk > 512 else 2 if chunk > 8 else 1  # whole vectors, and whole tiles
    return Stage(kernels, setup, units, threads, min(-(-chunk // step) * step, units))


def _fills(kernel: Kernel) -> Iterator[Kernel]:
    """Kernels that set a thread's copy of each sum to its identity."""
    for argument in kernel.arguments:
        if argument.combine is not None:
            buffer, size = argument.buffer, argument.thread_stride or argument.buffer.size
            start = np.array([identity_value(argument.combine, buffer.dtype)], buffer.dtype)
            constant = View(Buffer(buffer.dtype, 1, "constant", start), (size,), (0,))
            fill = loop_kernel(Loop((size,), [], [Store(View(buffer, (size,), (1,)), constant)]))
            fill.arguments[0].aligned = False
            fill.arguments[0].thread_stride = argument.thread_stride
            yield fill
