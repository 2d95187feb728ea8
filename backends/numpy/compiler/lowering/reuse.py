"""Letting a write take the place of an array that nothing will read again."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad._sizes import typical
from plugrad.backends.fusion.block import is_long_sum
from plugrad.backends.fusion.lower import Lowering
from plugrad.backends.fusion.padding import Window, with_border
from plugrad.backends.fusion.strided import Buffer, Shape, View
from plugrad.backends.fusion.tasks import Apply, MoveRows, Task
from plugrad.extend import Equation, Graph, Var

_MUTABLE = ("carried", "swapped")
_SPARSE = 4  # a part counts as small beside an array this many times its size
_CROWDED = 64  # terms for each element, on average, above which a scatter's totals are all wide


class _Sparse(NamedTuple):
    """An array of zeros but for a small part. Adding it to another can cost just that part."""

    tasks: range  # those that make it
    shape: Shape
    add_into: Callable[[View], None]


def _is_padding(around: View, window: Window) -> bool:
    """Whether a write to this `window` leaves the same number all around it."""
    is_large = _SPARSE * typical(math.prod(count for _, count, _ in window)) > around.typical_size
    return is_large and not any(around.strides) and all(step == 1 for _, _, step in window)


class InPlaceLowering(Lowering):
    """Gathers and scatters on any axis, through views. It may overwrite the inputs in `owned`."""

    def __init__(
        self, graph: Graph, inputs: Sequence[View], owned: Collection[Buffer] = ()
    ) -> None:
        super().__init__(graph, inputs)
        self._foreign = {view.buffer for view in inputs}.difference(owned)
        self._last_use = {var: index for index, e in enumerate(graph.equations) for var in e.inputs}
        self._last_use.update(dict.fromkeys(graph.outputs, len(graph.equations)))
        self._viewers: dict[Buffer, list[Var]] = collections.defaultdict(list)
        self._sparse: dict[Buffer, _Sparse] = {}

    def bind(self, var: Var, view: View) -> None:
        super().bind(var, view)
        self._viewers[view.buffer].append(var)

    def lower(self, equation: Equation, *operands: View) -> View | list[View]:
        match equation.op.name:
            case "gather":
                return self._gather(*operands)
            case "scatter":
                x, indices, rows = operands
                out = self.writable(x, [indices, rows])
                self._move("scatter", out, self.apart(rows, out), self.apart(indices, out))
                return out
            case "scatter_add":
                return self._scatter_add(equation.outputs[0], *operands)
            case "unslice" if _SPARSE * sum(x.typical_size for x in operands) <= typical(
                equation.outputs[0].spec.size
            ):
                return self._sparse_unslice(equation, operands)
            case "update_slice" if _is_padding(operands[0], equation.params["window"]):
                fill, part = operands
                out = self.empty_like(fill.shape, fill.buffer.dtype, [part])
                before = [start for start, _, _ in equation.params["window"]]
                return with_border(self, out, part, before, fill._replace(shape=(), strides=()))
            case "update_slice":
                out = self.writable(operands[0], operands[1:])
                self.store(out.window(equation.params["window"]), self.apart(operands[1], out))
                return out
            case "add":
                total = self._add_sparse(*operands) or self._add_sparse(*operands[::-1])
                if total is not None:
                    return total
        return super().lower(equation, *operands)

    def _alive(self, buffer: Buffer) -> list[Var]:
        """The variables on `buffer` that equations after the present one still read."""
        viewers = [v for v in self._viewers[buffer] if self.views[v].buffer is buffer]
        self._viewers[buffer] = [v for v in viewers if self._last_use.get(v, -1) > self.position]
        return self._viewers[buffer]

    def release(self, view: View, others: Sequence[View]) -> bool:
        """Whether the present equation, which also reads `others`, may overwrite `view`.

        Small parts of it that are still needed are copied out of the way.
        """
        buffer = view.buffer
        if buffer in self._foreign or buffer.role not in _MUTABLE or not view.is_permutation:
            return False
        alive = self._alive(buffer)
        needed = [*(self.views[var] for var in alive), *others]
        still_read = sum(part.typical_size for part in needed if part.buffer is buffer)
        if _SPARSE * still_read > typical(buffer.size):
            return False
        for var in list(alive):
            self.bind(var, self.copy(self.views[var]))
        return True

    def writable(self, view: View, others: Sequence[View]) -> View:
        """`view` if it can be released, else a copy that keeps the order of its axes in memory."""
        if self.release(view, others):
            return view
        order = view.memory_order if view.is_permutation else list(range(len(view.shape)))
        out = self.copy(view.transpose(order))
        out.buffer.role = "carried"
        return out.transpose(map(order.index, range(len(order))))

    def apart(self, view: View, written: View) -> View:
        return self.copy(view) if view.buffer is written.buffer else view

    def _laid_out_as(self, model: View, shape: Shape, indices: View, dtype: Any = None) -> View:
        """The result of a gather or scatter lies as its operand does, whichever axis is indexed."""
        order = model.memory_order if indices.size > 1 and all(model.strides) else None
        make = self.rotated_empty if model.buffer in self.rotated else View.empty_in_order
        return make(
            shape, model.buffer.dtype if dtype is None else dtype, order or list(range(len(shape)))
        )

    def _gather(self, table: View, indices: View) -> View:
        table = self.in_memory(table)
        out = self._laid_out_as(table, (indices.size, *table.shape[1:]), indices)
        self._move("gather", table, out, indices)
        return self.reshape(out, (*indices.shape, *table.shape[1:]))

    def _unchanging(self, view: View) -> View:
        """`_add_sparse` may read it later, after its buffer has been overwritten in place."""
        return self.copy(view) if view.buffer.role in _MUTABLE else self.in_memory(view)

    def _scatter_add(self, result: Var, indices: View, rows: View) -> View:
        is_long = result.spec.dtype == np.float32 and is_long_sum(indices.size)
        if is_long and _CROWDED * typical(result.spec.size) <= rows.typical_size:
            wide = self._laid_out_as(rows, result.spec.shape, indices, np.dtype("float64"))
            self._move("scatter_add", wide, rows, indices)
            return self.elementwise("astype", [wide], wide.shape, result.spec.dtype)
        is_sparse = _SPARSE * rows.typical_size <= typical(result.spec.size)
        if is_sparse:
            out = View.empty(result.spec.shape, result.spec.dtype)
            indices, rows = self._unchanging(indices), self._unchanging(rows)
        else:
            out = self._laid_out_as(rows, result.spec.shape, indices)
        first = len(self.tasks)
        self._move("scatter_add", out, rows, indices)
        if is_sparse:
            self._sparse[out.buffer] = _Sparse(
                range(first, len(self.tasks)),
                out.shape,
                lambda table: self._move("accumulate", table, rows, indices),
            )
        return out

    def _sparse_unslice(self, equation: Equation, operands: Sequence[View]) -> View:
        parts, first = list(map(self._unchanging, operands)), len(self.tasks)
        out = super().lower(equation, *parts)
        assert isinstance(out, View)

        def add_into(whole: View) -> None:
            for part, window in zip(parts, equation.params["windows"], strict=True):
                target = whole.window(window)
                self.store(target, Apply("add", (target, part), target.buffer.dtype, {}))

        if out.is_whole:
            self._sparse[out.buffer] = _Sparse(range(first, len(self.tasks)), out.shape, add_into)
        return out

    def _add_sparse(self, dense: View, sparse: View) -> View | None:
        """`dense + sparse` in place, if nothing else needs either."""
        made = self._sparse.get(sparse.buffer)
        if made is None or dense.shape != sparse.shape or not sparse.is_permutation:
            return None
        target = dense.transpose(sparse.memory_order).reshape(made.shape)
        if target is None or self._alive(sparse.buffer) or dense.buffer.role not in _MUTABLE:
            return None
        later = self.tasks[made.tasks.stop :]
        is_read = any(view.buffer is sparse.buffer for task in later for view in task.reads())
        if is_read or not self.release(dense, [sparse]):
            return None
        for position in self._sparse.pop(sparse.buffer).tasks:
            self.tasks[position] = Task()  # so that other positions stay valid
        made.add_into(target)
        return dense

    def run(self) -> list[View]:
        results = super().run()
        self.tasks = [task for task in self.tasks if type(task) is not Task]
        return results

    def _move(self, op: str, table: View, rows: View, indices: View) -> None:
        """Move between `rows` and the rows of `table`, with the fewest axes, in memory order."""
        rows = self.in_memory(rows)
        order = table.memory_order if all(table.strides) else list(range(len(table.shape)))
        order = [axis for axis in order if axis == 0 or table.shape[axis] > 1]
        if indices.size == 1:
            order = [0, *(axis for axis in order if axis)]
        table, rows, axis = table.transpose(order), rows.transpose(order), order.index(0)
        sides = [table.shape[:axis], table.shape[axis + 1 :]]
        before, after = ([math.prod(side)] * bool(side) for side in sides)
        merged = [view.reshape((*before, view.shape[axis], *after)) for view in (table, rows)]
        if merged[0] is not None and merged[1] is not None:
            table, rows, axis = merged[0], merged[1], len(before)
        out, source = (rows, table) if op == "gather" else (table, rows)
        self.tasks.append(MoveRows(op, out, source, self.as_indices(indices), axis))
