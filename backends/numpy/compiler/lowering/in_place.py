"""Letting a write take the place of an array that nothing will read again."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Sequence

from plugrad.backends.fusion.lower import Lowering
from plugrad.backends.fusion.tasks import MoveRows, Task
from plugrad.backends.fusion.views import Buffer, View
from plugrad.extend import Equation, Graph, Var

_MUTABLE = ("carried", "swapped")
_SPARSE = 4  # a part counts as small beside an array this many times its size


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
        self._sparse_sums: dict[Buffer, int] = {}  # the position of the task that makes each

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
        if _SPARSE * sum(part.size for part in needed if part.buffer is buffer) > buffer.size:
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

    def _gather(self, table: View, indices: View) -> View:
        """The result lies in memory as the table does, whichever axis is indexed."""
        table = self.in_memory(table)
        order = table.memory_order if indices.size > 1 and all(table.strides) else None
        order = order or list(range(len(table.shape)))
        shape = (indices.size, *table.shape[1:])
        in_memory = View.empty(tuple(shape[axis] for axis in order), table.buffer.dtype)
        out = in_memory.transpose(map(order.index, range(len(order))))
        self._move("gather", table, out, indices)
        return self.reshape(out, (*indices.shape, *table.shape[1:]))

    def _scatter_add(self, result: Var, indices: View, rows: View) -> View:
        out = View.empty(result.spec.shape, result.spec.dtype)
        # `_add_sparse` may move this task past a write to a buffer that is overwritten in place.
        indices, rows = (self.copy(v) if v.buffer.role in _MUTABLE else v for v in (indices, rows))
        self._move("scatter_add", out, rows, indices)
        if _SPARSE * rows.size <= out.size:
            self._sparse_sums[out.buffer] = len(self.tasks) - 1
        return out

    def _add_sparse(self, dense: View, sparse: View) -> View | None:
        """`dense + sparse` in place, if `sparse` is zeros but for a few rows that it alone needs."""
        position = self._sparse_sums.get(sparse.buffer)
        if position is None or dense.shape != sparse.shape or not sparse.is_permutation:
            return None
        task, later = self.tasks[position], self.tasks[position + 1 :]
        assert isinstance(task, MoveRows)
        is_read = any(view.buffer is sparse.buffer for other in later for view in other.reads())
        table = dense.transpose(sparse.memory_order).reshape(task.out.shape)
        if (
            is_read
            or self._alive(sparse.buffer)
            or table is None
            or not self.release(dense, [sparse])
        ):
            return None
        del self._sparse_sums[sparse.buffer]
        self.tasks[position] = Task()  # other positions stay valid
        self.tasks.append(MoveRows("accumulate", table, task.source, task.indices, task.axis))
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
