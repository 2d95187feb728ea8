"""A list of tasks in the making, with the steps that many lowerings share."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plugrad._sizes import bounds, same, typical
from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.fusion.strided import Buffer, Shape, View
from plugrad.backends.fusion.tasks import Apply, Combine, Loop, Store, Task

LONGEST_FLOAT32_SUM = 2048
SHORT_AXIS = 12  # an inner loop no longer than this wastes most of its vectors
_LONG_AXIS = 128
_SMALL_OPERAND = 8  # times smaller than its loop: cheap to lay out anew


def is_long_sum(terms: int) -> bool:
    """Whether float32 might drift over so many."""
    return bounds(terms)[1] > LONGEST_FLOAT32_SUM


class Block:
    """Each method adds the tasks that it needs, and returns a view of its result."""

    transposing_is_free = False
    """Whether the target multiplies matrices as quickly whichever way they lie."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.rotated: set[Buffer] = set()
        """Results whose axes lie in memory in another order than their own, to suit vectors.

        An image has its channels innermost, and an array with a short last axis its longest.
        What is computed from such a result follows suit.
        """
        self.from_loops: set[Buffer] = set()  # results of elementwise ops, which may be fused away
        self._mapped: dict[tuple[Any, ...], Buffer] = {}

    def store(self, view: View, value: Apply | View, combine: Combine | None = None) -> None:
        if view.buffer in self.rotated and combine is None:
            order = view.loop_order
            view = view.transpose(order)
            if isinstance(value, View):
                value = value.transpose(order)
            else:
                operands = (self._with_unit_stride(x.transpose(order)) for x in value.operands)  # type: ignore[union-attr]
                value = dataclasses.replace(value, operands=tuple(operands))
        self.add_loop(view, value, combine)

    def add_loop(self, view: View, value: Apply | View, combine: Combine | None = None) -> None:
        """One that walks the axes in the order in which they stand."""
        body = [value] if isinstance(value, Apply) else []
        self.tasks.append(Loop(view.shape, body, [Store(view, value, combine)]))

    def empty_like(self, shape: Shape, dtype: np.dtype[Any], models: Iterable[View]) -> View:
        """A result that is rotated as the first such of `models` is."""
        for view in models:
            if view.buffer in self.rotated and not view.is_broadcast:
                return self.rotated_empty(shape, dtype, view.loop_order)
        return View.empty(shape, dtype)

    def widened(self, view: View) -> View:
        """In float32, if it has half precision."""
        if view.buffer.dtype not in HALVES:
            return view
        return self.mapped("astype", view, np.dtype("float32"))

    def rounded(self, view: View, precision: np.dtype[Any] | None) -> View:
        """With the nearest numbers of that `precision`, if one is given."""
        if precision is None or view.buffer.dtype == precision:
            return view
        return self.mapped("round_to", self.widened(view), np.dtype("float32"), precision=precision)

    def mapped(self, op: str, view: View, dtype: np.dtype[Any], /, **params: Any) -> View:
        """`op` of each element, laid out as `view` is. Views of one buffer share the work."""
        is_all = view.is_permutation and same(view.offset, 0)
        if view.buffer.role not in ("input", "temporary") or not is_all:
            return self.elementwise(op, [view], view.shape, dtype, **params)
        key = view.buffer, op, dtype, *params.values()
        if key not in self._mapped:
            flat = View.of(view.buffer, (view.buffer.size,))
            self._mapped[key] = out = Buffer(dtype, flat.size)
            self.add_loop(flat._replace(buffer=out), Apply(op, (flat,), dtype, params))
            self.rotated.update([out] * (view.buffer in self.rotated))
        return view._replace(buffer=self._mapped[key])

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
        if op == "masked_multiply" and _is_finite_and_nonzero(views[1].buffer):
            op, params = "multiply", {}
        # Along an axis where every operand repeats, so does the result.
        needed = shape
        if all(view.is_broadcast for view in views):
            varies = map(any, zip(*(view.strides for view in views), strict=True))
            needed = tuple(n if flag else 1 for n, flag in zip(shape, varies, strict=True))
            views = [view._replace(shape=needed) for view in views]
        if all(view.is_broadcast for view in views) and (order := _longest_last(needed)):
            out = self.rotated_empty(needed, dtype, order)
        else:
            out = self.empty_like(needed, dtype, views)
        self.store(out, Apply(op, tuple(views), dtype, params))
        self.from_loops.add(out.buffer)
        return out.broadcast(shape)

    def rotated_empty(self, shape: Shape, dtype: np.dtype[Any], order: Sequence[int]) -> View:
        out = View.empty_in_order(shape, dtype, order)
        if sum(length > 1 for length in shape) > 1:
            self.rotated.add(out.buffer)
        return out

    def _with_unit_stride(self, view: View) -> View:
        distinct = tuple(
            n if stride else 1 for n, stride in zip(view.shape, view.strides, strict=True)
        )
        is_small = _SMALL_OPERAND * typical(math.prod(distinct)) <= view.typical_size
        if view.strides[-1] in (0, 1) or view.buffer.role == "counter" or not is_small:
            return view
        return self.copy(view._replace(shape=distinct)).broadcast(view.shape)

    def reduce(self, x: View, axes: Shape, combine: Combine) -> View:
        """The reduced axes stay, with length 1."""
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        if kept == x.shape:
            return x
        dtype, terms = x.buffer.dtype, x.size // math.prod(kept)
        widens = combine == "add" and dtype == np.float32 and is_long_sum(terms)
        total_dtype = np.dtype("float64") if widens else dtype
        if x.buffer in self.rotated and not x.is_broadcast:
            order = x.loop_order
            out = self.rotated_empty(kept, total_dtype, order)
            self.store(out.broadcast(x.shape).transpose(order), x.transpose(order), combine)
        else:
            out = View.empty(kept, total_dtype)
            self.store(out.broadcast(x.shape), x, combine)
        return self.elementwise("astype", [out], kept, dtype)


def _longest_last(shape: Shape) -> list[int] | None:
    """A better order of axes for a result made by broadcasting, like all pairs of points."""
    shape = tuple(map(typical, shape))
    if not shape or not 1 < shape[-1] <= SHORT_AXIS or max(shape) < _LONG_AXIS:
        return None
    longest = max(reversed(range(len(shape))), key=shape.__getitem__)
    return [*(axis for axis in range(len(shape)) if axis != longest), longest]


def _is_finite_and_nonzero(buffer: Buffer) -> bool:
    return (
        buffer.contents is not None and buffer.size == 1 and 0 < abs(buffer.contents[0]) < math.inf
    )
