"""NumPy's reductions, sorting and statistics."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.autocast import without_autocast
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import ArrayLike, AxisLike, as_tensor, normalize_axes
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.elementwise import inexact
from plugrad.interop.functions import Function, forward, implements
from plugrad.interop.shapes import atleast_2d, size

forward("argmax argmin count_nonzero cumprod cumsum cumulative_prod cumulative_sum searchsorted")


def _masked(a: ArrayLike, where: Any, identity: Any) -> Tensor:
    return as_tensor(a) if where is True else pg.where(where, a, identity)


def _total(reduce: Function, combine: Function, identity: bool) -> Function:
    def function(
        a: ArrayLike,
        axis: AxisLike = None,
        dtype: DTypeLike = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        result = reduce(_masked(a, where, identity), axis=axis, dtype=dtype, keepdims=keepdims)
        return result if initial is None else combine(result, initial).astype(result.dtype)

    return function


def _extreme(reduce: Function) -> Function:
    def function(
        a: ArrayLike,
        axis: AxisLike = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = as_tensor(a)
        axes = normalize_axes(axis, a.ndim, "reduce")  # to `pg.max`, a tensor is not an axis
        if initial is not None:
            initial = pg.asarray(initial, a.dtype, device=a.device)
            widths = [(0, int(index in axes)) for index in range(a.ndim)]
            a = pg.pad(_masked(a, where, initial), widths, constant_values=initial)
        elif where is not True:
            raise ValueError("a maximum or minimum with `where` needs `initial` too")
        return reduce(a, axis=axes, keepdims=keepdims)

    return function


def _truth(reduce: Function, identity: bool) -> Function:
    return lambda a, axis=None, keepdims=False, where=True: reduce(
        _masked(a, where, identity), axis=axis, keepdims=keepdims
    )


sum = implements(np.sum)(_total(pg.sum, pg.add, False))
prod = implements(np.prod)(_total(pg.prod, pg.multiply, True))
max = implements(np.max, np.amax)(_extreme(pg.max))
min = implements(np.min, np.amin)(_extreme(pg.min))
all = implements(np.all)(_truth(pg.all, True))
any = implements(np.any)(_truth(pg.any, False))


@implements(np.ptp)
def ptp(a: Tensor, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    return max(a, axis, keepdims) - min(a, axis, keepdims)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    where: Any = True,
) -> Tensor:
    if where is True:
        return pg.mean(a, axis, dtype, keepdims=keepdims)
    count = pg.sum(pg.broadcast_to(where, as_tensor(a).shape), axis, keepdims=keepdims)
    return pg.divide(sum(a, axis, dtype, keepdims, where=where), count)


def _spread(measure: Function) -> Function:
    def function(
        a: Tensor,
        axis: AxisLike = None,
        dtype: DTypeLike = None,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
    ) -> Any:
        return measure(
            pg.asarray(a, dtype), axis=axis, correction=ddof or correction, keepdims=keepdims
        )

    return function


implements(np.var)(_spread(pg.var))
implements(np.std)(_spread(pg.std))


@implements(np.average)
def average(
    a: ArrayLike, axis: AxisLike = None, weights: ArrayLike | None = None, keepdims: bool = False
) -> Tensor:
    a = as_tensor(a)
    if weights is None:
        return pg.mean(a, axis, keepdims=keepdims)
    weights, axes = as_tensor(weights), normalize_axes(axis, a.ndim, "average")
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[index] for index in axes):
            raise ValueError(
                f"average: weights of shape {weights.shape} do not fit axis {axis} of {a.shape}"
            )
        padded = weights.reshape((*weights.shape, *[1] * (a.ndim - len(axes))))
        weights = pg.moveaxis(padded, range(len(axes)), axes)
    return pg.sum(a * weights, axes, keepdims=keepdims) / pg.sum(weights, axes, keepdims=keepdims)


@implements(np.cov)
@without_autocast
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
) -> Tensor:
    blocks = [inexact(x) for x in (m, y) if x is not None]
    rows = pg.concat([atleast_2d(x if rowvar else x.T) for x in blocks])
    centred = rows - pg.mean(rows, 1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return pg.squeeze(centred @ centred.T.conj() / freedom)


@implements(np.corrcoef)
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True) -> Tensor:
    covariance = atleast_2d(cov(x, y, rowvar))
    deviation = pg.sqrt(pg.diagonal(covariance).real)
    return pg.squeeze(covariance / deviation[:, None] / deviation)


# Sorting. Ours is always stable, and a sorted array is partitioned about every position.


@implements(np.sort)
def sort(a: Tensor, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Tensor:
    return pg.sort(a.flatten()) if axis is None else pg.sort(a, axis=axis)


@implements(np.argsort)
def argsort(a: Tensor, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Tensor:
    return pg.argsort(a.flatten()) if axis is None else pg.argsort(a, axis=axis)


implements(np.partition)(lambda a, kth, axis=-1: sort(a, axis))
implements(np.argpartition)(lambda a, kth, axis=-1: argsort(a, axis))


@implements(np.median)
def median(a: Tensor, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    axes, count = normalize_axes(axis, a.ndim, "median"), size(a, axis)
    rows = pg.moveaxis(inexact(a), axes, range(len(axes)))
    ordered = pg.sort(rows.reshape((count, *rows.shape[len(axes) :])), axis=0)
    middle = pg.mean(ordered[(count - 1) // 2 : count // 2 + 1], 0)
    result = pg.where(pg.any(pg.isnan(ordered), 0), math.nan, middle)
    return pg.expand_dims(result, axes) if keepdims else result
