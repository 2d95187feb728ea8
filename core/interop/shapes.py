"""NumPy's functions that make, reshape, join, split and index arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.aliasing.copies import as_array, is_scalar
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import (
    ArrayLike,
    as_ints,
    as_tensor,
    as_tensors,
    normalize_axes,
    normalize_axis,
)
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.functions import Function, forward, implements
from plugrad.interop.refusals import unsupported

forward("""
    array_split astype broadcast_arrays broadcast_to diagonal expand_dims flip matrix_transpose
    meshgrid moveaxis nonzero pad repeat result_type roll split squeeze swapaxes take
    take_along_axis transpose unstack
""")

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.copy)(lambda a: as_array(a.clone()))
implements(np.fliplr)(lambda m: pg.flip(m, 1))
implements(np.flipud)(lambda m: pg.flip(m, 0))
implements(np.tile)(lambda a, reps: pg.tile(a, as_ints(reps)))
implements(np.flatnonzero)(lambda a: pg.nonzero(a.flatten())[0])
implements(np.argwhere)(lambda a: pg.stack(pg.nonzero(a), axis=1))


@implements(np.size)
def size(a: Tensor, axis: Any = None) -> int:
    return math.prod(a.shape[index] for index in normalize_axes(axis, a.ndim, "size"))


# Making arrays


def _like(fill: Any) -> Function:
    return lambda a, dtype=None, shape=None: full_like(a, fill, dtype, shape)


@implements(np.full_like)
def full_like(a: Any, fill_value: ArrayLike, dtype: DTypeLike = None, shape: Any = None) -> Tensor:
    a = as_tensor(a)
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    return pg.full(shape, fill_value, dtype, device=a.device)


implements(np.zeros_like, np.empty_like)(_like(0))
implements(np.ones_like)(_like(1))


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    points = pg.moveaxis(pg.linspace(start, stop, num, endpoint), 0, axis)
    if dtype is not None:
        points = (pg.floor(points) if np.issubdtype(dtype, np.integer) else points).astype(dtype)
    if not retstep:
        return points
    return points, pg.subtract(stop, start) / (max(num - endpoint, 0) or math.nan)


# These reach a tensor only through `like=`, as in np.array([x, y], like=x).


@implements(np.array)
def array(
    obj: ArrayLike, dtype: DTypeLike = None, copy: bool | None = True, ndmin: int = 0
) -> Tensor:
    x = pg.asarray(obj, dtype, copy=copy)
    if x.ndim < ndmin:
        return x.reshape((*[1] * (ndmin - x.ndim), *x.shape))
    return as_array(x.clone()) if is_scalar(x) else x


implements(np.asarray, np.asanyarray)(lambda a, dtype=None, copy=None: array(a, dtype, copy))
implements(np.zeros, np.empty)(lambda shape, dtype=None: pg.zeros(shape, dtype))
implements(np.ones)(lambda shape, dtype=None: pg.ones(shape, dtype))
implements(np.full)(lambda shape, fill, dtype=None: pg.full(shape, fill, dtype))


# Reshaping


@implements(np.reshape)
def reshape(a: Tensor, shape: Any = None, order: str = "C", copy: bool | None = None) -> Tensor:
    if order not in ("C", "F"):
        raise unsupported(f"order={order!r}, which depends on the layout in memory,")
    if order == "C":
        return pg.reshape(a, shape, copy=copy)
    return pg.reshape(a.T, as_ints(shape)[::-1], copy=copy).T


@implements(np.ravel)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    if order not in ("C", "F"):
        return reshape(a, -1, order)  # which refuses
    return pg.ravel(a if order == "C" else a.T)


def _at_least(padded: Function) -> Function:
    def function(*arrays: ArrayLike) -> Any:
        results = tuple(x.reshape(padded(x.shape)) for x in as_tensors(arrays))
        return results[0] if len(results) == 1 else results

    return function


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*[1] * (2 - len(shape)), *shape)


atleast_1d = implements(np.atleast_1d)(_at_least(lambda shape: shape or (1,)))
atleast_2d = implements(np.atleast_2d)(_at_least(_as_matrix))
atleast_3d = implements(np.atleast_3d)(
    _at_least(lambda shape: shape if len(shape) > 2 else (*_as_matrix(shape), 1))
)


@implements(np.rollaxis)
def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis = normalize_axis(axis, a.ndim, "rollaxis")
    start = start if start == a.ndim else normalize_axis(start, a.ndim, "rollaxis")
    return pg.moveaxis(a, axis, start - (axis < start))


@implements(np.rot90)
def rot90(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    first, second = normalize_axes(axes, m.ndim, "rot90")
    flipped = pg.flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return pg.swapaxes(flipped, first, second) if k % 2 else flipped


# Joining


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0, dtype: DTypeLike = None) -> Tensor:
    return pg.asarray(pg.concat(arrays, axis), dtype)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, dtype: DTypeLike = None) -> Tensor:
    return pg.asarray(pg.stack(arrays, axis), dtype)


@implements(np.vstack)
def vstack(arrays: Sequence[Any], dtype: DTypeLike = None) -> Tensor:
    return concatenate([atleast_2d(x) for x in arrays], 0, dtype)


@implements(np.hstack)
def hstack(arrays: Sequence[Any], dtype: DTypeLike = None) -> Tensor:
    parts = [atleast_1d(x) for x in arrays]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype)


@implements(np.dstack)
def dstack(arrays: Sequence[Any]) -> Tensor:
    return concatenate([atleast_3d(x) for x in arrays], 2)


@implements(np.column_stack)
def column_stack(arrays: Sequence[Any]) -> Tensor:
    return concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in as_tensors(arrays)], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    return pg.concat([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Tensor:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else np.ndim(item)

    def join(item: Any) -> Tensor:
        if not isinstance(item, list):
            return array(item, ndmin=ndim)
        if len(set(map(depth, item))) > 1:
            raise ValueError("block: the lists are not nested to one depth")
        return pg.concat(list(map(join, item)), -depth(item))

    ndim = max(depth(arrays), rank(arrays))
    return join(arrays)


# Splitting and picking


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    """`x` indexed by `key` on one axis."""
    return x[(*[slice(None)] * normalize_axis(axis, x.ndim, "axis"), key)]


implements(np.vsplit)(lambda ary, sections: pg.split(ary, sections, 0))
implements(np.hsplit)(lambda ary, sections: pg.split(ary, sections, min(ary.ndim - 1, 1)))
implements(np.dsplit)(lambda ary, sections: pg.split(ary, sections, 2))


@implements(np.compress)
def compress(condition: Any, a: ArrayLike, axis: int | None = None) -> Tensor:
    return pg.take(a, np.flatnonzero(condition), axis=axis)


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Tensor:
    x = as_tensor(arr)
    key = obj.numpy() if isinstance(obj, Tensor) else obj
    return pg.take(x, np.delete(np.arange(size(x, axis)), key), axis=axis)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Tensor, window_shape: Any, axis: Any = None) -> Tensor:
    sizes, ndim = as_ints(window_shape), x.ndim
    axes = range(ndim) if axis is None else as_ints(axis)
    if len(sizes) != len(axes):
        raise ValueError(f"sliding_window_view: a window of {sizes} for {len(axes)} axes")
    for size, index in zip(sizes, axes, strict=True):
        x = x.unfold(normalize_axis(index, ndim, "sliding_window_view"), size, 1)
    return x


def _rows_of(m: Tensor) -> Tensor:
    return pg.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


implements(np.diag)(lambda v, k=0: pg.diagonal(v, k) if v.ndim == 2 else pg.diag(v, k))
implements(np.diagflat)(lambda v, k=0: pg.diag(v.flatten(), k))
implements(np.tril)(lambda m, k=0: pg.tril(_rows_of(m), k=k))
implements(np.triu)(lambda m, k=0: pg.triu(_rows_of(m), k=k))
