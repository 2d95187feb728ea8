"""Sorting, and searching what is sorted."""

from __future__ import annotations

import operator
from typing import NamedTuple, Unpack

import plugrad as pg
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors, normalize_axis
from plugrad.functions.pytorch.keywords import axis_or_dim, warn_of_collision
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import sorting as ops
from plugrad.ops.indexing import pick_along_axis


class TopK(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


def _along(x: ArrayLike, axis: int | None, caller: str) -> tuple[Tensor, int]:
    tensor = as_tensor(x)
    if axis is None:
        return tensor.flatten(), 0
    return tensor, normalize_axis(axis, tensor.ndim, caller)


def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    dim: int | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """`x` sorted along `axis`. NaN counts as the largest value. The sort is always stable."""
    if unused:
        check_unused("sort", unused, Out)
    if dim is not None:
        warn_of_collision(
            "sort(dim=...) returns only the values, as in NumPy, and not PyTorch's (values, "
            "indices). Write sort(axis=...) for the values and argsort for the indices"
        )
        axis = axis_or_dim(axis, dim, -1)
    x, axis = _along(x, axis, "sort")
    rows = pg.swapaxes(x, axis, -1)
    rows = pg.flip(ops.sort(pg.flip(rows, -1)), -1) if descending else ops.sort(rows)
    return pg.swapaxes(rows, axis, -1)


def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    dim: int | None = -1,
    **unused: Unpack[Out],
) -> Tensor:
    """The indices that sort `x` along `axis`. Equal elements always keep their order."""
    if unused:
        check_unused("argsort", unused, Out)
    x, axis = _along(x, axis_or_dim(axis, dim, -1), "argsort")
    rows = pg.swapaxes(x, axis, -1)
    order = ops.argsort_descending(rows) if descending else ops.argsort(rows)
    return pg.swapaxes(order, axis, -1)


def top_k(x: ArrayLike, k: int, /, axis: int | None = -1, *, largest: bool = True) -> TopK:
    """The `k` largest (or smallest) elements along `axis`, best first, and their indices.

    Args:
        largest: With False, the smallest. NaN counts as the largest, and of equal elements the
            earlier comes first.

    >>> [part.tolist() for part in pg.top_k(pg.tensor([3, 9, 3, 1]), 2)]
    [[9, 3], [1, 0]]
    """
    x, axis = _along(x, axis, "top_k")
    k = operator.index(k)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"top_k: cannot take {k} elements from axis {axis} of shape {x.shape}")
    indices = pg.swapaxes(ops.top_k(pg.swapaxes(x, axis, -1), k=k, largest=bool(largest)), axis, -1)
    return TopK(pick_along_axis(x, indices, axis), indices)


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
