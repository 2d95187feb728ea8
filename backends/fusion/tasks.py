"""The lowered program: tasks that read and write views, one after another.

It knows nothing of Python. `Loop`, `Product` and `MoveRows` serve every target; the other tasks
are for one that runs the whole program natively.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from plugrad.backends.fusion.strided import Buffer, Shape, View

Combine = Literal["add", "maximum", "minimum"]


@dataclasses.dataclass(eq=False, slots=True)
class Apply:
    """An elementwise op. Each operand is an earlier `Apply` of its loop, or a view to load."""

    op: str
    operands: tuple[Apply | View, ...]
    dtype: np.dtype[Any]
    params: dict[str, Any]


def dtype_of(operand: Apply | View) -> np.dtype[Any]:
    return operand.dtype if isinstance(operand, Apply) else operand.buffer.dtype


class Store(NamedTuple):
    """Writes `value` to `view`.

    With `combine` it is a reduction: the whole buffer starts at the identity, and the view may
    visit an element many times.
    """

    view: View
    value: Apply | View
    combine: Combine | None = None


@dataclasses.dataclass(eq=False)
class Task:
    lines: Sequence[Any] = dataclasses.field(default=(), kw_only=True)
    """Those of the user's code that it comes from."""

    def reads(self) -> Iterable[View]:
        return ()

    def writes(self) -> Iterable[View]:
        return ()

    @property
    def blocks(self) -> Sequence[list[Task]]:
        """The lists of tasks inside a region."""
        return ()


@dataclasses.dataclass(eq=False)
class Loop(Task):
    """For each index of `shape`, evaluates `body` in order and then does the stores.

    After fusion, every view has the loop's shape, which has at least one axis.
    """

    shape: Shape
    body: list[Apply]
    stores: list[Store]

    def reads(self) -> list[View]:
        operands = [operand for apply in self.body for operand in apply.operands]
        operands += [store.value for store in self.stores]
        return [operand for operand in operands if isinstance(operand, View)]

    def writes(self) -> list[View]:
        return [store.view for store in self.stores]


@dataclasses.dataclass(eq=False)
class Product(Task):
    """`out = left @ right`. All three have the same stack axes.

    `out` has unit stride along its last axis. Along a stack axis where its stride is 0, the
    products are summed. For a native target, the rows and the depth may each be several axes, and
    `right` may have half precision.

    With a `precision`, both operands are rounded to that as they are read, or may have it already.
    """

    out: View  # (*stack, *rows, columns)
    left: View  # (*stack, *rows, *depth)
    right: View  # (*stack, *depth, columns)
    precision: np.dtype[Any] | None = None

    def spread(self) -> tuple[View, View, View]:
        """All three over (*stack, *rows, *depth, columns), with stride 0 along what each lacks."""
        out, left, right = self.out, self.left, self.right
        rows, depth = (len(left.shape) + 1 - len(other.shape) for other in (right, out))
        stack, shape = len(left.shape) - rows - depth, (*left.shape, right.shape[-1])
        strides = (
            (*out.strides[:-1], *[0] * depth, out.strides[-1]),
            (*left.strides, 0),
            (*right.strides[:stack], *[0] * rows, *right.strides[stack:]),
        )
        pairs = zip((out, left, right), strides, strict=True)
        out, left, right = (view._replace(shape=shape, strides=steps) for view, steps in pairs)
        return out, left, right

    def reads(self) -> list[View]:
        return [self.left, self.right]

    def writes(self) -> list[View]:
        return [self.out]


@dataclasses.dataclass(eq=False)
class MoveRows(Task):
    """Moves rows along `axis`, as the 1-d int64 `indices` say. The other axes are alike.

    | `op` | For each `i` in order |
    |---|---|
    | gather | `out[i] = source[indices[i]]` |
    | scatter | `out[indices[i]] = source[i]` |
    | accumulate | `out[indices[i]] += source[i]` |
    | scatter_add | the same, from zeros. For float32 rows, `out` may be float64 |
    """

    op: str
    out: View
    source: View
    indices: View
    axis: int = 0

    def reads(self) -> list[View]:
        is_update = self.op in ("scatter", "accumulate")
        return [self.source, self.indices, *[self.out] * is_update]

    def writes(self) -> list[View]:
        return [self.out]


@dataclasses.dataclass(eq=False)
class Routine(Task):
    """Runs a C function of `routines/` on each row of its operands, which are whole matrices."""

    name: str  # as file.function
    outputs: list[View]
    inputs: list[View]
    numbers: list[int]
    types: dict[str, np.dtype[Any]]  # by their names in the file
    cycles: float  # for one row, roughly
    calls: Sequence[str] = ()
    """Library functions that it is given pointers to."""

    def reads(self) -> list[View]:
        return self.inputs

    def writes(self) -> list[View]:
        return self.outputs


@dataclasses.dataclass(eq=False)
class Call(Task):
    """Runs the C of `<name>.c` on each entry of a stack: the first `rank` axes of every operand.

    Unlike a routine's, the operands may have any strides, and the code serves every size.
    """

    name: str
    outputs: list[View]
    inputs: list[View]
    rank: int
    cycles: float  # in all, roughly
    pieces: int = 1  # in which the code can do one entry
    macros: tuple[str, ...] = ()  # as NAME=value
    numbers: tuple[int, ...] = ()
    scratch: int = 0  # elements for each thread

    def reads(self) -> list[View]:
        return self.inputs

    def writes(self) -> list[View]:
        return self.outputs


@dataclasses.dataclass(eq=False)
class Check(Task):
    """If `failed`, ends the program with an error `code`. Of several, the lowest counts."""

    failed: View
    code: int

    def reads(self) -> list[View]:
        return [self.failed]


@dataclasses.dataclass(eq=False)
class Fence(Task):
    """No task moves across it."""


class Rows(NamedTuple):
    """At each step, `window` is one row of `stack`, whose second axis is contiguous."""

    window: Buffer
    stack: View


@dataclasses.dataclass(eq=False)
class Repeat(Task):
    """Runs `body` once for each of `length` rows, or with None for ever, but only while `flag`.

    The rows go in order or in `reverse`, unless the body keeps their `position` itself. After
    each step the first buffer of each pair in `carries` takes over the contents of the second.
    """

    body: list[Task]
    length: int | None
    reverse: bool
    flag: Buffer | None
    position: Buffer | None
    read_rows: list[Rows]
    written_rows: list[Rows]
    carries: list[tuple[Buffer, Buffer]]

    @property
    def blocks(self) -> list[list[Task]]:
        return [self.body]

    def reads(self) -> list[View]:
        own = [self.flag, self.position, *(buffer for pair in self.carries for buffer in pair)]
        inner = [view for task in self.body for view in task.reads()]
        return [
            *(View.of(b, (b.size,)) for b in own if b),
            *(r.stack for r in self.read_rows),
            *inner,
        ]

    def writes(self) -> list[View]:
        moved = [View.of(buffer, (buffer.size,)) for buffer, _ in self.carries]
        inner = [view for task in self.body for view in task.writes()]
        return [*moved, *(rows.stack for rows in self.written_rows), *inner]


@dataclasses.dataclass(eq=False)
class Branch(Task):
    """Runs `arms[flag]`."""

    flag: View
    arms: list[list[Task]]

    @property
    def blocks(self) -> list[list[Task]]:
        return self.arms

    def reads(self) -> list[View]:
        return [self.flag, *(view for arm in self.arms for task in arm for view in task.reads())]

    def writes(self) -> list[View]:
        return [view for arm in self.arms for task in arm for view in task.writes()]


def walk(tasks: Iterable[Task]) -> Iterator[Task]:
    """Every task, each region before those inside it."""
    for task in tasks:
        yield task
        for block in task.blocks:
            yield from walk(block)


def runs_of(tasks: Iterable[Task]) -> Iterator[list[Task] | Repeat | Branch | Fence]:
    """The regions and fences, and the lists of other tasks between them."""
    run: list[Task] = []
    for task in tasks:
        if isinstance(task, Repeat | Branch | Fence):
            yield from [run] * bool(run)
            yield task
            run = []
        else:
            run.append(task)
    yield from [run] * bool(run)


class Program(NamedTuple):
    """Each output is contiguous, and has a buffer of its own."""

    inputs: Sequence[Buffer]
    tasks: Sequence[Task]
    outputs: Sequence[Buffer]
    errors: Sequence[tuple[type[Exception], str]] = ()
    """What each `Check` means. Codes count from 1."""
