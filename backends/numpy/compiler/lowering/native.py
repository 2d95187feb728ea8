"""Lowering for the native runtime: loops and branches as regions, and checks that end the call."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from plugrad._internal import LOOPS
from plugrad._sizes import is_free
from plugrad.backends.fusion.lower import input_views
from plugrad.backends.fusion.strided import Buffer, Role, Shape, View
from plugrad.backends.fusion.tasks import (
    Branch,
    Check,
    Fence,
    Loop,
    Program,
    Repeat,
    Rows,
    walk,
)
from plugrad.backends.numpy.compiler.graph.updates import kept_in_place
from plugrad.backends.numpy.compiler.kernels.scalars import MAX_ELEMENTS
from plugrad.backends.numpy.compiler.lowering import (
    attention,
    convolution,
    fourier,
    quantized,
    rounding,
    routines,
)
from plugrad.backends.numpy.compiler.lowering.images import Images
from plugrad.backends.numpy.compiler.lowering.operands import OperandLowering
from plugrad.extend import Equation, Graph

Errors = list[tuple[type[Exception], str]]

_PRODUCTS = ("matmul", *convolution.OPS, *attention.OPS, *quantized.OPS)


def lower(
    graph: Graph,
    strides: Sequence[Shape] | None = None,
    overwritten: Collection[int] = (),
    steady: Collection[int] = (),
) -> Program:
    """The tasks that compute `graph`, from inputs that are contiguous or have these `strides`.

    The inputs at the positions `overwritten` may become outputs. The `steady` ones seldom change.
    """
    errors: Errors = []
    inputs = input_views(graph, strides)
    for position in steady:
        inputs[position].buffer.is_steady = True
    owned = [inputs[position].buffer for position in overwritten]
    for buffer in owned:
        buffer.role = "carried"
    program = _NativeLowering(graph, inputs, owned, errors).program()
    for buffer in owned:
        buffer.role = "output"
    _widen_masks(program)
    return program._replace(errors=errors)


def _widen_masks(program: Program) -> None:
    """Of the masks that only loops see."""
    masks: set[Buffer] = set()
    exposed: set[Buffer] = set()
    for task in walk(program.tasks):
        if isinstance(task, Loop):
            masks.update(view.buffer for view in task.writes())
        elif isinstance(task, Repeat):
            exposed.update(rows.stack.buffer for rows in (*task.read_rows, *task.written_rows))
        else:
            views = [task.flag] if isinstance(task, Branch) else (*task.reads(), *task.writes())
            exposed.update(view.buffer for view in views)
    for buffer in masks - exposed:
        buffer.is_widened = buffer.dtype.kind == "b" and buffer.role == "temporary"


@dataclasses.dataclass
class _Carry:
    """Where a region keeps one value, and whether the body is to leave the next value there."""

    view: View
    is_in_place: bool


class _NativeLowering(OperandLowering):
    def __init__(
        self, graph: Graph, inputs: Sequence[View], owned: Collection[Buffer], errors: Errors
    ) -> None:
        super().__init__(graph, inputs, owned)
        self._errors = errors
        self._images = Images(self)

    def lower(self, equation: Equation, *operands: View) -> View | list[View]:
        name = equation.op.name
        if name in LOOPS:
            return self._loop(equation, operands)
        if name == "branch":
            return self._branch(equation, operands)
        if name == "check":
            self._errors.append((equation.params["error"], equation.params["message"]))
            self.tasks.append(Check(operands[0], len(self._errors)))
            return []
        if name == "barrier":
            self.tasks.append(Fence())
            return list(operands)
        if routines.can_lower(equation.plan):
            return routines.lower(self, equation.plan, operands)
        if fourier.can_lower(equation.plan):
            return fourier.lower(self, equation.plan, operands)
        if name.removeprefix(rounding.PREFIX) in _PRODUCTS:
            return self._product(equation, operands)
        return super().lower(equation, *operands)

    def _product(self, equation: Equation, operands: Sequence[View]) -> View | list[View]:
        plan, factors, precision = self.factors(equation, operands)
        if plan.op.name in convolution.OPS:
            return convolution.lower(self._images, plan, factors, precision)
        if plan.op.name in attention.OPS:
            return attention.lower(self, plan, factors, precision)
        if plan.op.name in quantized.OPS:
            return quantized.lower(self, plan, factors, precision)
        return self.matmul(equation.outputs[0], factors[0], factors[1], precision)

    def _inner(
        self, body: Graph, inputs: Sequence[View], carries: Sequence[_Carry]
    ) -> _NativeLowering:
        return _NativeLowering(body, inputs, [carry.view.buffer for carry in carries], self._errors)

    def _take_over(self, operands: Sequence[View], index: int) -> View:
        """Operand `index` in a buffer that a region may overwrite: its own, if that is free."""
        view, others = operands[index], [*operands[:index], *operands[index + 1 :]]
        is_alone = all(other.buffer is not view.buffer for other in others)
        if view.is_whole and is_alone and self.release(view, others):
            return view
        out = self.copy(view)
        out.buffer.role = "carried"
        return out

    def _loop(self, loop: Equation, operands: Sequence[View]) -> list[View]:
        body, count, length = (loop.params[name] for name in ("body", "carries", "length"))
        carries = []
        for index, kept in enumerate(kept_in_place(loop)):
            if kept is None:
                view = View.empty(operands[index].shape, operands[index].buffer.dtype, "swapped")
                self.store(view, operands[index])
            carries.append(
                _Carry(view if kept is None else self._take_over(operands, index), kept is not None)
            )
        first_constant = count + loop.params["sequences"]
        read_rows = [self._rows(stack) for stack in operands[count:first_constant]]
        stacks = [View.empty(var.spec.shape, var.spec.dtype) for var in loop.outputs[count:]]
        is_bounded = loop.op.name == "bounded_loop"
        for var, stack in zip(loop.outputs[count:], stacks, strict=True):
            if is_bounded and var in self.graph.outputs:  # the caller sees the unvisited rows
                self.clear(stack)

        windows = [
            View.of(rows.window, stack.shape[1:])
            for rows, stack in zip(read_rows, operands[count:], strict=False)
        ]
        inputs = [*(carry.view for carry in carries), *windows, *operands[first_constant:]]
        inner = self._inner(body, inputs, carries)
        results = inner.run()
        written_rows = []
        for stack, result in zip(stacks, results[count:], strict=True):
            is_carried = any(result.buffer is other.buffer for other in results[:count])
            window = inner._as(result, "window", may_keep=not is_carried)
            written_rows.append(self._rows(stack)._replace(window=window))
        moves = inner._pass_on(carries, results[:count])
        flag = carries[0].view.buffer if is_bounded or length is None else None
        position = carries[1].view.buffer if is_bounded else None
        reverse = loop.params["reverse"]
        self.tasks.append(
            Repeat(inner.tasks, length, reverse, flag, position, read_rows, written_rows, moves)
        )
        return [*(carry.view for carry in carries), *stacks]

    def _rows(self, stack: View) -> Rows:
        length = stack.shape[0]
        width = stack.size // length
        matrix = self.in_memory(stack).reshape((length, width))
        if matrix is None or (width > 1 and matrix.strides[1] != 1):
            matrix = self.dense(stack, length)
        return Rows(Buffer(stack.buffer.dtype, width, "window"), matrix)

    def _as(self, result: View, role: Role, may_keep: bool = True) -> Buffer:
        """A buffer of `role` that holds `result`: the one that it was computed in, if possible."""
        is_own = result.buffer.role == "temporary" and result.buffer not in self._foreign
        is_large = (
            is_free(result.size) or result.size > MAX_ELEMENTS
        )  # a small one is better left to registers
        buffer = (
            result if may_keep and is_own and is_large and result.is_whole else self.copy(result)
        ).buffer
        buffer.role = role
        return buffer

    def _pass_on(
        self, carries: Sequence[_Carry], results: Sequence[View]
    ) -> list[tuple[Buffer, Buffer]]:
        """End a body: put each result where the next step will look, or say where it lies."""
        swapped = {carry.view.buffer for carry in carries if not carry.is_in_place}
        changed = []
        for carry, result in zip(carries, results, strict=True):
            if result.buffer is carry.view.buffer and result.is_whole:
                swapped.discard(result.buffer)
            else:
                changed.append((carry, result))
        moves, copies = [], []
        for carry, result in changed:
            if carry.is_in_place:  # not yet: another result may be a view of the old value
                copies.append((carry.view, self.copy(result)))
            elif result.buffer in swapped and result.is_whole:  # as in `before, now = now, after`
                swapped.remove(result.buffer)
                moves.append((carry.view.buffer, result.buffer))
            else:
                moves.append((carry.view.buffer, self._as(result, "swapped")))
        for target, source in copies:
            self.store(target, source)
        return moves

    def _branch(self, branch: Equation, operands: Sequence[View]) -> list[View]:
        inputs, carries = list(operands), []
        for var, kept in zip(branch.outputs, kept_in_place(branch), strict=True):
            if kept is None:
                view = View.empty(var.spec.shape, var.spec.dtype, "carried")
            else:
                inputs[kept] = self._take_over(operands, kept)
                view = View.of(inputs[kept].buffer, var.spec.shape)
            carries.append(_Carry(view, is_in_place=True))
        arms = []
        for arm in branch.params["branches"]:
            inner = self._inner(arm, inputs[1:], carries)
            inner._pass_on(carries, inner.run())
            arms.append(inner.tasks)
        self.tasks.append(Branch(operands[0], arms))
        return [carry.view for carry in carries]
