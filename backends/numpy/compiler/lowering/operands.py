"""Giving each native kernel its operands in the layout and precision that it reads best."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._sizes import is_free, typical
from plugrad.backends.fusion.block import LONGEST_FLOAT32_SUM
from plugrad.backends.fusion.expressions import BFLOAT16, HALVES
from plugrad.backends.fusion.lower import VIEW_OPS
from plugrad.backends.fusion.strided import Shape, View
from plugrad.backends.fusion.tasks import Apply, Call, Combine
from plugrad.backends.numpy.compiler.kernels.scalars import MAX_ELEMENTS
from plugrad.backends.numpy.compiler.lowering import rounding
from plugrad.backends.numpy.compiler.lowering.reuse import InPlaceLowering
from plugrad.backends.numpy.compiler.lowering.transposing import transposing_copy
from plugrad.backends.numpy.compiler.shared import NARROW_VECTOR_BYTES
from plugrad.extend import Equation, Plan, Var

_STREAMED = 64  # rows and columns
_LANES = NARROW_VECTOR_BYTES // 4  # of float32, in c/matvec.c
_CACHED = 2**16  # elements of the largest matrix that it takes
_READ_HALVES = ("attend", "matmul", "quantized_matmul")


class OperandLowering(InPlaceLowering):
    def lower(self, equation: Equation, *operands: View) -> View | list[View]:
        if equation.op.name == "astype" and operands[0].buffer.dtype in HALVES:
            result = equation.outputs[0]
            if result.spec.dtype == np.float32 and self._is_only_multiplied(result):
                return operands[0]  # the products widen it as they read it
        return super().lower(equation, *operands)

    def _is_only_multiplied(self, var: Var) -> bool:
        """Whether all its uses, through any views, are in products that can read half precision."""
        return all(
            user is not None
            and (
                self._is_only_multiplied(user.outputs[0])
                if user.op.name in VIEW_OPS
                else user.op.name.removeprefix(rounding.PREFIX) in _READ_HALVES
            )
            for user in self.users(var)
        )

    def factors(
        self, equation: Equation, operands: Sequence[View]
    ) -> tuple[Plan, list[View], np.dtype[Any] | None]:
        """A product's exact op, its operands, and the precision that its kernel is to round to.

        Where no kernel does that, the operands come rounded.
        """
        plan, asked = rounding.exact_plan(equation.plan), equation.params.get("precision")
        count = rounding.factor_count(plan)
        precision = self.precision_of(equation.inputs[:count]) if asked is None else asked
        if precision is not None and precision == BFLOAT16 and rounding.suits_pairs(equation.plan):
            factors = [x if x.buffer.dtype == precision else self.widened(x) for x in operands]
            if plan.op.name == "matmul":  # the loop that makes an operand may as well round it
                factors = [self._narrowed(x) if x.buffer in self.from_loops else x for x in factors]
            return plan, factors, precision
        return plan, [*(self.rounded(x, asked) for x in operands[:count]), *operands[count:]], None

    def _narrowed(self, view: View) -> View:
        is_shared = view.is_permutation and view.buffer.dtype != BFLOAT16
        return self.mapped("astype", view, BFLOAT16) if is_shared else view

    def is_thin(self, left: View, right: View) -> bool:
        """One row times a large, transposed matrix has a kernel of its own."""
        depth, columns = map(typical, right.shape[-2:])
        is_streamed = (
            left.strides[-1] == 1 == right.strides[-2] and min(depth, columns) >= _STREAMED
        )
        return not is_streamed and super().is_thin(left, right)

    def thin_product(self, left: View, right: View, shape: Shape) -> View:
        """A matrix that lies in the cache already is multiplied by a kernel, and not in a loop."""
        matrix, vector = (left, right.mT) if shape[-1] == 1 else (right.mT, left)
        lengths, dtype = matrix.shape, left.buffer.dtype
        if (
            len(shape) > 2
            or any(is_free(n) or not _LANES <= n <= LONGEST_FLOAT32_SUM for n in lengths)
            or not MAX_ELEMENTS < matrix.size <= _CACHED
            or 1 not in matrix.strides
            or matrix.buffer in self.from_loops
            or HALVES.intersection([dtype, right.buffer.dtype])
        ):
            return super().thin_product(left, right, shape)
        vector = self.in_memory(vector) if vector.strides[-1] == 1 else self.copy(vector)
        out = View.empty((1, lengths[0]), dtype)
        operands = [matrix.broadcast((1, *lengths)), vector]
        self.tasks.append(Call("matvec", [out], operands, rank=1, cycles=matrix.size / 4))
        return View.of(out.buffer, shape)

    def add_loop(self, view: View, value: Apply | View, combine: Combine | None = None) -> None:
        """A loop reads no large operand across its rows: that is transposed first."""
        if isinstance(value, Apply):
            value = dataclasses.replace(
                value, operands=tuple(map(self._along_rows, value.operands))
            )
        elif combine is None and (call := transposing_copy(view, value)):
            self.tasks.append(call)
            return
        super().add_loop(view, value, combine)

    def _along_rows(self, operand: Apply | View) -> Apply | View:
        if isinstance(operand, Apply) or not operand.shape or operand.strides[-1] in (0, 1):
            return operand
        copy = View.empty(operand.shape, operand.buffer.dtype)
        if operand.typical_size > typical(operand.buffer.size):  # it repeats
            return self._with_unit_stride(operand) if operand.is_broadcast else operand
        if not (call := transposing_copy(copy, operand)):
            return operand
        self.tasks.append(call)
        return copy
