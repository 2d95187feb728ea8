"""From a graph to tasks: one for each op that computes, and none for those that only rearrange."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._sizes import same
from plugrad.backends.fusion import padding, products
from plugrad.backends.fusion.block import Block, is_long_sum
from plugrad.backends.fusion.expressions import C_TYPES, HALVES, template
from plugrad.backends.fusion.strided import Buffer, Shape, View, row_major
from plugrad.backends.fusion.tasks import Combine, Loop, MoveRows, Program, Store
from plugrad.extend import Equation, Graph, Plan, Var

VIEW_OPS = frozenset(
    ["reshape", "transpose", "broadcast_to", "slice", "unfold", "materialize", "iota", "size"]
)
_COMBINES: dict[str, Combine] = {
    "sum": "add",
    "long_sum": "add",
    "max": "maximum",
    "min": "minimum",
}
_MOST_COLUMNS = 128
_COPIES = frozenset(["concat", "unslice", "update_slice", "fold", "gather", "scatter"])


def can_lower(plan: Plan) -> bool:
    """Whether `lower` takes this op, with these dtypes."""
    specs, name = (*plan.inputs, *plan.outputs), plan.op.name
    if not specs or any(spec.dtype not in C_TYPES or spec.size == 0 for spec in specs):
        return False
    if any(spec.dtype in HALVES for spec in specs):
        return False
    if name in VIEW_OPS or name in _COMBINES or name in _COPIES:
        return True
    if name in ("matmul", "scatter_add"):
        return name == "matmul" or specs[-1].kind in "fiu"
    return bool(plan.inputs) and template(name, plan.inputs[-1].dtype) is not None


def input_views(graph: Graph, strides: Sequence[Shape] | None = None) -> list[View]:
    """Views of a graph's inputs, which are contiguous unless they have these `strides`."""
    specs = [var.spec for var in graph.inputs]
    return [
        View(Buffer(spec.dtype, spec.size, "input"), spec.shape, steps)
        for spec, steps in zip(specs, strides or [row_major(s.shape) for s in specs], strict=True)
    ]


def lower(graph: Graph) -> Program:
    """The tasks that compute `graph`."""
    return Lowering(graph, input_views(graph)).program()


class Lowering(Block):
    """Lowers one graph, given views of its inputs. A target that can do more extends it."""

    def __init__(self, graph: Graph, inputs: Sequence[View]) -> None:
        super().__init__()
        self.graph = graph
        self.position = 0  # of the equation in hand
        self.views: dict[Var, View] = {}
        self._inputs = inputs
        self._precisions: dict[Var, np.dtype[Any]] = {}  # of float32 that holds no other numbers
        self._users: dict[Var, list[Equation | None]] = collections.defaultdict(list)
        for equation in graph.equations:
            for var in equation.inputs:
                self._users[var].append(equation)
        for var in graph.outputs:
            self._users[var].append(None)

    def run(self) -> list[View]:
        """Add the graph's tasks, and return views of its outputs."""
        for var, view in zip(self.graph.inputs, self._inputs, strict=True):
            self.bind(var, view)
        for self.position, equation in enumerate(self.graph.equations):  # noqa: B020
            if equation.outputs and equation.outputs[0] in self.views:
                continue  # a product has absorbed it
            first = len(self.tasks)
            self._note_precision(equation)
            results = self.lower(equation, *map(self.view, equation.inputs))
            for var, view in zip(
                equation.outputs, results if isinstance(results, list) else [results], strict=True
            ):
                self.bind(var, view)
            for task in self.tasks[first:]:
                task.lines = task.lines or [var.line for var in equation.outputs[:1] if var.line]
        return list(map(self.view, self.graph.outputs))

    def _note_precision(self, equation: Equation) -> None:
        name, inputs = equation.op.name, equation.inputs
        if name == "round_to":
            self._precisions[equation.outputs[0]] = equation.params["precision"]
        elif name == "astype" and inputs[0].spec.dtype in HALVES:
            self._precisions[equation.outputs[0]] = inputs[0].spec.dtype
        elif len(inputs) == 1 and inputs[0] in self._precisions and name in (*VIEW_OPS, "unslice"):
            self._precisions[equation.outputs[0]] = self._precisions[inputs[0]]

    def precision_of(self, operands: Sequence[Var]) -> np.dtype[Any] | None:
        """The half precision that holds all the numbers of these float32 variables, if one does."""
        first, *others = {self._precisions.get(var) for var in operands}
        return None if others or operands[0].spec.dtype != np.float32 else first

    def product_precision(self, equation: Equation) -> np.dtype[Any] | None:
        """That in which the target is to multiply the operands, if it is not their own."""
        return None

    def program(self) -> Program:
        outputs = []
        for view in self.run():
            is_free = view.is_whole and view.buffer.role in ("temporary", "carried")
            outputs.append((view if is_free else self.copy(view)).buffer)
            outputs[-1].role = "output"
        return Program([view.buffer for view in self._inputs], self.tasks, outputs)

    def bind(self, var: Var, view: View) -> None:
        self.views[var] = view

    def view(self, var: Var) -> View:
        if var not in self.views:
            self.views[var] = View.constant(var.to_numpy())
        return self.views[var]

    def users(self, var: Var) -> Sequence[Equation | None]:
        """The equations that read `var`, and None if it is an output."""
        return self._users[var]

    def only_user(self, var: Var, op: str) -> Equation | None:
        users = self._users[var]
        return users[0] if len(users) == 1 and users[0] and users[0].op.name == op else None

    def lower(self, equation: Equation, *operands: View) -> View | list[View]:
        name, params, spec = equation.op.name, equation.params, equation.outputs[0].spec
        match name:
            case "iota":
                return View.empty(spec.shape, spec.dtype, "counter")
            case "size":
                return View(Buffer(spec.dtype, 0, "counter"), (), (), params["size"])
            case "materialize":
                return operands[0]
            case "reshape":
                return self.reshape(operands[0], spec.shape)
            case "transpose":
                return operands[0].transpose(params["axes"])
            case "broadcast_to":
                return operands[0].broadcast(spec.shape)
            case "slice":
                return operands[0].window(params["window"])
            case "unfold":
                return operands[0].unfold(spec.shape, params["stride"], params["dilation"])
            case "fold":
                return self._fold(operands[0], spec.shape, params["stride"], params["dilation"])
            case "sum" | "long_sum" | "max" | "min":
                reduced = self.reduce(operands[0], params["axes"], _COMBINES[name])
                return self.reshape(reduced, spec.shape)
            case "matmul":
                left, right = operands
                precision = self.product_precision(equation)
                return self.matmul(equation.outputs[0], left, right, precision)
            case "concat":
                out = self.empty_like(spec.shape, spec.dtype, operands)
                return self._concat(out, operands, params["axis"])
            case "unslice":
                return padding.unslice(self, operands, spec.shape, params["windows"])
            case "update_slice":
                out = self.copy(operands[0])
                self.store(out.window(params["window"]), operands[1])
                return out
            case "gather" | "scatter" | "scatter_add":
                return self._move_rows(name, View.empty(spec.shape, spec.dtype), operands)
        return self.elementwise(name, operands, spec.shape, spec.dtype, **params)

    def is_thin(self, left: View, right: View) -> bool:
        """Whether a tile would be nearly all padding for this product."""
        *stack, rows, depth = left.shape
        return depth == 1 or right.shape[-1] == 1 or (rows == 1 and not stack)

    def thin_product(self, left: View, right: View, shape: Shape) -> View:
        return products.thin_product(self, left, right, shape)

    def _fold(self, patches: View, shape: Shape, stride: Shape, dilation: Shape) -> View:
        order, dtype = patches.loop_order, patches.buffer.dtype
        if patches.buffer in self.rotated and not patches.is_broadcast:
            images = [axis for axis in order if axis < len(shape)]
            out = self.rotated_empty(shape, dtype, images)
        else:
            out, order = View.empty(shape, dtype), sorted(order)
        windows = out.unfold(patches.shape, stride, dilation)
        self.store(windows.transpose(order), patches.transpose(order), "add")
        return out

    def matmul(self, result: Var, left: View, right: View, precision: Any = None) -> View:
        shape = result.spec.shape
        stack = shape[:-2]
        left, right = (x.broadcast((*stack, *x.shape[-2:])) for x in (left, right))
        if result.spec.kind != "f":
            return products.integer_product(self, left, right, shape)
        if self.is_thin(left, right):
            left, right = (self.rounded(x, precision) for x in (left, right))
            return self.thin_product(left, right, shape)
        total, transpose = self.only_user(result, "sum"), self.only_user(result, "transpose")
        if (long_total := self.only_user(result, "long_sum")) and not is_long_sum(math.prod(stack)):
            total = long_total
        summed: Any = total.params["axes"] if total else ()
        if any(axis >= len(stack) for axis in summed):
            summed = ()
        stored = tuple(1 if axis in summed else n for axis, n in enumerate(shape))
        order = transpose.params["axes"] if transpose else None
        out = products.tiled_product(self, left, right, stored, order, precision)
        if total is not None and not same(stored, shape):
            self.bind(total.outputs[0], self.reshape(out, total.outputs[0].spec.shape))
        return out

    def _concat(self, out: View, parts: Sequence[View], axis: int) -> View:
        starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
        stores = [
            Store(out._replace(shape=part.shape, offset=start * out.strides[axis]), part)
            for part, start in zip(parts, starts, strict=False)
        ]
        is_columns = out.is_whole and out.size > len(parts) and out.strides[axis] == 1
        if (
            is_columns
            and len(parts) <= _MOST_COLUMNS
            and all(same(x.shape[axis], 1) for x in parts)
        ):
            self.tasks.append(Loop(parts[0].shape, [], stores))  # it fills each row at one visit
        else:
            for view, part, _ in stores:
                self.store(view, part)
        return out

    def _move_rows(self, op: str, out: View, operands: Sequence[View]) -> View:
        """Between contiguous matrices."""
        if op == "gather":
            source, indices = operands
        else:
            *_, indices, source = operands
        if op == "scatter":
            self.store(out, operands[0])
        source = self.dense(source, source.shape[0])
        rows = View.of(out.buffer, (out.size // source.shape[1], source.shape[1]))
        self.tasks.append(MoveRows(op, rows, source, self.as_indices(indices)))
        return out

    def as_indices(self, indices: View) -> View:
        return View.of(self.dense(indices, 1).buffer, (indices.size,))
