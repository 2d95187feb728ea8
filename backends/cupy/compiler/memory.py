"""Placing every temporary in one arena, where later ones reuse the room of earlier ones."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from plugrad._sizes import rounded_up
from plugrad.backends.fusion.strided import Buffer

ALIGNMENT = 256  # as cudaMalloc's, which cuBLAS's quickest kernels count on


class Arena(NamedTuple):
    """In bytes."""

    offsets: dict[Buffer, int]
    size: int


def plan_arena(steps: Sequence[Iterable[Buffer]], sized: Callable[[int], int]) -> Arena:
    """A temporary has the lowest room that fits, from the first step that uses it to the last."""
    uses = [dict.fromkeys(b for b in step if b.role == "temporary") for step in steps]
    last_use = {buffer: number for number, used in enumerate(uses) for buffer in used}
    rooms = {buffer: rounded_up(sized(buffer.nbytes), ALIGNMENT) for buffer in last_use}
    offsets: dict[Buffer, int] = {}
    gaps = _Gaps()
    for number, used in enumerate(uses):
        for buffer in used:
            if buffer not in offsets:
                offsets[buffer] = gaps.take(rooms[buffer])
        for buffer in used:
            if last_use[buffer] == number:
                gaps.give_back(offsets[buffer], rooms[buffer])
    return Arena(offsets, max((start + rooms[b] for b, start in offsets.items()), default=0))


class _Gaps:
    """The free ranges as (start, end), in order. No two of them touch."""

    def __init__(self) -> None:
        self._ranges = [(0, sys.maxsize)]

    def take(self, size: int) -> int:
        index = next(i for i, (start, end) in enumerate(self._ranges) if end - start >= size)
        start, end = self._ranges.pop(index)
        if start + size < end:
            self._ranges.insert(index, (start + size, end))
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        index = bisect.bisect(self._ranges, (start, end))
        if self._ranges[index][0] == end:
            _, end = self._ranges.pop(index)
        if index and self._ranges[index - 1][1] == start:
            index -= 1
            start, _ = self._ranges.pop(index)
        self._ranges.insert(index, (start, end))
