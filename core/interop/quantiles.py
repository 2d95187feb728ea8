"""NumPy's quantiles, by the definitions of Hyndman and Fan (1996)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.functions.arguments import ArrayLike, AxisLike, as_tensor, normalize_axes
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.elementwise import inexact
from plugrad.interop.functions import Function, implements
from plugrad.ops.checks import raise_if
from plugrad.ops.indexing import pick_along_axis

# Each gives places among `n` sorted values, counted from 0.
Rule = Callable[[Tensor, Tensor], Any]


def _plotting_position(alpha: float) -> Rule:
    return lambda n, q: n * q + (alpha + q * (1 - 2 * alpha)) - 1


_INTERPOLATED: dict[str, Rule] = {
    "linear": lambda n, q: (n - 1) * q,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": _plotting_position(1 / 2),
    "weibull": _plotting_position(0),
    "median_unbiased": _plotting_position(1 / 3),
    "normal_unbiased": _plotting_position(3 / 8),
}
_PICKED: dict[str, Rule] = {
    "lower": lambda n, q: pg.floor((n - 1) * q),
    "higher": lambda n, q: pg.ceil((n - 1) * q),
    "nearest": lambda n, q: pg.round((n - 1) * q),
    "inverted_cdf": lambda n, q: pg.ceil(n * q - 1),
    "closest_observation": lambda n, q: pg.round(n * q) - 1,
}
_AVERAGED: dict[str, Rule] = {
    "midpoint": lambda n, q: (pg.floor((n - 1) * q), pg.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: (pg.ceil(n * q - 1), pg.floor(n * q)),
}


def _among_sorted(ordered: Tensor, count: Tensor, q: Tensor, method: str) -> Tensor:
    """For each of the vector `q`, the quantile of the first `count` along the last axis."""

    def at(places: Tensor) -> Tensor:
        within = pg.maximum(pg.minimum(places, count - 1), 0)
        return pick_along_axis(ordered, within.astype(pg.int64), ordered.ndim - 1)

    if method in _PICKED:
        return at(_PICKED[method](count, q))
    if method in _AVERAGED:
        low, high = (inexact(at(places)) for places in _AVERAGED[method](count, q))
        return low / 2 + high / 2
    if method not in _INTERPOLATED:
        known = ", ".join([*_INTERPOLATED, *_PICKED, *_AVERAGED])
        raise ValueError(f"quantile: method must be one of {known}, not {method!r}")
    places = _INTERPOLATED[method](count, q)
    below = pg.floor(places)
    low, high = inexact(at(below)), inexact(at(below + 1))
    share = (places - below).astype(low.dtype)
    return pg.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _quantile(
    a: ArrayLike, q: ArrayLike, axis: AxisLike, method: str, keepdims: bool, skips_nan: bool
) -> Tensor:
    a = as_tensor(a)
    if a._spec.kind == "c":
        raise TypeError("quantile: complex numbers have no order")
    levels = pg.asarray(q, widest_float(a.device))
    message = "a quantile must be between 0 and 1, and a percentile between 0 and 100"
    raise_if(~((levels >= 0) & (levels <= 1)), ValueError, message)

    axes = normalize_axes(axis, a.ndim, "quantile")
    rest = [size for index, size in enumerate(a.shape) if index not in axes]
    length = math.prod(a.shape[index] for index in axes)
    rows = pg.moveaxis(a, axes, range(-len(axes), 0)).reshape((*rest, length))
    if not length:
        rows = pg.full((*rest, 1), math.nan, inexact(a).dtype)
    count = pg.sum(~pg.isnan(rows), -1, levels.dtype, keepdims=True)  # NaN is sorted last
    found = _among_sorted(pg.sort(rows), count, levels.flatten(), method)
    if rows._spec.inexact:
        found = pg.where(count < (1 if skips_nan else rows.shape[-1]), math.nan, found)
    kept = [1 if index in axes else size for index, size in enumerate(a.shape)]
    found = pg.moveaxis(found, -1, 0).contiguous()
    return found.reshape((*levels.shape, *(kept if keepdims else rest)))


def _by_fraction(whole: int, skips_nan: bool) -> Function:
    def function(
        a: ArrayLike, q: Any, axis: AxisLike = None, method: str = "linear", keepdims: bool = False
    ) -> Tensor:
        fractions = q / whole if isinstance(q, Tensor) else np.divide(q, whole)
        return _quantile(a, fractions, axis, method, keepdims, skips_nan)

    return function


@implements(np.nanmedian)
def nanmedian(a: Tensor, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    return _quantile(a, 0.5, axis, "midpoint", keepdims, skips_nan=True)


implements(np.quantile)(_by_fraction(1, skips_nan=False))
implements(np.percentile)(_by_fraction(100, skips_nan=False))
implements(np.nanquantile)(_by_fraction(1, skips_nan=True))
implements(np.nanpercentile)(_by_fraction(100, skips_nan=True))
