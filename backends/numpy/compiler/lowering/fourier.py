"""Fourier transforms on the two planes of a complex array, as calls of `c/fourier.c`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._sizes import divides, largest, same, typical
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.strided import View
from plugrad.backends.fusion.tasks import Call
from plugrad.backends.numpy.compiler.shared import CACHE_LINE, NARROW_VECTOR_BYTES
from plugrad.extend import Op, Plan, Spec

_LARGEST_RADIX = 61  # a larger prime costs more than Bluestein's algorithm does
_CACHED = 2**18  # bytes of scratch, beyond which a line is better transformed by itself


def is_smooth(n: int) -> bool:
    """Whether all its prime factors are small."""
    return pow(math.factorial(_LARGEST_RADIX), n.bit_length(), n) == 0


def _infer(x: Spec, *_: Spec, axis: int, n: int, scale: float, kind: str) -> list[Spec]:
    length = n // 2 + 1 if kind == "FROM_REAL" else n
    plane = x.like((*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return [plane] if kind == "TO_REAL" else [plane, plane]


# It exists only between the compiler's passes. `kind` is the macro that selects the C.
planar_fft = Op("planar_fft", _infer, multiple=True, differentiable=False)


def can_lower(plan: Plan) -> bool:
    return plan.op is planar_fft


@functools.lru_cache(maxsize=8)
def _table(n: int, scale: float, dtype: np.dtype[Any]) -> View:
    quarters, rest = np.divmod(4 * np.arange(n) + n // 2, n)  # so that the axes are hit exactly
    roots = np.array([1, 1j, -1, -1j])[quarters % 4] * np.exp(0.5j * np.pi * (rest - n // 2) / n)
    return View.constant(np.concatenate([roots.real, roots.imag, [scale]]).astype(dtype))


def lower(block: Block, plan: Plan, operands: Sequence[View]) -> list[View]:
    axis, n, kind = (plan.params[name] for name in ("axis", "n", "kind"))
    dtype, shape = plan.outputs[0].dtype, plan.inputs[0].shape
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    is_last, pairs = same(after, 1), n if kind == "COMPLEX" else n // 2
    lanes, lines = NARROW_VECTOR_BYTES // dtype.itemsize, before if is_last else after
    is_better_alone = typical(lines) < lanes or 4 * NARROW_VECTOR_BYTES * pairs > _CACHED
    is_along = is_last and is_better_alone and pairs % lanes == 0 and pairs >= lanes**2
    group = 1 if is_along else CACHE_LINE // dtype.itemsize  # adjacent lines use it whole
    # As an axis of the stack, the groups can share a stage with the loops around them.
    stack = (before // group if divides(group, before) else 1) if is_last else before
    lines = before // stack if is_last else after

    def as_lines(view: View) -> View:
        length = view.shape[axis]
        if not is_last:
            return block.reshape(block.in_memory(view), (stack, length, lines)).mT
        view = block.copy(view) if is_along and view.strides[axis] != 1 else block.in_memory(view)
        return block.reshape(view, (stack, lines, length))

    results = [View.empty(spec.shape, dtype) for spec in plan.outputs]
    table = _table(n, plan.params["scale"], dtype)
    block.tasks.append(
        Call(
            "fourier",
            list(map(as_lines, results)),
            [*map(as_lines, operands), table.broadcast((stack, table.size))],
            rank=1,
            cycles=typical(before * after) * pairs * (pairs.bit_length() + 8) / lanes,
            pieces=largest([1, lines // group]),
            macros=(f"{kind}=1", f"LARGEST_RADIX={_LARGEST_RADIX}", *["ALONG=1"] * is_along),
            numbers=(pairs, group),
            scratch=4 * (pairs + lanes if is_along else (pairs + 1) * lanes),
        )
    )
    return results
