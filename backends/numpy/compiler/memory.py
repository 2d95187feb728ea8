"""Placing every temporary in one arena, where later ones reuse the room of earlier ones."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from plugrad._sizes import is_free, largest, rounded_up, typical
from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Branch, Repeat
from plugrad.backends.numpy.compiler.schedule import Node, Phase, Region, Stage, nodes_in, stages_in
from plugrad.backends.numpy.compiler.shared import CACHE_LINE

_PAGE, _GAP = 4096, 5 * CACHE_LINE  # bytes
IN_ARENA = ("temporary", "carried", "swapped")
Tenant = TypeVar("Tenant", bound=Hashable)


class Place(NamedTuple):
    """Where a buffer starts, in bytes, for the thread `t` that is working from unit `u`:
    `offset + t * per_thread - u * per_unit`."""

    offset: int
    per_thread: int = 0
    per_unit: int = 0


class Layout(NamedTuple):
    places: dict[Buffer, Place]
    size: int


def steering(task: Repeat | Branch) -> list[Buffer]:
    """The buffers that the runtime itself uses for a region."""
    if isinstance(task, Branch):
        return [task.flag.buffer]
    stacks = [rows.stack.buffer for rows in (*task.read_rows, *task.written_rows)]
    moved = [buffer for pair in task.carries for buffer in pair]
    return [*filter(None, (task.flag, task.position)), *stacks, *moved]


def plan_memory(nodes: Sequence[Node]) -> Layout:
    """A buffer that never leaves its stage needs room for only one chunk on each thread."""
    stages, regions = stages_in(nodes), [n for n in nodes_in(nodes) if isinstance(n, Region)]
    stage_of: dict[Buffer, Stage | None] = {}
    for region in regions:
        stage_of.update((b, None) for b in steering(region.task) if b.role in IN_ARENA)
    for stage in stages:
        for argument in (a for kernel in stage.kernels for a in kernel.arguments):
            if argument.buffer.role in IN_ARENA:
                is_local = argument.aligned and stage_of.get(argument.buffer, stage) is stage
                stage_of[argument.buffer] = stage if is_local else None
    local = {buffer: stage for buffer, stage in stage_of.items() if stage}

    # Buffers that trade places live as long as any of them does.
    households: dict[Buffer, tuple[Buffer, ...]] = {b: (b,) for b in stage_of if b not in local}
    for task in (region.task for region in regions if isinstance(region.task, Repeat)):
        members = tuple(dict.fromkeys(buffer for pair in task.carries for buffer in pair))
        households.update(dict.fromkeys(members, members))
    timeline = [
        [households[b] for b in moment if b in households] for moment in _moments(nodes, {})
    ]
    sizes = {house: sum(spaced(b.nbytes) for b in house) for house in households.values()}
    starts, shared_size = _allocate(timeline, sizes)
    places = {}
    for house, offset in starts.items():
        for buffer in house:
            places[buffer] = Place(offset)
            offset += spaced(buffer.nbytes)

    kernels = [kernel for stage in stages for kernel in stage.kernels]
    per_unit = {buffer: buffer.nbytes // stage.units for buffer, stage in local.items()}
    own = {buffer: spaced(per_unit[buffer] * stage.chunk) for buffer, stage in local.items()}
    written = (argument.buffer for kernel in kernels for argument in kernel.writes())
    own.update((buffer, spaced(buffer.nbytes)) for buffer in written if buffer.role == "private")
    offsets, local_size = _allocate(
        [[a.buffer for a in kernel.arguments if a.buffer in own] for kernel in kernels], own
    )
    for buffer, offset in offsets.items():
        places[buffer] = Place(shared_size + offset, local_size, per_unit.get(buffer, 0))
    threads = max((stage.threads for stage in stages), default=1)
    return Layout(places, shared_size + threads * local_size)


def _moments(nodes: Iterable[Node], seen: dict[Buffer, None]) -> Iterator[list[Buffer]]:
    """The buffers in use at each moment. What a loop uses from before it, it uses until it ends."""
    for node in nodes:
        if isinstance(node, Phase):
            kernels = (kernel for stage in node.stages for kernel in stage.kernels)
            used = [argument.buffer for kernel in kernels for argument in kernel.arguments]
        else:
            yield (own := steering(node.task))
            inner_seen = seen | dict.fromkeys(own)
            inside = [moment for block in node.blocks for moment in _moments(block, inner_seen)]
            yield from inside
            used = [*own, *(buffer for moment in inside for buffer in moment if buffer in seen)]
            seen.update(inner_seen)
        seen.update(dict.fromkeys(used))
        yield used


def spaced(size: int) -> int:
    """The room for so many bytes. Without a gap, arrays of whole pages would share cache sets."""
    size = rounded_up(size, CACHE_LINE)
    return size + _GAP * (is_free(size) or size % _PAGE == 0)


def _allocate(
    moments: Sequence[Iterable[Tenant]], sizes: Mapping[Tenant, int]
) -> tuple[dict[Tenant, int], int]:
    """Offsets for what lives from the first moment that names it to the last."""
    if any(map(is_free, sizes.values())):
        plan, _ = _allocate(moments, {tenant: typical(size) for tenant, size in sizes.items()})
        return _stacked(moments, sizes, plan)
    last_use = {tenant: number for number, moment in enumerate(moments) for tenant in moment}
    heap = _Heap()
    offsets: dict[Tenant, int] = {}
    for number, moment in enumerate(moments):
        present = sorted(dict.fromkeys(moment), key=sizes.__getitem__, reverse=True)
        for tenant in present:
            if tenant not in offsets:
                offsets[tenant] = heap.take(sizes[tenant])
        for tenant in present:
            if last_use[tenant] == number:
                heap.give_back(offsets[tenant], sizes[tenant])
    return offsets, heap.size


def _stacked(
    moments: Sequence[Iterable[Tenant]], sizes: Mapping[Tenant, int], plan: Mapping[Tenant, int]
) -> tuple[dict[Tenant, int], int]:
    """Offsets for free sizes. Each tenant lies on those that are below it in a typical `plan`."""
    last_use = {tenant: number for number, moment in enumerate(moments) for tenant in moment}
    first_use = {x: number for number, moment in [*enumerate(moments)][::-1] for x in moment}
    tops = [0] * len(moments)  # of what has been placed so far
    offsets = {}
    for tenant in sorted(plan, key=plan.__getitem__):
        life = slice(first_use[tenant], last_use[tenant] + 1)
        offsets[tenant] = start = largest(tops[life])
        tops[life] = [start + sizes[tenant]] * (life.stop - life.start)
    return offsets, largest(tops)


class _Heap:
    """Hands out the smallest gap that fits. Gaps that touch become one."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []  # with the start of each gap
        self._ends: dict[int, int] = {}  # by the start
        self._starts: dict[int, int] = {}  # by the end

    def take(self, size: int) -> int:
        index = bisect.bisect_left(self._by_size, (size, 0))
        if index < len(self._by_size):
            start = self._by_size[index][1]
        else:
            start = self._starts.get(self.size, self.size)
        end = self._close(start) if start in self._ends else start
        if start + size < end:
            self._open(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        end = self._close(start + size) if start + size in self._ends else start + size
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _close(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
