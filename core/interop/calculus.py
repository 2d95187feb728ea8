"""NumPy's differences, integrals, interpolation and convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.autocast import without_autocast
from plugrad.functions.arguments import ArrayLike, AxisLike, as_tensor, normalize_axes
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.elementwise import inexact
from plugrad.interop.functions import implements
from plugrad.interop.shapes import along, atleast_1d

_FEW = 32


@implements(np.diff)
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    x = as_tensor(a)
    shape = list(x.shape)
    shape[axis] = 1
    before, after = (
        end if end is None or np.ndim(end) else pg.full(shape, end, pg.result_type(x, end))
        for end in (prepend, append)
    )
    return pg.diff(x, axis=axis, n=n, prepend=before, append=after)


@implements(np.gradient)
def gradient(f: ArrayLike, *spacings: Any, axis: AxisLike = None, edge_order: int = 1) -> Any:
    f = inexact(f)
    axes = normalize_axes(axis, f.ndim, "gradient")
    if len(spacings) <= 1 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    slopes = tuple(
        pg.moveaxis(_slope(pg.moveaxis(f, index, -1), spacing, edge_order), -1, index).contiguous()
        for index, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis: the slope of the parabola through each three neighbours."""
    count = f.shape[-1]
    if count <= edge_order:
        raise ValueError(f"gradient: needs at least {edge_order + 1} points, got {count}")
    if np.shape(spacing) not in ((), (count,)):
        raise ValueError(f"gradient: coordinates of shape {np.shape(spacing)} for {count} points")
    steps = diff(spacing) if np.ndim(spacing) else pg.broadcast_to(spacing, count - 1)
    steps = steps.astype(f.real.dtype)
    chords = diff(f) / steps
    bends = diff(chords) / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return pg.concat([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@implements(np.trapezoid)
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Tensor:
    y = as_tensor(y)
    if x is not None and as_tensor(x).ndim == 1:
        y, axis = pg.moveaxis(y, axis, -1), -1
    widths = dx if x is None else diff(x, axis=axis)
    heights = along(y, axis, slice(1, None)) + along(y, axis, slice(None, -1))
    return pg.sum(heights * widths / 2, axis)


@implements(np.interp)
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None
) -> Tensor:
    x, xp, fp = map(inexact, (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp: needs two vectors of one length, got {xp.shape} and {fp.shape}")
    lower = pg.clip(pg.searchsorted(xp, x, side="right") - 1, 0, max(xp.size - 2, 0))
    upper = pg.minimum(lower + 1, xp.size - 1)
    width = xp[upper] - xp[lower]
    between = fp[lower] + (fp[upper] - fp[lower]) * (
        (x - xp[lower]) / pg.where(width == 0, 1, width)
    )
    result = pg.where(width == 0, fp[upper], between)
    result = pg.where(x < xp[0], fp[0] if left is None else left, result)
    return pg.where(x > xp[-1], fp[-1] if right is None else right, result)


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    short, long = sorted(map(atleast_1d, (a, v)), key=len)
    if short.ndim != 1 or long.ndim != 1 or not short.size:
        raise ValueError(f"convolve: needs two non-empty vectors, got {short.shape}, {long.shape}")
    taps = short.size
    paddings = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}
    if mode not in paddings:
        raise ValueError(f"convolve: mode must be full, same or valid, not {mode!r}")
    return _slide(pg.pad(long, paddings[mode]), short[::-1])


@without_autocast
def _slide(x: Tensor, taps: Tensor) -> Tensor:
    """The dot product of `taps` with each window of `x`.

    Many taps are taken in about √taps blocks, so that the windows need not all be in memory.
    """
    count, width = x.size - taps.size + 1, math.isqrt(taps.size)
    blocks, rest = divmod(taps.size, width)
    if min(count, taps.size) <= _FEW:
        return x.unfold(0, taps.size, 1) @ taps
    partial = taps[: blocks * width].reshape(blocks, width) @ x.unfold(0, width, 1).T
    rows = pg.arange(blocks)[:, None]
    total = partial[rows, rows * width + pg.arange(count)].sum(0, partial.dtype)
    return total + _slide(x[blocks * width :], taps[-rest:]) if rest else total


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    a, v = (pg.asarray(atleast_1d(x)) for x in (a, v))
    if mode == "same" and a.shape[0] < v.shape[0]:  # NumPy swaps them, which moves an even centre
        return pg.conj(correlate(v, a, mode))[::-1]
    return convolve(a, pg.conj(v)[::-1], mode)
