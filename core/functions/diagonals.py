"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Unpack

import plugrad as pg
from plugrad.engine.aliasing.cuts import Cut, reshaped
from plugrad.engine.aliasing.views import view_of
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.sizes.asking import as_size
from plugrad.functions.arguments import ArrayLike, as_tensor, normalize_axes
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.slicing import unslice


def _diagonal_window(rows: int, columns: int, offset: int) -> tuple[int, int, int]:
    """The `(start, count, step)` of a diagonal in the flattened matrix."""
    offset = as_size(offset)
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    return (row * columns + column if count else 0), count, columns + 1


def diagonal(
    x: ArrayLike,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    dim1: int = 0,
    dim2: int = 1,
) -> Tensor:
    """The elements where `axis2`'s index is `axis1`'s plus `offset`, as a new last axis."""
    x = as_tensor(x)
    axes = axis_or_dim(axis1, dim1, 0), axis_or_dim(axis2, dim2, 1)
    matrices = pg.moveaxis(x, normalize_axes(axes, x.ndim, "diagonal"), (-2, -1))
    *stack, rows, columns = matrices.shape
    start, count, step = _diagonal_window(rows, columns, offset)
    flat = view_of(matrices, Cut(matrices._spec, [reshaped((*stack, rows * columns))]))
    return flat[..., start : start + count * step : step]


def trace(
    x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
) -> Tensor:
    """The sum of `diagonal`."""
    return pg.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def diag(x: ArrayLike, /, k: int = 0, *, diagonal: int = 0, **unused: Unpack[Out]) -> Tensor:
    """A copy of the `k`-th diagonal of a matrix, or the matrix that has this vector there."""
    if unused:
        check_unused("diag", unused, Out)
    x, k = as_tensor(x), axis_or_dim(k, diagonal, 0)
    if x.ndim == 2:
        return pg.diagonal(x, k).clone()  # as in PyTorch; NumPy's view refuses writes
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    size = x.size + abs(as_size(k))
    window = (_diagonal_window(size, size, k),)
    return unslice(x, shape=(size * size,), windows=(window,)).reshape(size, size)


def _offsets(x: Tensor, caller: str) -> Tensor:
    """For each place in the last two axes, the number of its diagonal."""
    if x.ndim < 2:
        raise ValueError(f"{caller}: needs at least two axes, got shape {x.shape}")
    rows, columns = (pg.arange(size, device=x.device) for size in x.shape[-2:])
    return columns - rows.reshape(rows.size, 1)


def tril(x: ArrayLike, /, k: int = 0, *, diagonal: int = 0, **unused: Unpack[Out]) -> Tensor:
    """`x` with zeros above the `k`-th diagonal of its last two axes."""
    if unused:
        check_unused("tril", unused, Out)
    x = as_tensor(x)
    return pg.where(_offsets(x, "tril") <= axis_or_dim(k, diagonal, 0), x, False)


def triu(x: ArrayLike, /, k: int = 0, *, diagonal: int = 0, **unused: Unpack[Out]) -> Tensor:
    """`x` with zeros below the `k`-th diagonal of its last two axes."""
    if unused:
        check_unused("triu", unused, Out)
    x = as_tensor(x)
    return pg.where(_offsets(x, "triu") >= axis_or_dim(k, diagonal, 0), x, False)
