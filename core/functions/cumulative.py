"""Running sums and products, and the differences that undo a running sum."""

from __future__ import annotations

import operator
from typing import Unpack

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.op import Op
from plugrad.functions.arguments import ArrayLike, as_tensor, normalize_axis, with_length
from plugrad.functions.pytorch.keywords import (
    axis_or_dim,
)
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.reduction import accumulable
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import cumulative as ops
from plugrad.ops.slicing import slice_axis


def _running(op: Op, x: Tensor, axis: int | None, initial: int | None) -> Tensor:
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"{op.name}: shape {x.shape} has several axes, so choose one")
        x, axis = x.flatten(), 0
    axis = normalize_axis(axis, x.ndim, op.name)
    result = pg.asarray(op(pg.asarray(x, dtypes.accumulator_of(x.dtype)), axis=axis), x.dtype)
    if initial is None:
        return result
    first = pg.full(with_length(x.shape, axis, 1), initial, x.dtype, device=x.device)
    return pg.concat([first, result], axis)


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along `axis`, after a leading 0 with `include_initial`."""
    return _running(ops.cumulative_sum, accumulable(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along `axis`. Its derivatives are right at zeros too."""
    initial = 1 if include_initial else None
    return _running(ops.cumulative_prod, accumulable(x, dtype), axis, initial)


def cumsum(
    x: ArrayLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike = None,
    *,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """NumPy's form of `cumulative_sum`: with no axis, it flattens."""
    if unused:
        check_unused("cumsum", unused, Out)
    axis = axis_or_dim(axis, dim)
    return cumulative_sum(pg.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def cumprod(
    x: ArrayLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike = None,
    *,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """NumPy's form of `cumulative_prod`: with no axis, it flattens."""
    if unused:
        check_unused("cumprod", unused, Out)
    axis = axis_or_dim(axis, dim)
    return cumulative_prod(pg.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def diff(
    x: ArrayLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
    *,
    dim: int = -1,
    **unused: Unpack[Out],
) -> Tensor:
    """The differences between neighbours along `axis`, taken `n` times."""
    if unused:
        check_unused("diff", unused, Out)
    axis = axis_or_dim(axis, dim, -1)
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim, "diff")
    if operator.index(n) < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    if n == 0:
        return x.clone()

    def as_part(part: ArrayLike) -> Tensor:
        if not isinstance(part, Tensor):
            dtype = pg.result_type(x, part) if isinstance(part, int | float | complex) else None
            part = pg.asarray(part, dtype, device=x.device)
        return part if part.ndim else pg.broadcast_to(part, with_length(x.shape, axis, 1))

    result = pg.concat([as_part(part) for part in (prepend, x, append) if part is not None], axis)
    difference = pg.not_equal if result.dtype == dtypes.bool_ else pg.subtract
    for _ in range(min(n, result.shape[axis])):
        count = result.shape[axis] - 1
        result = difference(slice_axis(result, axis, 1, count), slice_axis(result, axis, 0, count))
    return result
