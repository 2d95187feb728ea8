"""The lowered program: tasks that read and write views, in an order that respects their data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from plugrad.backends.fusion.views import Buffer, Shape, View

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

    With `combine` it is a reduction: the whole buffer starts at the identity, nothing else
    writes to it, and the view may visit an element many times.
    """

    view: View
    value: Apply | View
    combine: Combine | None = None


@dataclasses.dataclass(eq=False)
class Loop:
    """For each index of `shape`, evaluates `body` in order and then does the stores.

    After fusion, every view has the loop's shape, which has at least one axis.
    """

    shape: Shape
    body: list[Apply]
    stores: list[Store]

    def reads(self) -> Iterator[View]:
        operands = [operand for apply in self.body for operand in apply.operands]
        operands += [store.value for store in self.stores]
        return (operand for operand in operands if isinstance(operand, View))

    def writes(self) -> Iterator[View]:
        return (store.view for store in self.stores)


@dataclasses.dataclass(eq=False)
class Product:
    """`out = left @ right`. All three have the same stack axes.

    `out` covers its buffer, with unit stride along its last axis. Along a stack axis where its
    stride is 0, the products are summed.
    """

    out: View
    left: View
    right: View

    def reads(self) -> Iterator[View]:
        return iter((self.left, self.right))

    def writes(self) -> Iterator[View]:
        return iter((self.out,))


@dataclasses.dataclass(eq=False)
class MoveRows:
    """Moves rows between contiguous matrices, as the 1-d int64 `indices` say.

    gather: `out[i] = source[indices[i]]`. scatter: `out[indices[i]] = source[i]`, in order.
    scatter_add: `out[indices[i]] += source[i]`, from zeros.
    """

    op: str
    out: View
    source: View
    indices: View

    def reads(self) -> Iterator[View]:
        return iter((self.source, self.indices, *([self.out] if self.op == "scatter" else [])))

    def writes(self) -> Iterator[View]:
        return iter((self.out,))


Task = Loop | Product | MoveRows


class Program(NamedTuple):
    """Each output is contiguous, and has a buffer of its own."""

    inputs: Sequence[Buffer]
    tasks: Sequence[Task]
    outputs: Sequence[Buffer]

    def __str__(self) -> str:
        names: dict[Any, str] = {}

        def show(item: Apply | View) -> str:
            if isinstance(item, Apply):
                return names.setdefault(item, f"r{len(names)}")
            buffer = item.buffer
            if buffer.contents is not None and buffer.size == 1:
                return str(buffer.contents.item())
            name = names.setdefault(buffer, f"{buffer.role}{len(names)}")
            return f"{name}[{item.offset} + {item.strides}]"

        lines = []
        for task in self.tasks:
            if isinstance(task, Loop):
                lines.append(f"loop {task.shape}:")
                lines += [
                    f"  {show(a)} = {a.op}({', '.join(map(show, a.operands))})" for a in task.body
                ]
                lines += [
                    f"  {show(s.view)} {s.combine or ''}= {show(s.value)}" for s in task.stores
                ]
            else:
                reads = ", ".join(f"{show(view)} {view.shape}" for view in task.reads())
                lines.append(f"{show(task.out)} = {getattr(task, 'op', 'product')}({reads})")
        return "\n".join(lines)
