"""Reductions. `axes` is sorted, and the result has the operand's dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.catalog import get_op
from plugrad.engine.kinds import Linear
from plugrad.engine.op import Op
from plugrad.engine.sizes.asking import divides
from plugrad.engine.spec import Shape, Spec
from plugrad.ops.precision import cast, widened
from plugrad.ops.slicing import slice_axis

if TYPE_CHECKING:
    from plugrad import Tensor

Axes = tuple[int, ...]


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    return tuple(
        1 if axis in axes else size
        for axis, size in enumerate(shape)
        if keepdims or axis not in axes
    )


def infer_reduction(x: Spec, axes: Axes, keepdims: bool) -> Spec:
    return x.like(reduced_shape(x.shape, axes, keepdims))


def _infer_extremum(x: Spec, axes: Axes, keepdims: bool) -> Spec:
    if x.kind == "c":
        raise TypeError("complex numbers have no order; take abs() or real() first")
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"cannot reduce an empty axis: shape {x.shape}, axes {axes}")
    return infer_reduction(x, axes, keepdims)


def batch_over_axes(name: str) -> Callable[..., Tensor]:
    """The batching rule of an op whose only positional parameter is `axes`."""

    def batch(batched: Sequence[bool], x: Tensor, axes: Axes, **params: Any) -> Tensor:
        return get_op(name)(x, axes=tuple(axis + 1 for axis in axes), **params)

    return batch


def unreduce(reduced: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """A reduction of `x`, with the unit axes that let it broadcast against `x`."""
    return reduced.reshape(reduced_shape(x.shape, axes, True))


def _spread(g: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return pg.broadcast_to(unreduce(g, x, axes), x.shape)


reduce_sum: Op = Linear("sum", infer_reduction, _spread, batch=batch_over_axes("sum"))

MOST_ROWS = 2**14
_BLOCK_LENGTHS = range(1024, 63, -1)


def _row_axes(shape: Shape, axes: Axes) -> Axes:
    """The summed axes that lie outside a kept one. Libraries add along these in order."""
    kept = [axis for axis, size in enumerate(shape) if size > 1 and axis not in axes]
    return tuple(axis for axis in axes if kept and axis < kept[-1])


def row_count(shape: Shape, axes: Axes) -> int:
    """Past `MOST_ROWS`, a float32 sum that adds row after row would drift."""
    return math.prod(shape[axis] for axis in _row_axes(shape, axes))


def _sum_blocks(x: Tensor, axis: int) -> Tensor:
    """Shorten an axis, by adding up blocks of it."""
    length = x.shape[axis]
    even = (n for n in _BLOCK_LENGTHS if divides(n, length))
    block = next(even, min(length, _BLOCK_LENGTHS[0]))
    count, rest = divmod(length, block)
    whole = slice_axis(x, axis, 0, length - rest) if rest else x
    blocks = whole.reshape((*x.shape[:axis], count, block, *x.shape[axis + 1 :]))
    sums = reduce_sum(blocks, axes=(axis + 1,), keepdims=False)
    if not rest:
        return sums
    last = reduce_sum(slice_axis(x, axis, length - rest, rest), axes=(axis,), keepdims=True)
    return pg.concat([sums, last], axis)


def _decompose_long_sum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    while row_count(x.shape, axes) > MOST_ROWS:
        x = _sum_blocks(x, max(_row_axes(x.shape, axes), key=x.shape.__getitem__))
    return reduce_sum(x, axes=axes, keepdims=keepdims)


# `sum`, for operands that have many rows. A backend whose `sum` never drifts may reuse that kernel.
long_sum: Op = Linear(
    "long_sum",
    infer_reduction,
    _spread,
    batch=batch_over_axes("long_sum"),
    decomposition=_decompose_long_sum,
)


def center(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """x less its mean, and the mean. A second pass removes the rounding error of the first."""
    estimate = pg.mean(x.detach(), axes, keepdims=True)
    deviation = x - estimate
    error = pg.mean(deviation, axes, keepdims=True)
    return deviation - error, estimate + error


def _extremum_jvp(
    tangents: Sequence[Tensor], out: Tensor, x: Tensor, axes: Axes, keepdims: bool
) -> Tensor:
    attains = (x == unreduce(out, x, axes)) | pg.isnan(x)
    tangent = widened(tangents[0])
    ties = pg.sum(attains.astype(tangent.dtype), axis=axes, keepdims=keepdims)
    return cast(pg.sum(pg.where(attains, tangent, 0), axis=axes, keepdims=keepdims) / ties, x.dtype)


reduce_max: Op = Op("max", _infer_extremum, jvp=_extremum_jvp, batch=batch_over_axes("max"))
reduce_min: Op = Op("min", _infer_extremum, jvp=_extremum_jvp, batch=batch_over_axes("min"))


def _multiply_halves(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    """A product as a tree of multiplications, whose derivatives never divide by an element."""
    shape = reduced_shape(x.shape, axes, keepdims)
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return pg.ones(shape, dtype=x.dtype, device=x.device)
    rows = pg.moveaxis(x, axes, tuple(range(len(axes)))).reshape((count, *shape))
    while count > 1:
        half, odd = divmod(count, 2)
        pairs = slice_axis(rows, 0, 0, half) * slice_axis(rows, 0, half, half)
        rows = pg.concat([pairs, slice_axis(rows, 0, count - 1, 1)]) if odd else pairs
        count = half + odd
    return rows.reshape(shape)


reduce_prod: Op = Op(
    "prod", infer_reduction, decomposition=_multiply_halves, batch=batch_over_axes("prod")
)


def _arg_extremum(name: str, extremum: Op) -> Op:
    """The position of the first extremum, or of the first NaN, along the one axis in `axes`."""

    def decomposition(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        size = x.shape[axes[0]]
        positions = pg.arange(size, device=x.device).reshape((size, *[1] * (x.ndim - axes[0] - 1)))
        attains = (x == extremum(x, axes=axes, keepdims=True)) | pg.isnan(x)
        return reduce_min(pg.where(attains, positions, size), axes=axes, keepdims=keepdims)

    def infer(x: Spec, **params: Any) -> Spec:
        return _infer_extremum(x, **params).like(dtype=dtypes.int64)

    return Op(name, infer, decomposition=decomposition, batch=batch_over_axes(name))


argmax: Op = _arg_extremum("argmax", reduce_max)
argmin: Op = _arg_extremum("argmin", reduce_min)
