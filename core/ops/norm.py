"""The p-norm over some axes, scaled so that no power overflows or vanishes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Fused
from plugrad.engine.op import Op
from plugrad.engine.spec import Spec
from plugrad.ops.reduction import Axes, batch_over_axes, reduced_shape, unreduce

if TYPE_CHECKING:
    from plugrad import Tensor


def _unit(sizes: Tensor, axes: Axes, p: float) -> Tensor:
    """What to measure the elements in."""
    dominant = (pg.max if p > 0 else pg.min)(sizes, axis=axes, keepdims=True)
    one = pg.ones_like(dominant)
    if p != 2:
        return pg.where((dominant > 0) & (dominant < math.inf), dominant, one)
    # Powers of two scale exactly, so that the norm of (5, 12) is still 13.
    limit = 2.0 ** (math.frexp(pg.finfo(sizes).max)[1] // 3)
    return pg.where(dominant > limit, limit**2, pg.where(dominant < 1 / limit, limit**-2, one))


def _decompose(x: Tensor, axes: Axes, keepdims: bool, p: float) -> Tensor:
    sizes = abs(x)
    unit = _unit(sizes, axes, p) if x.size else 1
    powers = pg.sum((sizes / unit) ** p, axis=axes, keepdims=True)
    root = pg.sqrt(powers) if p == 2 else powers ** (1 / p)
    return (root * unit).reshape(reduced_shape(x.shape, axes, keepdims))


def _jvp(
    tangents: Sequence[Tensor], out: Tensor, x: Tensor, axes: Axes, keepdims: bool, p: float
) -> Tensor:
    length = unreduce(out, x, axes)
    if p == 2:  # not through abs, whose kink would spoil second derivatives at a zero element
        slopes = x / pg.where(length == 0, math.inf, length)
    else:
        flat = (x == 0) | (length == 0)
        slopes = pg.where(flat, 0, pg.sign(x) * (abs(x) / length) ** (p - 1))
    return pg.sum(pg.real(pg.conj(slopes) * tangents[0]), axis=axes, keepdims=keepdims)


def _infer(x: Spec, axes: Axes, keepdims: bool, p: float) -> Spec:
    return x.like(reduced_shape(x.shape, axes, keepdims), dtypes.real_of(x.dtype))


# sum(|x| ** p) ** (1 / p), for a finite p other than 0. Where it is 0, so is its gradient.
norm: Op = Fused("norm", _decompose, infer=_infer, jvp=_jvp, batch=batch_over_axes("norm"))
