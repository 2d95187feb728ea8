"""Which ops on many small vectors or matrices are best done component by component.

The *tail* of a shape is the short axes at its end, and a *batch* has many elements before that.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from plugrad._sizes import is_free, same, typical
from plugrad.backends.fusion.expressions import HALVES, TRANSCENDENTAL
from plugrad.backends.fusion.fuse import TRANSCENDENTAL_WEIGHT
from plugrad.backends.fusion.strided import Shape
from plugrad.backends.numpy.compiler.graph.retracing import is_elementwise
from plugrad.extend import Equation, Graph, Var

COMBINES = {"sum": "add", "long_sum": "add", "max": "maximum", "min": "minimum"}
_LONG, _PER_COMPONENT = 64, 16  # elements in each component: at least, and to repay its code
_FEW_COMPONENTS, _MOST_COMPONENTS = 24, 81
_LONGEST_SUM = 8  # a longer one, as over ten classes, does well enough in vectors
_MOST_WEIGHT = 4000  # of a group, in ops. The C compiler's time follows that
_SLIM = 4  # rows and columns of a matrix, beside which the tile of a product is mostly padding

Window = Sequence[tuple[int, int, int]]


def cut(shape: Shape, tail: int) -> tuple[Shape, Shape]:
    first = max(len(shape) - tail, 0)
    return shape[:first], shape[first:]


def is_all(window: Window, shape: Shape) -> bool:
    pairs = zip(window, shape, strict=True)
    return all(same(count, n) and step == 1 for (_, count, step), n in pairs)


class Tails(NamedTuple):
    """Where an axis is short up to the length `longest`."""

    longest: int

    def of(self, shape: Shape) -> int:
        """How many axes its tail has."""
        return [*(is_free(n) or n > self.longest for n in reversed(shape)), True].index(True)

    def is_slim(self, long: int, small: Shape) -> bool:
        """Whether a product is one of many rows and a matrix of this shape, or sums to one."""
        is_small = self.of(small) == 2 and small[0] > 1 and (small[1] == 1 or max(small) <= _SLIM)
        return is_small and self.of((long,)) == 0 and typical(long) >= _LONG

    def chosen(self, graph: Graph) -> dict[Equation, int]:
        """The equations of the groups that gain, each with the tail that it is split by."""
        tails = {e: tail for e in graph.equations if (tail := self._shared(e))}
        # An image has its channels innermost, so even a small one fills the vectors.
        layers = (e for e in graph.equations if "convolution" in e.op.name)
        images = {var for e in layers for var in (*e.inputs, *e.outputs)}
        return {
            equation: tails[equation]
            for group in self._groups(list(tails))
            if any(self._gains(e, tails[e]) for e in group)
            and all(images.isdisjoint((*e.inputs, *e.outputs)) for e in group)
            and self._compiling_cost(group) <= _MOST_WEIGHT
            for equation in group
        }

    def _count(self, var: Var) -> int:
        return math.prod(cut(var.spec.shape, self.of(var.spec.shape))[1])

    def _is_batch(self, var: Var) -> bool:
        count = self._count(var)
        return count > 1 and typical(var.spec.size) >= max(_LONG, _PER_COMPONENT * count) * count

    def _shared(self, equation: Equation) -> int | None:
        """The tail by which the op can be done component by component, if there is one."""
        name, params = equation.op.name, equation.params
        variables = *equation.inputs, *equation.outputs
        if len(equation.outputs) != 1 or not any(map(self._is_batch, variables)):
            return None
        if any(v.spec.dtype in HALVES or self._count(v) > _MOST_COMPONENTS for v in variables):
            return None
        tails, result = [self.of(var.spec.shape) for var in variables], variables[-1].spec.shape
        if is_elementwise(equation.op) or name in ("broadcast_to", "materialize"):
            return tails[-1]
        if name == "reshape":
            return tails[-1] if self._count(variables[0]) == self._count(variables[-1]) else None
        if name == "transpose":
            first = len(result) - tails[-1]
            return tails[-1] if all(axis >= first for axis in params["axes"][first:]) else None
        if name == "matmul":
            return tails[-1] if min(tails) >= 2 else None
        if name in COMBINES:
            return tails[0]
        if name in ("slice", "concat"):
            return min(tails)
        if name in ("unslice", "update_slice"):
            lead, rest = cut(result, min(tails))
            windows: Any = params.get("windows") or [params["window"]]
            along = any(not is_all(window[: len(lead)], lead) for window in windows)
            across = any(not is_all(window[len(lead) :], rest) for window in windows)
            return None if along and (across or name == "update_slice") else min(tails)
        return None

    def _gains(self, equation: Equation, tail: int) -> bool:
        """Whether the op is one that is slow along a short axis."""
        name, (result,), shape = equation.op.name, equation.outputs, equation.inputs[0].spec.shape
        if name in COMBINES:
            axes = equation.params["axes"]
            summed = math.prod(shape[axis] for axis in axes if axis >= len(shape) - tail)
            return 1 < summed <= _LONGEST_SUM and len(shape) - 1 in axes
        if name in ("slice", "concat", "unslice"):
            return cut(shape, tail)[1] != cut(result.spec.shape, tail)[1]
        if is_elementwise(equation.op):  # an outer product, or the powers in a polynomial
            is_spread = not any(same(v.spec.shape, result.spec.shape) for v in equation.inputs)
            grows = self._count(result) > max(map(self._count, equation.inputs))
            return is_spread and (grows or name == "where") and result.spec.kind == "f"
        return name == "matmul"

    def _compiling_cost(self, group: Sequence[Equation]) -> float:
        """Many values that are alive at once make each op dearer."""
        widest = max(self._count(equation.outputs[0]) for equation in group)
        return sum(map(self._weight, group)) * max(1, widest / _FEW_COMPONENTS)

    def _weight(self, equation: Equation) -> int:
        name, count = equation.op.name, self._count(equation.outputs[0])
        if name == "matmul":
            return 2 * count * equation.inputs[0].spec.shape[-1]
        if name in COMBINES:
            return self._count(equation.inputs[0])
        each = TRANSCENDENTAL_WEIGHT if name in TRANSCENDENTAL else is_elementwise(equation.op)
        return count * each

    def _groups(self, equations: Sequence[Equation]) -> Iterator[list[Equation]]:
        """Those that are connected by batches."""
        touching: dict[Var, list[Equation]] = {}
        for equation in equations:
            for var in filter(self._is_batch, (*equation.inputs, *equation.outputs)):
                touching.setdefault(var, []).append(equation)
        seen: set[Equation] = set()
        for first in equations:
            group, waiting = [], [first]
            while waiting:
                if (equation := waiting.pop()) not in seen:
                    seen.add(equation)
                    group.append(equation)
                    for var in (*equation.inputs, *equation.outputs):
                        waiting += touching.pop(var, [])
            yield group
