"""Sorting, and searching what is sorted."""

from __future__ import annotations

from typing import NamedTuple, Unpack, overload

import plugrad as pg
from plugrad.engine.sizes.asking import as_size
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors, normalize_axis
from plugrad.functions.pytorch.keywords import as_flag, axis_or_dim
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import sorting as ops
from plugrad.ops.indexing import pick_along_axis


class ValuesAndIndices(NamedTuple):
    """Elements that were picked along an axis, and their places in it."""

    values: Tensor
    indices: Tensor


def _along(x: ArrayLike, axis: int | None, caller: str) -> tuple[Tensor, int]:
    tensor = as_tensor(x)
    if axis is None:
        return tensor.flatten(), 0
    return tensor, normalize_axis(axis, tensor.ndim, caller)


@overload
def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    dim: None = None,
    **unused: Unpack[Out],
) -> Tensor: ...
@overload
def sort(
    x: ArrayLike,
    /,
    *,
    dim: int,
    descending: bool = False,
    stable: bool = True,
    **unused: Unpack[Out],
) -> ValuesAndIndices: ...
@overload
def sort(x: ArrayLike, dim: int, descending: bool, /) -> ValuesAndIndices: ...
def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    *order: bool,
    descending: bool = False,
    stable: bool = True,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor | ValuesAndIndices:
    """`x` sorted along `axis`. NaN counts as the largest value. The sort is always stable.

    PyTorch's `sort(x, dim=1)` and `sort(x, 1, True)` give the values and their indices.
    """
    if unused:
        check_unused("sort", unused, Out)
    if order or dim is not None:
        x, axis = _along(x, axis if dim is None else axis_or_dim(axis, dim, -1), "sort")
        if len(order) > 1:
            raise TypeError("sort: takes at most an axis and `descending` by position")
        descending = as_flag("sort", "descending", order[0]) if order else descending
        indices = argsort(x, axis, descending)
        return ValuesAndIndices(pick_along_axis(x, indices, axis), indices)
    x, axis = _along(x, axis, "sort")
    rows = pg.swapaxes(x, axis, -1)
    rows = pg.flip(ops.sort(pg.flip(rows, -1)), -1) if descending else ops.sort(rows)
    return pg.swapaxes(rows, axis, -1).contiguous()


def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    descending: bool = False,
    *,
    stable: bool = True,
    dim: int | None = -1,
    **unused: Unpack[Out],
) -> Tensor:
    """The indices that sort `x` along `axis`. Equal elements always keep their order."""
    if unused:
        check_unused("argsort", unused, Out)
    x, axis = _along(x, axis_or_dim(axis, dim, -1), "argsort")
    rows = pg.swapaxes(x, axis, -1)
    op = ops.argsort_descending if as_flag("argsort", "descending", descending) else ops.argsort
    return pg.swapaxes(op(rows), axis, -1).contiguous()


def top_k(
    x: ArrayLike, k: int, /, axis: int | None = -1, *, largest: bool = True
) -> ValuesAndIndices:
    """The `k` largest (or smallest) elements along `axis`, best first, and their indices.

    Args:
        largest: With False, the smallest. NaN counts as the largest, and of equal elements the
            earlier comes first.

    >>> [part.tolist() for part in pg.top_k(pg.tensor([3, 9, 3, 1]), 2)]
    [[9, 3], [1, 0]]
    """
    x, axis = _along(x, axis, "top_k")
    k = as_size(k)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"top_k: cannot take {k} elements from axis {axis} of shape {x.shape}")
    rows = ops.top_k(pg.swapaxes(x, axis, -1), k=k, largest=bool(largest))
    indices = pg.swapaxes(rows, axis, -1).contiguous()
    return ValuesAndIndices(pick_along_axis(x, indices, axis), indices)


def searchsorted(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    right: bool = False,
    out_int32: bool = False,
    **unused: Unpack[Out],
) -> Tensor:
    """Where each element of `x2` would be inserted to keep the 1-d `x1` sorted."""
    if unused:
        check_unused("searchsorted", unused, Out)
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    row, values = as_tensors([x1, x2])
    if row.ndim != 1:
        raise ValueError(f"searchsorted: the sorted array must be 1-d, not of shape {row.shape}")
    if sorter is not None:
        row = pg.take(row, sorter)
    places = ops.searchsorted(row, values.flatten(), side="right" if right else side)
    return (places.int() if out_int32 else places).reshape(values.shape)
