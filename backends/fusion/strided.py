"""Buffers, and strided views of them. Sizes, offsets and strides count elements.

Any of them may be free. Then what is legal is decided for all their values, and what is quickest
for `typical` ones.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from plugrad._sizes import divides, example_of, same, typical

Shape = tuple[int, ...]
Role = Literal[
    "input", "output", "constant", "temporary", "counter", "carried", "swapped", "window",
    "control", "private", "kept",
]  # fmt: skip


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """A flat array.

    | Role | Memory |
    |---|---|
    | input, output, constant | the caller's |
    | kept | the same: it is derived from a steady input, ahead of the call |
    | temporary | scratch, or a register if it never leaves one loop |
    | carried | scratch that tasks overwrite in place, or that outlives the block that writes it |
    | swapped | the same, but it trades places with another after each step of a `Repeat` |
    | window | the present step's row of another buffer |
    | counter | none: element `i` is `i` |
    | control | the runtime's own: the error code and the poll for Ctrl-C |
    | private | one kernel's, with a copy for each thread |
    """

    dtype: np.dtype[Any]
    size: int
    role: Role = "temporary"
    contents: np.ndarray | None = None  # of a constant
    is_widened: bool = False  # a mask in 32 bits, so that it fills vector lanes as float32 does
    is_steady: bool = False  # an input that is likely to be the same at the next call

    @property
    def storage(self) -> np.dtype[Any]:
        """The type of an element in memory."""
        return np.dtype("int32") if self.is_widened else self.dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.storage.itemsize


# A program has few layouts and many views of each, so what follows from a layout is remembered.
_remembered = functools.lru_cache(maxsize=4096)


@_remembered
def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array."""
    products = list(itertools.accumulate(reversed(shape), operator.mul, initial=1))
    return tuple(reversed(products[:-1]))


@_remembered
def _runs(shape: Shape, strides: Shape) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if runs and same(runs[-1][1], length * stride):
            runs[-1] = (runs[-1][0] * length, stride)
        elif not same(length, 1):
            runs.append((length, stride))
    return tuple(runs)


@_remembered
def _dense_length(shape: Shape, strides: Shape) -> int | None:
    (length, stride), *others = _runs(shape, strides) or [(1, 1)]
    return None if others or stride != 1 else length


@_remembered
def _memory_order(strides: Shape) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@_remembered
def _cuts(shape: Shape, strides: Shape) -> frozenset[int]:
    return frozenset(row_major(tuple(length for length, _ in _runs(shape, strides))))


@_remembered
def _reshaped(shape: Shape, strides: Shape, wanted: Shape) -> Shape | None:
    runs, steps = list(_runs(shape, strides)), []
    left, stride = 1, 0
    for length in reversed(wanted):
        if left == 1 and length != 1 and runs:
            left, stride = runs.pop()
        if not divides(length, left):
            return None
        steps.append(stride if length != 1 else 0)
        left, stride = left // length, stride * length
    return tuple(reversed(steps))


@_remembered
def _broadcast(shape: Shape, strides: Shape, ndim: int) -> Shape:
    kept = (0 if n == 1 else s for n, s in zip(shape, strides, strict=True))
    return (*[0] * (ndim - len(shape)), *kept)


class View(NamedTuple):
    """Element `index` is `buffer[offset + sum(index * strides)]`."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape) -> View:
        return cls(buffer, shape, row_major(shape))

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any], role: Role = "temporary") -> View:
        return cls.of(Buffer(dtype, math.prod(shape), role), shape)

    @classmethod
    def empty_in_order(cls, shape: Shape, dtype: np.dtype[Any], order: Sequence[int]) -> View:
        """One whose axes lie in memory in this order."""
        in_memory = cls.empty(tuple(shape[axis] for axis in order), dtype)
        return in_memory.transpose(map(order.index, range(len(shape))))

    @classmethod
    def constant(cls, array: np.ndarray) -> View:
        return cls.of(Buffer(array.dtype, array.size, "constant", array.flatten()), array.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def typical_size(self) -> int:
        """What to weigh costs by."""
        return typical(math.prod(self.shape))

    def runs(self) -> tuple[tuple[int, int], ...]:
        """The fewest `(length, stride)` axes that visit the same elements in the same order."""
        return _runs(self.shape, self.strides)

    def cuts(self) -> frozenset[int]:
        """The block sizes at which a loop over this view must start a new axis."""
        return _cuts(self.shape, self.strides)

    @property
    def is_whole(self) -> bool:
        """Whether it visits all of its buffer, in order."""
        return same(_dense_length(self.shape, self.strides), self.buffer.size)

    @property
    def memory_order(self) -> list[int]:
        """The axes, from the longest stride to the shortest."""
        return list(_memory_order(self.strides))

    @property
    def loop_order(self) -> list[int]:
        """The same, but with the axes of length 1 first, whatever their strides are."""
        return sorted(self.memory_order, key=lambda axis: self.shape[axis] > 1)

    @property
    def is_broadcast(self) -> bool:
        return 0 in self.strides and any(
            n > 1 and not s for n, s in zip(self.shape, self.strides, strict=True)
        )

    @property
    def is_permutation(self) -> bool:
        """Whether it visits all of its buffer once, in any order of the axes."""
        return self.transpose(self.memory_order).is_whole

    def positions(self) -> list[int]:
        """Where each element lies in the buffer."""
        positions = [self.offset]
        for length, stride in zip(self.shape, self.strides, strict=True):
            positions = [start + index * stride for start in positions for index in range(length)]
        return positions

    def reshape(self, shape: Shape) -> View | None:
        """The view in another shape, or None if strides cannot express that."""
        strides = _reshaped(self.shape, self.strides, shape)
        return None if strides is None else View(self.buffer, shape, strides, self.offset)

    def transpose(self, axes: Iterable[int]) -> View:
        pairs = [(self.shape[axis], self.strides[axis]) for axis in axes]
        return self._replace(shape=tuple(n for n, _ in pairs), strides=tuple(s for _, s in pairs))

    @property
    def mT(self) -> View:
        ndim = len(self.shape)
        return self.transpose([*range(ndim - 2), ndim - 1, ndim - 2])

    def broadcast(self, shape: Shape) -> View:
        strides = _broadcast(self.shape, self.strides, len(shape))
        return View(self.buffer, shape, strides, self.offset)

    def window(self, window: Sequence[tuple[int, int, int]]) -> View:
        pairs = list(zip(window, self.strides, strict=True))
        return View(
            self.buffer,
            tuple(count for _, count, _ in window),
            tuple(step * stride for (_, _, step), stride in pairs),
            self.offset + sum(start * stride for (start, _, _), stride in pairs),
        )

    def unfold(self, shape: Shape, stride: Shape, dilation: Shape) -> View:
        """Sliding windows over the last axes. `shape` is that of the result."""
        lead, spatial = self.strides[: -len(stride)], self.strides[-len(stride) :]
        within, between = (map(operator.mul, spatial, steps) for steps in (dilation, stride))
        return self._replace(shape=shape, strides=(*lead, *within, *between))


def shape_from_cuts(size: int, cuts: Iterable[int]) -> Shape | None:
    """The coarsest loop shape with an axis boundary at every cut, or None if they conflict."""
    blocks = sorted({size, 1, *cuts}, key=example_of, reverse=True)
    if len(set(map(example_of, blocks))) < len(blocks):  # a free length is 1 in the example
        factors = {outer: sum(divides(inner, outer) for inner in blocks) for outer in blocks}
        blocks.sort(key=factors.__getitem__, reverse=True)
    if not all(divides(inner, outer) for outer, inner in itertools.pairwise(blocks)):
        return None
    return tuple(outer // inner for outer, inner in itertools.pairwise(blocks)) or (1,)
