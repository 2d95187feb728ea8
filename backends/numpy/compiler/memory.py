"""Placing every temporary in one arena, where later ones reuse the room of earlier ones."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from plugrad.backends.fusion.views import Buffer
from plugrad.backends.numpy.compiler.kernel import stored_dtype
from plugrad.backends.numpy.compiler.schedule import Schedule, Stage

ALIGNMENT = 64


class Place(NamedTuple):
    """Where a buffer starts, in bytes, for the thread `t` that is working from unit `u`:
    `offset + t * per_thread - u * per_unit`."""

    offset: int
    per_thread: int = 0
    per_unit: int = 0


class Layout(NamedTuple):
    places: dict[Buffer, Place]
    size: int


def plan_memory(schedule: Schedule) -> Layout:
    """A buffer that never leaves its stage needs room for only one chunk on each thread."""
    stage_of: dict[Buffer, Stage | None] = {}
    for phase in schedule.phases:
        for stage in phase:
            for argument in (a for kernel in stage.kernels for a in kernel.arguments):
                if argument.buffer.role == "temporary":
                    is_local = argument.aligned and stage_of.get(argument.buffer, stage) is stage
                    stage_of[argument.buffer] = stage if is_local else None

    nbytes = {buffer: buffer.size * stored_dtype(buffer).itemsize for buffer in stage_of}
    sizes = {
        buffer: nbytes[buffer] // stage.units * stage.chunk if stage else nbytes[buffer]
        for buffer, stage in stage_of.items()
    }
    shared, shared_size = _allocate(
        [
            [
                a.buffer
                for s in phase
                for k in s.kernels
                for a in k.arguments
                if stage_of.get(a.buffer, s) is None
            ]
            for phase in schedule.phases
        ],
        sizes,
    )
    local, local_size = _allocate(
        [
            [a.buffer for a in kernel.arguments if stage_of.get(a.buffer)]
            for phase in schedule.phases
            for stage in phase
            for kernel in stage.kernels
        ],
        sizes,
    )
    places = {buffer: Place(offset) for buffer, offset in shared.items()}
    for buffer, offset in local.items():
        owner = stage_of[buffer]
        assert owner is not None
        places[buffer] = Place(shared_size + offset, local_size, nbytes[buffer] // owner.units)
    return Layout(places, shared_size + schedule.threads * local_size)


def _allocate(
    steps: Sequence[Iterable[Buffer]], sizes: Mapping[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    """Offsets for buffers that live from the first step that names them to the last."""
    last_use = {buffer: number for number, step in enumerate(steps) for buffer in step}
    free: dict[int, list[int]] = collections.defaultdict(list)  # the warmest comes off first
    offsets: dict[Buffer, int] = {}
    end = 0
    for number, step in enumerate(steps):
        rounded = {buffer: -(-sizes[buffer] // ALIGNMENT) * ALIGNMENT for buffer in step}
        for buffer, size in rounded.items():
            if buffer in offsets:
                continue
            if free[size]:
                offsets[buffer] = free[size].pop()
            else:
                # Without a gap, arrays of 4 KiB multiples would compete for the same cache sets.
                offsets[buffer], end = end, end + size + (0 if size % 4096 else 5 * ALIGNMENT)
        for buffer, size in rounded.items():
            if last_use[buffer] == number:
                free[size].append(offsets[buffer])
    return offsets, end
