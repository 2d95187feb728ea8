"""NumPy's reductions that ignore NaN. A NaN's gradient is zero."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import AxisLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.elementwise import inexact
from plugrad.interop.functions import Function, implements
from plugrad.interop.statistics import mean
from plugrad.ops.checks import raise_if


def _filled(a: Tensor, value: float) -> Tensor:
    return pg.where(pg.isnan(a), value, a) if a._spec.inexact else a


def _skipping(reduce: Function, identity: int) -> Function:
    def function(
        a: Tensor, axis: AxisLike = None, dtype: DTypeLike = None, keepdims: bool = False
    ) -> Any:
        return reduce(_filled(a, identity), axis, dtype, keepdims=keepdims)

    return function


implements(np.nansum)(_skipping(pg.sum, 0))
implements(np.nanprod)(_skipping(pg.prod, 1))
implements(np.nancumsum)(lambda a, axis=None, dtype=None: pg.cumsum(_filled(a, 0), axis, dtype))
implements(np.nancumprod)(lambda a, axis=None, dtype=None: pg.cumprod(_filled(a, 1), axis, dtype))


def _extreme(reduce: Function, worst: float) -> Function:
    def function(a: Tensor, axis: AxisLike = None, keepdims: bool = False) -> Any:
        result = reduce(_filled(a, worst), axis, keepdims=keepdims)
        is_empty = pg.all(pg.isnan(a), axis, keepdims=keepdims)
        return pg.where(is_empty, math.nan, result) if a._spec.inexact else result

    return function


def _position(find: Function, worst: float) -> Function:
    def function(a: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
        raise_if(pg.all(pg.isnan(a), axis), ValueError, f"nan{find.__name__}: a slice is all NaN")
        return find(_filled(a, worst), axis, keepdims=keepdims)

    return function


implements(np.nanmax)(_extreme(pg.max, -math.inf))
implements(np.nanmin)(_extreme(pg.min, math.inf))
implements(np.nanargmax)(_position(pg.argmax, -math.inf))
implements(np.nanargmin)(_position(pg.argmin, math.inf))


@implements(np.nanmean)
def nanmean(a: Tensor, axis: Any = None, dtype: DTypeLike = None, keepdims: bool = False) -> Any:
    return mean(a, axis, dtype, keepdims, where=~pg.isnan(a))


@implements(np.nanvar)
def nanvar(
    a: Tensor,
    axis: AxisLike = None,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Tensor:
    a = inexact(pg.asarray(a, dtype))
    wide, known = pg.asarray(a, dtypes.accumulator_of(a.dtype)), ~pg.isnan(a)
    deviation = pg.where(known, wide - nanmean(wide, axis, keepdims=True), 0)
    squares = pg.sum(pg.real(deviation * pg.conj(deviation)), axis, keepdims=keepdims)
    freedom = pg.sum(known, axis, squares.dtype, keepdims=keepdims) - (ddof or correction)
    return pg.where(freedom > 0, squares / freedom, math.nan).astype(dtypes.real_of(a.dtype))


@implements(np.nanstd)
def nanstd(
    a: Tensor,
    axis: AxisLike = None,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Tensor:
    variance = nanvar(a, axis, dtype, ddof, keepdims, correction)
    return pg.where(variance == 0, 0, pg.sqrt(variance))  # the gradient at the kink is 0
