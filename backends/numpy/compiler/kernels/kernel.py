"""A task as the scheduler sees it: a C function that does any range of its outer axis."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad._sizes import bounds, divides, is_free, same
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Combine

SIGNATURE = "(char **p, int64_t lo, int64_t hi, const int64_t *params)"
_BUSY = 0.88  # of the time


@dataclasses.dataclass(eq=False, slots=True)
class Argument:
    """A pointer that a kernel is given.

    It is `aligned` if step `i` of the kernel's `n` touches only the `i`-th `n`-th of the buffer.
    Kernels that meet in aligned buffers can run one after another on a slice of the data.
    """

    buffer: Buffer
    offset: int = 0
    aligned: bool = False
    written: bool = False
    combine: Combine | None = None
    """Set if every step adds into the whole buffer, so that each thread needs its own copy."""
    is_reread: bool = False  # by every step, as a weight is
    thread_stride: int = 0  # elements between those copies
    element: np.dtype[np.generic] = dataclasses.field(init=False)
    """What the kernel's code takes the buffer to hold."""

    def __post_init__(self) -> None:
        self.element = self.buffer.storage


class Builtin(NamedTuple):
    """A kernel that is written by hand, in a `file` of `c/` that is compiled with these `macros`.

    Unlike generated code, it may fuse a multiplication with an addition.
    """

    file: str
    macros: tuple[str, ...]  # as NAME=value
    function: str


@dataclasses.dataclass(eq=False)
class Kernel:
    """Its code is `body`, which is generated C and may need `definitions`, or else `builtin`.

    A parameter that is a string names a library's function, and becomes its address.
    """

    extent: int
    arguments: list[Argument]
    cost: float  # roughly, in cycles
    body: str = ""
    definitions: Sequence[str] = ()
    builtin: Builtin | None = None
    params: Sequence[int | str] = ()
    grain: int = 1  # it runs well on ranges at least this long
    lines: Sequence[Any] = ()  # of the user's code
    label: str = "elements"
    calls_lapack: bool = False

    def reads(self) -> Iterator[Argument]:
        return (argument for argument in self.arguments if not argument.written)

    def writes(self) -> Iterator[Argument]:
        return (argument for argument in self.arguments if argument.written)


def builtin(file: str, function: str, dtype: np.dtype[Any], *macros: str) -> Builtin:
    """One that includes `c/vectors.h`."""
    return Builtin(file, (f"T={C_TYPES[dtype]}", f"T_BYTES={dtype.itemsize}", *macros), function)


def private(dtype: np.dtype[Any], size: int) -> Argument:
    """Scratch memory for each thread."""
    return Argument(Buffer(dtype, size, "private"), written=True)


def walks(view: View, length: int, stride: int) -> bool:
    """Whether an axis of `view` with this length and stride walks its buffer in separate pieces."""
    spans = [(n - 1) * s for n, s in zip(view.shape, view.strides, strict=True)]
    first = view.offset + sum(span for span in spans if span < 0)
    last = view.offset + sum(span for span in spans if span > 0) - (length - 1) * stride
    fills = same(stride * length, view.buffer.size)
    return same(length, 1) or (fills and first >= 0 and last < stride)


def is_aligned(view: View, axes: int = 1) -> bool:
    """Whether its first `axes`, taken as one, walk its buffer in equal, separate pieces."""
    if axes == 1:
        return walks(view, view.shape[0], view.strides[0])
    runs = view._replace(shape=view.shape[:axes], strides=view.strides[:axes]).runs()
    return len(runs) <= 1 and all(walks(view, *run) for run in runs)


def is_balanced(units: int, threads: int) -> bool:
    """Whether so many units of work keep every thread busy for nearly all of the time."""
    if is_free(units):
        fewest = bounds(units)[0]
        return divides(threads, units) or fewest >= _BUSY * (fewest + threads - 1)
    return units >= _BUSY * threads * math.ceil(units / threads)


class Parameters:
    """Numbers that a kernel is given when it runs, so that other sizes can share its code."""

    def __init__(self) -> None:
        self.values: list[int | str] = []
        self.declarations: list[str] = []
        self._integers: dict[int, str] = {}

    def add(self, kind: str, conversion: str, value: int | str) -> str:
        name = f"n{len(self.values)}"
        self.declarations.append(f"const {kind} {name} = {conversion}(params[{len(self.values)}]);")
        self.values.append(value)
        return name

    def integer(self, number: int) -> str:
        if (
            not is_free(number) and abs(number) <= 3
        ):  # the compiler must see a small stride to use whole vectors
            return str(number)
        if number not in self._integers:
            self._integers[number] = self.add("int64_t", "", number)
        return self._integers[number]

    def literal(self, number: int) -> str:
        """Part of the code, unless it is free."""
        return self.integer(number) if is_free(number) else str(number)


def declare_pointers(arguments: Sequence[Argument]) -> list[str]:
    """C declarations of `a0`, `a1`, ..."""
    return [
        f"{'' if argument.written else 'const '}{C_TYPES[argument.element]} "
        f"*restrict a{number} = (void *)p[{number}];"
        for number, argument in enumerate(arguments)
    ]
