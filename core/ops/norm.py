"""The p-norm over some axes, scaled so that no power overflows or vanishes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Fused, broadcast_batch, total
from plugrad.engine.op import MaybeTensors, Op
from plugrad.engine.spec import Spec
from plugrad.ops.arithmetic import plain_abs
from plugrad.ops.kinks import gradient_at_kink, tangent_at_kink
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


def _slopes(x: Tensor, length: Tensor, p: float) -> Tensor:
    if p == 2:  # not through abs, whose kink would spoil second derivatives at a zero element
        return x / pg.where(length == 0, math.inf, length)
    flat = (x == 0) | (length == 0)
    return pg.where(flat, 0, pg.sign(x) * (plain_abs(x) / length) ** (p - 1))


def _jvp(
    tangents: Sequence[Tensor], out: Tensor, x: Tensor, axes: Axes, keepdims: bool, p: float
) -> Tensor:
    (t,), length = tangents, unreduce(out, x, axes)
    terms = pg.real(pg.conj(_slopes(x, length, p)) * t)
    return pg.sum(tangent_at_kink(terms, t, x, length == 0), axis=axes, keepdims=keepdims)


def _vjp(g: Tensor, out: Tensor, x: Tensor, axes: Axes, keepdims: bool, p: float) -> Tensor:
    g, length = unreduce(g, x, axes), unreduce(out, x, axes)
    return gradient_at_kink(g * _slopes(x, length, p), g, x, length == 0)


def _infer(x: Spec, axes: Axes, keepdims: bool, p: float) -> Spec:
    return x.like(reduced_shape(x.shape, axes, keepdims), dtypes.real_of(x.dtype))


# sum(|x| ** p) ** (1 / p), for a finite p other than 0. Where it is 0, so is its gradient.
norm: Op = Fused(
    "norm", _decompose, infer=_infer, jvp=_jvp, vjp=_vjp, batch=batch_over_axes("norm")
)


def _kink_jvp(
    tangents: MaybeTensors, out: Tensor, length: Tensor, x: Tensor, axes: Axes
) -> Tensor | None:
    own, t = tangents
    if t is None:
        return own
    terms = tangent_at_kink(pg.zeros_like(x, out.dtype), t, x, unreduce(out, x, axes) == 0)
    return total([own, pg.sum(terms, axis=axes).reshape(out.shape)])


def _kink_vjp(g: Tensor, out: Tensor, length: Tensor, x: Tensor, axes: Axes) -> list[Tensor]:
    at_kink = unreduce(out, x, axes) == 0
    return [g, gradient_at_kink(pg.zeros_like(x), unreduce(g, x, axes), x, at_kink)]


# `length`, a norm of `x` that is put together from `max` or singular values. Those hide its kink.
with_kink: Op = Op(
    "with_kink",
    lambda length, x, axes: length,
    jvp=_kink_jvp,
    vjp=_kink_vjp,
    batch=lambda batched, *inputs, axes: with_kink(
        *broadcast_batch(batched, inputs), axes=tuple(axis + 1 for axis in axes)
    ),
    converts_operands=False,
    forwards=0,
)
