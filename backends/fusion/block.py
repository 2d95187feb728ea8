"""A list of tasks in the making, with the steps that many lowerings share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad.backends.fusion.tasks import Apply, Combine, Loop, Store, Task
from plugrad.backends.fusion.views import Shape, View

_LONGEST_FLOAT32_SUM = 2048


class Block:
    """Each method adds the tasks that it needs, and returns a view of its result."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []

    def store(self, view: View, value: Apply | View, combine: Combine | None = None) -> None:
        body = [value] if isinstance(value, Apply) else []
        self.tasks.append(Loop(view.shape, body, [Store(view, value, combine)]))

    def clear(self, view: View) -> None:
        self.store(view, View.constant(np.zeros((), view.buffer.dtype)).broadcast(view.shape))

    def copy(self, view: View) -> View:
        out = View.empty(view.shape, view.buffer.dtype)
        self.store(out, view)
        return out

    def reshape(self, view: View, shape: Shape) -> View:
        return view.reshape(shape) or View.of(self.copy(view).buffer, shape)

    def in_memory(self, view: View) -> View:
        return self.copy(view) if view.buffer.role == "counter" else view

    def dense(self, view: View, rows: int) -> View:
        """`view` as a matrix of so many `rows` that is all of its buffer."""
        whole = view if view.is_whole and view.buffer.role != "counter" else self.copy(view)
        return View.of(whole.buffer, (rows, view.size // rows))

    def elementwise(
        self,
        op: str,
        operands: Sequence[View],
        shape: Shape,
        dtype: np.dtype[Any],
        /,
        **params: Any,
    ) -> View:
        views = [view.broadcast(shape) for view in operands]
        if op == "astype" and views[0].buffer.dtype == dtype:
            return views[0]
        # Along an axis where every operand repeats, so does the result.
        needed = tuple(
            n if any(view.strides[axis] for view in views) else 1 for axis, n in enumerate(shape)
        )
        out = View.empty(needed, dtype)
        self.store(out, Apply(op, tuple(v._replace(shape=needed) for v in views), dtype, params))
        return out.broadcast(shape)

    def reduce(self, x: View, axes: Shape, combine: Combine) -> View:
        """The reduced axes stay, with length 1."""
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        if kept == x.shape:
            return x
        dtype, terms = x.buffer.dtype, x.size // math.prod(kept)
        widens = combine == "add" and dtype == np.float32 and terms > _LONGEST_FLOAT32_SUM
        out = View.empty(kept, np.dtype("float64") if widens else dtype)
        self.store(out.broadcast(x.shape), x, combine)
        return self.elementwise("astype", [out], kept, dtype)
