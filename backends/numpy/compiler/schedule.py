"""Arranging kernels so that data stays in cache and threads seldom wait for each other.

Kernels that meet only in aligned buffers form a *stage*. Each thread takes a range of the stage
and runs all its kernels on one chunk of that range before the next. A network's forward and
backward passes are usually one stage over the batch, so softmax, normalisation, attention and
the loops around each product work on data that the previous kernel has just left in cache.

Stages with no data between them share a *phase*. Threads meet only between phases.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from plugrad._sizes import common_divisor, is_free, largest, rounded_up, same, smallest, typical
from plugrad.backends.fusion.cluster import cluster
from plugrad.backends.fusion.expressions import identity_value
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import (
    Apply,
    Branch,
    Call,
    Check,
    Loop,
    MoveRows,
    Product,
    Program,
    Repeat,
    Routine,
    Store,
    Task,
    runs_of,
    walk,
)
from plugrad.backends.numpy.compiler.kernels.calls import call_kernel
from plugrad.backends.numpy.compiler.kernels.kernel import Kernel
from plugrad.backends.numpy.compiler.kernels.loops import as_one_row, loop_kernel
from plugrad.backends.numpy.compiler.kernels.products import ProductPlanner
from plugrad.backends.numpy.compiler.kernels.routines import check_kernel, routine_kernel
from plugrad.backends.numpy.compiler.kernels.rows import rows_kernel
from plugrad.backends.numpy.compiler.kernels.scalars import (
    scalar_kernel,
    statements,
)
from plugrad.backends.numpy.compiler.steady import Preparation

CYCLES_PER_THREAD = 15_000  # a program with less work than this for a thread does without it
CYCLES_TO_SHARE = 8_000  # a stage with less runs on one thread
CYCLES_TO_CONFINE_BLAS = 200_000  # with fewer, no matrix is large enough for BLAS to use threads
SMALL_ARRAY = 64  # a program with none larger is not worth cutting up at all
TINY_ARRAY = 8
MINOR = 256  # a loop this many times smaller than another does not need tuning
MAX_MINOR = 4096  # elements: or a short batch beside a large table would need code of its own
# In the scalar form. C compilers take more than linear time, which a few steps do not repay.
MAX_STATEMENTS, FEW_STATEMENTS, FEW_STEPS = 3000, 500, 8
CHUNK_BYTES = 512 * 1024
_SCRATCH = ("temporary", "carried", "swapped")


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


@dataclasses.dataclass(eq=False)
class Phase:
    stages: list[Stage]
    threads: int

    @property
    def is_shared(self) -> bool:
        """Whether it is worth waking other threads for. If not, one runs every share."""
        return any(stage.threads > 1 and stage.cost >= CYCLES_TO_SHARE for stage in self.stages)


@dataclasses.dataclass(eq=False)
class Region:
    """A loop or branch that the runtime steers, with a schedule for each of its blocks."""

    task: Repeat | Branch
    blocks: list[list[Node]]


Node: TypeAlias = Phase | Region


def nodes_in(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node, each region before those inside it."""
    for node in nodes:
        yield node
        for block in node.blocks if isinstance(node, Region) else ():
            yield from nodes_in(block)


def stages_in(nodes: Iterable[Node]) -> list[Stage]:
    return [stage for node in nodes_in(nodes) if isinstance(node, Phase) for stage in node.stages]


def shares_lapack(nodes: Iterable[Node]) -> bool:
    """Whether most of a notable time in LAPACK is spent by several of our threads at once."""
    cycles = {True: 0.0, False: 0.0}
    for stage in stages_in(nodes):
        cycles[stage.threads > 1] += sum(k.cost for k in stage.kernels if k.calls_lapack)
    return cycles[True] > max(cycles[False], CYCLES_TO_CONFINE_BLAS)


def describe(nodes: Iterable[Node], indent: str = "") -> Iterator[str]:
    for number, node in enumerate(nodes):
        if isinstance(node, Region):
            for block in node.blocks:
                yield f"{indent}{type(node.task).__name__.lower()}:"
                yield from describe(block, indent + "  ")
            continue
        for stage in node.stages:
            yield (
                f"{indent}phase {number}: {len(stage.kernels)} kernels, {stage.cost:.3g} cycles, "
                f"{stage.units!r} units in chunks of {stage.chunk!r} on {stage.threads} threads"
            )


def schedule(
    program: Program, max_threads: int, preparations: Mapping[Buffer, Preparation]
) -> tuple[list[Node], dict[Buffer, list[Node]]]:
    """The nodes of `program`, and those that run ahead of it when a steady input has changed."""
    sources = {buffer: source for source, own in preparations.items() for buffer in own.buffers}
    scheduler = _Scheduler(program, max_threads)
    packing: list[Kernel] = []
    nodes = scheduler.block(program.tasks, sources.__contains__, packing)
    planner = ProductPlanner(max_threads, sources.__contains__, [])
    ahead = {b: scheduler.kernels(own.tasks, planner, False) for b, own in preparations.items()}
    for kernel in packing:
        ahead[sources[next(kernel.reads()).buffer]].append(kernel)
    return nodes, {b: [*_phases(kernels, max_threads)] for b, kernels in ahead.items() if kernels}


def _touches(tasks: Iterable[Task]) -> collections.Counter[Buffer]:
    return collections.Counter(v.buffer for task in tasks for v in (*task.reads(), *task.writes()))


class _Scheduler:
    def __init__(self, program: Program, max_threads: int) -> None:
        self._max_threads = max_threads
        self._touches = _touches(program.tasks)
        self._outermost = program.tasks

    def block(
        self, tasks: Sequence[Task], is_fixed: Callable[[Buffer], bool], before: list[Kernel]
    ) -> list[Node]:
        """`before` takes what can run ahead of `tasks`, since it reads only what `is_fixed`."""
        is_nested = tasks is not self._outermost
        nodes: list[Node] = []
        for run in runs_of(tasks):
            if isinstance(run, list):
                planner = ProductPlanner(self._max_threads, is_fixed, before)
                nodes += _phases(self.kernels(run, planner, is_nested), self._max_threads)
            elif isinstance(run, Repeat | Branch) and _suits_scalars(run, is_nested):
                nodes += _phases([self._scalar_kernel([run])], 1)
            elif isinstance(run, Repeat | Branch):
                ahead: list[Kernel] = []
                blocks = [self.block(block, _stays_in(run), ahead) for block in run.blocks]
                nodes += [*_phases(ahead, self._max_threads), Region(run, blocks)]
        return nodes

    def _scalar_kernel(self, tasks: Sequence[Task]) -> Kernel:
        own = _touches(tasks)
        return scalar_kernel(tasks, lambda b: b.role in _SCRATCH and own[b] == self._touches[b])

    def kernels(self, tasks: list[Task], products: ProductPlanner, is_nested: bool) -> list[Kernel]:
        widest = max((view.typical_size for task in tasks for view in task.writes()), default=0)
        kernels = []
        for group in _tiny_groups(tasks) if is_nested else ([task] for task in tasks):
            task = group[0]
            if len(group) > 1:
                kernels.append(self._scalar_kernel(group))
                continue
            if isinstance(task, Loop):
                loop = as_one_row(task) if widest < SMALL_ARRAY else task
                is_minor = typical(math.prod(loop.shape)) < min(widest / MINOR, MAX_MINOR)
                made = [loop_kernel(loop, self._max_threads, is_minor)]
            elif isinstance(task, Product):
                made = products.kernels(task)
            elif isinstance(task, Call):
                made = [call_kernel(task, self._max_threads)]
            elif isinstance(task, MoveRows):
                made = [rows_kernel(task, self._max_threads)]
            elif isinstance(task, Routine):
                made = [routine_kernel(task, self._max_threads)]
            else:
                assert isinstance(task, Check)
                made = [check_kernel(task)]
            for kernel in made:
                kernel.lines = task.lines
            kernels += made
        return kernels


def _stays_in(region: Repeat | Branch) -> Callable[[Buffer], bool]:
    """Whether a buffer is the same at every step of a loop."""
    if isinstance(region, Branch):
        return lambda buffer: False
    changing = {view.buffer for view in region.writes()} | {x.window for x in region.read_rows}
    return lambda buffer: buffer not in changing


def _suits_scalars(region: Repeat | Branch, is_nested: bool) -> bool:
    loops = [task for task in walk([region]) if isinstance(task, Repeat)]
    steps = math.prod(math.inf if is_free(x.length) else x.length or math.inf for x in loops)
    is_brief = not is_nested and steps <= FEW_STEPS
    return statements(region) <= (FEW_STATEMENTS if is_brief else MAX_STATEMENTS)


def _tiny_groups(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    """Neighbours that take less time to do than to call, together; every other task alone."""
    group: list[Task] = []
    room: float = 0
    for task in tasks:
        size = statements(task, TINY_ARRAY)
        if size > room:
            yield from [group] * bool(group)
            group, room = [], FEW_STATEMENTS
        group.append(task)
        room -= size
    yield group


def _phases(kernels: Sequence[Kernel], max_threads: int) -> list[Phase]:
    threads = max(1, min(max_threads, int(sum(k.cost for k in kernels) / CYCLES_PER_THREAD)))
    kernels = [part for kernel in kernels for part in _privatize(kernel, threads)]

    def joins(producer: Kernel, consumer: Kernel, buffer: Buffer) -> bool:
        uses = [
            a for kernel in (producer, consumer) for a in kernel.arguments if a.buffer is buffer
        ]
        return all(a.aligned for a in uses) and _divisible(
            producer.extent, consumer.extent, threads
        )

    phases: list[Phase] = []
    written: set[Buffer] = set()
    touched: set[Buffer] = set()
    for group in cluster(kernels, joins, _prepares, waits=_takes_memory, overwrites_join=True):
        for part in _split(group, threads):
            writes = {a.buffer for kernel in part for a in kernel.writes()}
            touches = {a.buffer for kernel in part for a in kernel.arguments}
            if not (phases and written.isdisjoint(touches) and touched.isdisjoint(writes)):
                phases.append(Phase([], threads))
                written, touched = set(), set()
            phases[-1].stages.append(_stage(part, threads))
            written |= writes
            touched |= touches
    return phases


def _privatize(kernel: Kernel, threads: int) -> Iterator[Kernel]:
    """Give each thread its own copy of a sum over the outer axis, then add those in order."""
    yield kernel
    for argument in kernel.arguments:
        if argument.combine is None or threads == 1:
            continue
        result, size = argument.buffer, argument.buffer.size
        argument.thread_stride = rounded_up(size, 64)  # no two threads share a cache line
        copies_size = threads * argument.thread_stride
        argument.buffer = Buffer(result.dtype, copies_size, is_widened=result.is_widened)
        copies = [
            View(argument.buffer, (size,), (1,), t * argument.thread_stride) for t in range(threads)
        ]
        total: Apply | View = copies[0]
        body = []
        for copy in copies[1:]:
            body.append(total := Apply(argument.combine, (total, copy), result.dtype, {}))
        yield loop_kernel(
            Loop((size,), body, [Store(View.of(result, (size,)), total)], lines=kernel.lines)
        )


def _prepares(kernel: Kernel) -> bool:
    """Whether it is slight, or cannot be part of a larger stage, as packing a weight cannot."""
    return kernel.cost < CYCLES_TO_SHARE / 8 or not any(a.aligned for a in kernel.arguments)


def _takes_memory(kernel: Kernel) -> bool:
    """Whether its results are large, and need more of the arena than its operands do."""
    written, read = (
        sum(typical(b.nbytes) for b in {a.buffer for a in side} if b.role == "temporary")
        for side in (kernel.writes(), kernel.reads())
    )
    return written > max(read, CHUNK_BYTES // 4)


def _divisible(first: int, second: int, threads: int) -> bool:
    """Whether two extents can be cut alike without leaving threads idle."""
    if same(first, second):
        return True
    common = common_divisor(first, second)
    is_one_of_them = same(common, first) or same(common, second)
    return typical(common) >= (threads if is_one_of_them else 4 * threads)


def _split(group: Sequence[Kernel], threads: int) -> Iterator[list[Kernel]]:
    part: list[Kernel] = []
    units = group[0].extent
    for kernel in group:
        if not _divisible(units, kernel.extent, threads):
            yield part
            part, units = [], kernel.extent
        part.append(kernel)
        units = common_divisor(units, kernel.extent)
    yield part


def _stage(kernels: list[Kernel], threads: int) -> Stage:
    units = common_divisor(*(kernel.extent for kernel in kernels))
    setup = [fill for kernel in kernels for fill in _fills(kernel)]
    cost = sum(kernel.cost for kernel in kernels)
    if not setup and (cost < CYCLES_TO_SHARE or units == 1):
        threads = 1

    # A chunk should fit in cache, yet be large enough to pay for reading the weights again.
    arguments = [a for k in kernels for a in k.arguments if a.buffer.role != "private"]
    shared, sliced = (
        sum(typical(b.nbytes) for b in {a.buffer for a in arguments if a.is_reread == is_reread})
        for is_reread in (True, False)
    )
    fitting = max(CHUNK_BYTES, shared) * typical(units) // max(sliced, 1)
    # Each kernel has a say in the smallest chunk, in proportion to its cost.
    preferred = sum(k.cost * k.grain / typical(k.extent // units) for k in kernels) / cost
    chunk = _even_chunk(units, threads, max(1, fitting, round(preferred)))
    return Stage(kernels, setup, units, threads, chunk)


def _even_chunk(units: int, threads: int, wanted: int) -> int:
    """About `wanted` units, so that a thread's chunks are all alike."""
    per_thread = (units + threads - 1) // threads
    count = largest([1, (2 * per_thread + wanted) // (2 * wanted)])
    chunk = (per_thread + count - 1) // count
    step = 64 if typical(chunk) > 512 else 2 if typical(chunk) > 8 else 1  # whole vectors and tiles
    return smallest([rounded_up(chunk, step), units])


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
