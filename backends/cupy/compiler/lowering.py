"""From a graph to fused tasks that a GPU can run without a word from the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from plugrad.backends.cupy.compiler import products, rows
from plugrad.backends.fusion import can_lower, fuse_loops
from plugrad.backends.fusion.block import LONGEST_FLOAT32_SUM, Block
from plugrad.backends.fusion.lower import Lowering, input_views
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Product, Program
from plugrad.extend import Equation, Graph, Plan

_FIRST_WITH_BFLOAT16 = 80  # compute capability. Older cards multiply the rounded float32


def can_compile(plan: Plan) -> bool:
    match plan.op.name:
        case "check":
            return True
        case "fold":  # threads would race on its overlapping windows, so it is left to decompose
            return False
        case "scatter_add" if not rows.has_atomic_add(plan.outputs[0].dtype):
            return False
        case "scatter_add" if plan.inputs[0].size > LONGEST_FLOAT32_SUM:
            return plan.outputs[0].dtype != np.float32 and can_lower(plan)  # atomics would drift
        case "matmul":
            (result,), depth = plan.outputs, plan.inputs[0].shape[-1]
            sizes = result.size, depth * math.prod(result.shape[:-2])
            if result.kind != "f" or any(size > products.LARGEST_SIZE for size in sizes):
                return False
    return can_lower(plan)


def lower(graph: Graph, *, products_in_arena: bool) -> Program:
    """If the program has `errors`, one more output says which of them occurred.

    With `products_in_arena`, no product touches an input or an output, whose addresses change from
    call to call.
    """
    program = _GpuLowering(graph).program()
    program = _rewrite_products(program, products.add_product)
    if products_in_arena:
        program = _rewrite_products(program, functools.partial(_add_in_arena, stand_ins={}))
    return fuse_loops(program)


def _rewrite_products(program: Program, add: Callable[[Block, Product], None]) -> Program:
    block = Block()
    for task in program.tasks:
        if isinstance(task, Product):
            add(block, task)
        else:
            block.tasks.append(task)
    return program._replace(tasks=block.tasks)


def _add_in_arena(block: Block, task: Product, stand_ins: dict[Buffer, Buffer]) -> None:
    """Add `task`, on copies of the caller's buffers. Each is made once, and kept in `stand_ins`."""
    out = task.out.buffer
    for buffer in (task.left.buffer, task.right.buffer):
        if buffer.role in ("input", "output") and buffer not in stand_ins:
            stand_ins[buffer] = block.copy(_flat(buffer)).buffer
    if out.role == "output":
        stand_ins[out] = Buffer(out.dtype, out.size)
    views = (task.out, task.left, task.right)
    result, left, right = (x._replace(buffer=stand_ins.get(x.buffer, x.buffer)) for x in views)
    block.tasks.append(Product(result, left, right, task.precision))
    if out.role == "output":
        block.store(_flat(out), _flat(stand_ins[out]))


def _flat(buffer: Buffer) -> View:
    return View.of(buffer, (buffer.size,))


class _GpuLowering(Lowering):
    """Collects the checks' flags in one buffer, so that the host waits for them once."""

    transposing_is_free = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, input_views(graph))
        self._errors: list[tuple[type[Exception], str]] = []
        count = sum(equation.op.name == "check" for equation in graph.equations)
        self._flags = Buffer(np.dtype("bool"), count, "output")

    def lower(self, equation: Equation, *operands: View) -> View | list[View]:
        if equation.op.name != "check":
            return super().lower(equation, *operands)
        self.store(View(self._flags, (), (), len(self._errors)), operands[0])
        self._errors.append((equation.params["error"], equation.params["message"]))
        return []

    def product_precision(self, equation: Equation) -> np.dtype[Any] | None:
        precision = self.precision_of(equation.inputs)
        if precision is None or int(cupy.cuda.Device().compute_capability) < _FIRST_WITH_BFLOAT16:
            return None
        return precision

    def program(self) -> Program:
        program = super().program()
        if not self._errors:
            return program
        return program._replace(outputs=[*program.outputs, self._flags], errors=self._errors)
