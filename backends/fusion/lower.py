"""From a graph to tasks: one for each op that computes, and none for those that only rearrange."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad.backends.fusion.expressions import C_TYPES, template
from plugrad.backends.fusion.tasks import (
    Apply,
    Combine,
    Loop,
    MoveRows,
    Product,
    Program,
    Store,
    Task,
)
from plugrad.backends.fusion.views import Buffer, Shape, View, row_major
from plugrad.extend import Equation, Graph, Plan, Var, as_slices

VIEW_OPS = frozenset(
    ["reshape", "transpose", "broadcast_to", "slice", "unfold", "materialize", "iota"]
)
_COMBINES: dict[str, Combine] = {"sum": "add", "max": "maximum", "min": "minimum"}
_COPIES = frozenset(["concat", "unslice", "update_slice", "fold"])
_ROW_MOVES = frozenset(["gather", "scatter", "scatter_add"])
_LONGEST_FLOAT32_SUM = 2048


def can_lower(plan: Plan) -> bool:
    """Whether `lower` takes this op, with these dtypes."""
    specs, name = (*plan.inputs, *plan.outputs), plan.op.name
    if not specs or any(spec.dtype not in C_TYPES or spec.size == 0 for spec in specs):
        return False
    if name in VIEW_OPS or name in _COMBINES or name in _COPIES:
        return True
    if name == "matmul":
        return specs[-1].kind == "f"
    if name in _ROW_MOVES:
        return specs[-1].kind != "b"
    return bool(plan.inputs) and template(name, plan.inputs[-1].dtype) is not None


def lower(graph: Graph, strides: Sequence[Shape] | None = None) -> Program:
    """The tasks that compute `graph`, from inputs that are contiguous or have these `strides`."""
    return _Lowering(
        graph, strides or [row_major(var.spec.shape) for var in graph.inputs]
    ).program()


def _empty(shape: Shape, dtype: np.dtype[Any]) -> View:
    return View.of(Buffer(dtype, math.prod(shape)), shape)


def _constant(array: np.ndarray) -> View:
    return View.of(
        Buffer(array.dtype, array.size, "constant", array.reshape(-1).copy()), array.shape
    )


def _interleave(stores: Sequence[Store]) -> bool:
    """Whether these are a few strided stores that one loop would turn into contiguous ones."""
    layouts = {(store.view.shape, store.view.strides) for store in stores}
    return len(stores) <= 16 and len(layouts) == 1 and stores[0].view.strides[-1:] != (1,)


def _product_cost(left: View, right: View) -> int:
    """Per step of depth, in multiplications: tiles are 16 columns wide, and transposing is slow."""
    rows, columns = left.shape[-2], right.shape[-1]
    return rows * -(-columns // 16) * 16 + (0 if right.strides[-1] == 1 else 24 * columns)


class _Lowering:
    def __init__(self, graph: Graph, strides: Sequence[Shape]) -> None:
        self._graph = graph
        self._tasks: list[Task] = []
        self._views = {
            var: View(Buffer(var.spec.dtype, var.spec.size, "input"), var.spec.shape, steps)
            for var, steps in zip(graph.inputs, strides, strict=True)
        }
        self._users: dict[Var, list[Equation | None]] = collections.defaultdict(list)
        for equation in graph.equations:
            for var in equation.inputs:
                self._users[var].append(equation)
        for var in graph.outputs:
            self._users[var].append(None)

    def program(self) -> Program:
        inputs = [self._views[var].buffer for var in self._graph.inputs]
        for equation in self._graph.equations:
            (result,) = equation.outputs
            if result not in self._views:  # a product may have absorbed it
                self._views[result] = self._lower(equation, *map(self._view, equation.inputs))
        outputs = []
        for view in map(self._view, self._graph.outputs):
            owned = view if view.is_whole and view.buffer.role == "temporary" else self._copy(view)
            owned.buffer.role = "output"
            outputs.append(owned.buffer)
        return Program(inputs, self._tasks, outputs)

    def _view(self, var: Var) -> View:
        if var not in self._views:
            self._views[var] = _constant(var.to_numpy())
        return self._views[var]

    def _only_user(self, var: Var, op: str) -> Equation | None:
        users = self._users[var]
        return users[0] if len(users) == 1 and users[0] and users[0].op.name == op else None

    def _lower(self, equation: Equation, *operands: View) -> View:
        name, params, spec = equation.op.name, equation.params, equation.outputs[0].spec
        match name:
            case "iota":
                return View.of(Buffer(spec.dtype, spec.size, "counter"), spec.shape)
            case "materialize":
                return operands[0]
            case "reshape":
                return self._reshape(operands[0], spec.shape)
            case "transpose":
                return operands[0].transpose(params["axes"])
            case "broadcast_to":
                return operands[0].broadcast(spec.shape)
            case "slice":
                return operands[0].window(params["window"])
            case "unfold":
                return operands[0].unfold(spec.shape, params["stride"], params["dilation"])
            case "sum" | "max" | "min":
                return self._reshape(
                    self._reduce(operands[0], params["axes"], _COMBINES[name]), spec.shape
                )
            case "matmul":
                return self._matmul(equation.outputs[0], *operands)
            case "gather" | "scatter" | "scatter_add":
                return self._move_rows(name, _empty(spec.shape, spec.dtype), operands)
            case "concat" | "unslice" | "update_slice" | "fold":
                out = _empty(spec.shape, spec.dtype)
                getattr(self, f"_{name}")(out, *operands, **params)
                return out
        return self._elementwise(name, operands, spec.shape, spec.dtype, params)

    def _store(self, view: View, value: Apply | View, combine: Combine | None = None) -> None:
        body = [value] if isinstance(value, Apply) else []
        self._tasks.append(Loop(view.shape, body, [Store(view, value, combine)]))

    def _copy(self, view: View) -> View:
        out = _empty(view.shape, view.buffer.dtype)
        self._store(out, view)
        return out

    def _reshape(self, view: View, shape: Shape) -> View:
        return view.reshape(shape) or View.of(self._copy(view).buffer, shape)

    def _in_memory(self, view: View) -> View:
        return self._copy(view) if view.buffer.role == "counter" else view

    def _elementwise(
        self, op: str, operands: Sequence[View], shape: Shape, dtype: np.dtype[Any], params: Any
    ) -> View:
        views = [view.broadcast(shape) for view in operands]
        if op == "astype" and views[0].buffer.dtype == dtype:
            return views[0]
        # Along an axis where every operand repeats, so does the result.
        needed = tuple(
            n if any(v.strides[axis] for v in views) else 1 for axis, n in enumerate(shape)
        )
        out = _empty(needed, dtype)
        self._store(out, Apply(op, tuple(v._replace(shape=needed) for v in views), dtype, params))
        return out.broadcast(shape)

    def _reduce(self, x: View, axes: Shape, combine: Combine) -> View:
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        if kept == x.shape:
            return x
        dtype = x.buffer.dtype
        # NumPy adds pairwise along the axis that is contiguous; float64 is at least as accurate.
        # Along another axis it adds in order, which is good enough for rather more terms.
        _, densest = min((abs(x.strides[axis]), axis) for axis, n in enumerate(x.shape) if n > 1)
        is_long = x.size // math.prod(kept) > _LONGEST_FLOAT32_SUM * (1 if densest in axes else 8)
        widens = combine == "add" and dtype == np.float32 and is_long
        out = _empty(kept, np.dtype("float64") if widens else dtype)
        self._store(out.broadcast(x.shape), x, combine)
        return self._elementwise("astype", [out], kept, dtype, {})

    def _matmul(self, result: Var, left: View, right: View) -> View:
        shape, dtype = result.spec.shape, result.spec.dtype
        stack, (rows, depth), columns = shape[:-2], left.shape[-2:], shape[-1]
        left, right = (
            left.broadcast((*stack, rows, depth)),
            right.broadcast((*stack, depth, columns)),
        )
        if depth == 1:
            return self._elementwise("multiply", [left, right], shape, dtype, {})
        if columns == 1 or (rows == 1 and not stack):  # a tile would be nearly all padding
            x, y = (left, right.mT) if columns == 1 else (left.mT, right)
            along = len(shape) - 1 if columns == 1 else 0
            full = x.shape if columns == 1 else y.shape
            if (x if columns == 1 else y).strides[-2] == 1:
                x, y, full, along = (
                    x.mT,
                    y.mT,
                    (*stack, full[-1], full[-2]),
                    2 * len(shape) - 3 - along,
                )
            terms = self._elementwise("multiply", [x, y], full, dtype, {})
            return self._reshape(self._reduce(terms, (along,), "add"), shape)

        stored = shape
        total = self._only_user(result, "sum")
        if total is not None and max(total.params["axes"], default=len(stack)) < len(stack):
            stored = tuple(1 if i in total.params["axes"] else n for i, n in enumerate(shape))
        # A small result is cheap for its users to read in either order.
        is_small = 8 * math.prod(stored) < max(left.size, right.size)
        flip = is_small and 3 * _product_cost(right.mT, left.mT) < 2 * _product_cost(left, right)
        out = self._layout(result, stored, flip and rows > 1)
        target = out.broadcast(shape)
        if target.strides[-1] != 1:
            target, left, right = target.mT, right.mT, left.mT
        self._tasks.append(Product(target, self._in_memory(left), self._in_memory(right)))
        if total is not None and stored != shape:
            self._views[total.outputs[0]] = self._reshape(out, total.outputs[0].spec.shape)
        return out

    def _layout(self, result: Var, shape: Shape, flip: bool) -> View:
        """Lay a product out as its user wants it, so that a transpose after it is free."""
        user, ndim = self._only_user(result, "transpose"), len(shape)
        order = [*range(ndim - 2), ndim - 1, ndim - 2] if flip else list(range(ndim))
        if not flip and user is not None and user.params["axes"][-1] >= ndim - 2 and shape[-2] > 1:
            order = list(user.params["axes"])
        stored = _empty(tuple(shape[axis] for axis in order), result.spec.dtype)
        return stored.transpose(map(order.index, range(ndim)))

    def _move_rows(self, op: str, out: View, operands: Sequence[View]) -> View:
        source, indices = operands if op == "gather" else operands[:-3:-1]
        if op == "scatter":
            self._store(out, operands[0])
        width = source.size // source.shape[0]
        dense = [
            v if v.is_whole and v.buffer.role != "counter" else self._copy(v)
            for v in (source, indices)
        ]
        rows = [View.of(view.buffer, (view.size // width, width)) for view in (out, dense[0])]
        self._tasks.append(
            MoveRows(op, rows[0], rows[1], View.of(dense[1].buffer, (indices.size,)))
        )
        return out

    def _concat(self, out: View, *parts: View, axis: int) -> None:
        start = 0
        for part in parts:
            self._store(out._replace(shape=part.shape, offset=start * out.strides[axis]), part)
            start += part.shape[axis]

    def _update_slice(self, out: View, x: View, update: View, window: Any) -> None:
        self._store(out, x)
        self._store(out.window(window), update)

    def _unslice(self, out: View, *parts: View, shape: Shape, windows: Any) -> None:
        # Mark the windows on the axes that some of them cut, to see whether they overlap or tile.
        cut = [i for i, n in enumerate(shape) if any(window[i][1] != n for window in windows)]
        covered = np.zeros([shape[axis] for axis in cut], bool)
        overlaps = []
        for window in windows:
            place = as_slices(tuple(window[axis] for axis in cut))
            overlaps.append(covered[place].any())
            covered[place] = True
        dtype = out.buffer.dtype
        if any(overlaps) or not covered.all():
            self._store(out, _constant(np.zeros((), dtype)).broadcast(shape))
        stores = [Store(out.window(w), part) for part, w in zip(parts, windows, strict=True)]
        if not any(overlaps) and _interleave(stores):
            self._tasks.append(Loop(parts[0].shape, [], stores))
            return
        for (target, part, _), adds in zip(stores, overlaps, strict=True):
            self._store(target, Apply("add", (target, part), dtype, {}) if adds else part)

    def _fold(self, out: View, x: View, stride: Shape, dilation: Shape, **_: Shape) -> None:
        self._store(out.unfold(x.shape, stride, dilation), x, "add")
