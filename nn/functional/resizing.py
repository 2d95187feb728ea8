"""Padding and interpolation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor, extend
from plugrad._sizes import as_size, divides, example_of, is_free
from plugrad.nn.functional.adaptive_pooling import average_bins
from plugrad.nn.functional.arguments import (
    Ints,
    beside,
    floating,
    narrowed,
    per_axis,
    require_choice,
    widened,
)

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_BLENDING_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MAX_PHASES = 8
_upsample = extend.get_op("upsample")


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad by (before, after) the last axis, then the one before it, and so on. Negatives crop."""
    require_choice("mode", mode, _PAD_MODES)
    x = beside(input, None)
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad: {tuple(pad)} is not a pair for each of up to {x.ndim} axes")
    if value and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no value")
    pairs = [
        (as_size(before), as_size(after)) for before, after in zip(pad[::2], pad[1::2], strict=True)
    ]
    widths = [*[(0, 0)] * (x.ndim - len(pairs)), *reversed(pairs)]
    if any(n + sum(pair) < 0 for n, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(f"pad: {tuple(pad)} crops more than there is of shape {x.shape}")
    margins = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode == "circular":  # it wraps what is left, where the others extend the whole
        x, widths = _cropped(x, widths), margins
    return _cropped(pg.pad(x, margins, _PAD_MODES[mode], constant_values=value or 0), widths)


def _cropped(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    if all(width >= 0 for pair in widths for width in pair):
        return x
    pairs = zip(widths, x.shape, strict=True)
    return x[tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in pairs)].clone()


def cubic_lobes(distance: Any, a: float = -0.75) -> tuple[Any, Any]:
    """The kernel of Keys (1981): its formula for a distance up to 1, and from there up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return near, a * (((distance - 5) * distance + 8) * distance - 4)


def _kernel(distance: np.ndarray, cubic: bool, a: float = -0.75) -> np.ndarray:
    if cubic:
        return np.select([distance <= 1, distance < 2], cubic_lobes(distance, a))
    return np.maximum(1 - distance, 0)


def _nearest(x: Tensor, axis: int, count: int, step: float, exact: bool) -> Tensor:
    # PyTorch rounds in float32, which decides the samples that fall on a boundary.
    if is_free(count) or is_free(x.shape[axis]):
        places = pg.arange(count, dtype=pg.float32, device=x.device) + 0.5 * exact
        scaled = places * pg.asarray(step, pg.float32, device=x.device)
        return pg.take(x, scaled.astype(pg.int64).clip(0, x.shape[axis] - 1), axis=axis)
    centers = np.arange(count, dtype=np.float32) + np.float32(0.5 * exact)
    sources = (centers * np.float32(step)).astype(np.int64)
    return pg.take(x, np.minimum(sources, x.shape[axis] - 1), axis=axis)


def _taps(
    length: int, count: int, step: float, cubic: bool, corners: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each new element, the old ones that it blends, and their weights."""
    centers = (
        np.linspace(0, length - 1, count) if corners else (np.arange(count) + 0.5) * step - 0.5
    )
    taps = np.floor(centers).astype(np.int64)[:, None] + ([-1, 0, 1, 2] if cubic else [0, 1])
    return taps, _kernel(np.abs(taps - centers[:, None]), cubic)


def _smoothing_taps(
    length: int, count: int, step: float, cubic: bool, corners: bool
) -> tuple[np.ndarray, np.ndarray]:
    if corners:
        step = (length - 1) / (count - 1) if count > 1 else 0
    centers, width = (np.arange(count)[:, None] + 0.5) * step - 0.5, max(step, 1)
    reach = math.ceil(width * (2 if cubic else 1))
    taps = np.floor(centers).astype(np.int64) + np.arange(1 - reach, reach + 1)
    weights = _kernel(np.abs(taps - centers) / width, cubic, -0.5) * ((taps >= 0) & (taps < length))
    return taps, weights / weights.sum(axis=1, keepdims=True)


def _blend(x: Tensor, axis: int, taps: np.ndarray, weights: np.ndarray) -> Tensor:
    period, rest = divmod(len(taps), max(1, x.shape[axis]))
    if 1 < period <= _MAX_PHASES and not rest and x.size:
        is_alike = np.allclose(weights[period:], weights[:-period], rtol=0, atol=1e-12)
        if is_alike and (taps[period:] == taps[:-period] + 1).all():
            return _by_phases(x, axis, taps[:period], weights[:period])
    return _weighted(x, axis, taps, weights)


def _by_phases(x: Tensor, axis: int, taps: np.ndarray, weights: np.ndarray) -> Tensor:
    terms = map(zip, taps.tolist(), weights.tolist())
    return _upsample(x, axis=axis, phases=tuple(map(tuple, terms)))


def _weighted(x: Tensor, axis: int, taps: Any, weights: Any) -> Tensor:
    weights = weights.reshape((*taps.shape, *[1] * (x.ndim - axis - 1)))
    samples = pg.take(x, taps.clip(0, x.shape[axis] - 1), axis=axis)
    return pg.sum(samples * pg.asarray(weights, x.dtype, device=x.device), axis=axis + 1)


def _blend_at_any_size(
    x: Tensor, axis: int, count: int, step: float, cubic: bool, corners: bool
) -> Tensor:
    """`_blend` of `_taps`, where a length is free, so that the graph works the taps out."""
    length = x.shape[axis]
    period = count // length if divides(length, count) else 0
    if not (corners or is_free(period)) and 1 < period <= _MAX_PHASES and step == 1 / period:
        return _by_phases(x, axis, *_taps(1, period, step, cubic, corners))
    places = pg.arange(count, dtype=extend.widest_float(x.device), device=x.device)[:, None]
    centers = (
        places * ((length - 1) / max(count - 1, 1)) if corners else (places + 0.5) * step - 0.5
    )
    taps = centers.floor() + pg.arange(-cubic, 2 + cubic, device=x.device)
    distance = abs(taps - centers)
    weights = pg.where(distance <= 1, *cubic_lobes(distance)) if cubic else 1 - distance
    return _weighted(x, axis, taps.astype(pg.int64), weights)


def _scaled(length: int, factor: float) -> int:
    """Halves and quarters multiply exactly, so with them a free length stays free."""
    is_exact = is_free(length) and (4 * factor) % 1 == 0
    return length * int(4 * factor) // 4 if is_exact else math.floor(length * factor)


def _targets(
    space: tuple[int, ...], size: Ints | None, scale_factor: float | Sequence[float] | None
) -> list[tuple[int, float | None]]:
    """For each axis, its new length and the factor that was asked for, if any."""
    if size is not None and scale_factor is None:
        return [(count, None) for count in per_axis(size, len(space), "size")]
    if size is not None or scale_factor is None:
        raise ValueError("interpolate: give either size or scale_factor")
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(space)
    counts = [_scaled(n, factor) for n, factor in zip(space, factors, strict=False)]
    if len(factors) != len(space) or any(count < 1 for count in counts):
        raise ValueError(f"interpolate: cannot scale a size of {space} by {scale_factor}")
    return list(zip(counts, factors, strict=True))


def _ignores_factor(mode: str, antialias: bool, length: int, count: int, counts: list[int]) -> bool:
    """Whether PyTorch's CPU kernel goes by the lengths, for a factor that rounds to 1 or 2."""
    if mode == "nearest":  # only its kernel for small images does
        return len(counts) == 2 and count in (length, 2 * length) and sum(counts) <= 128
    return mode in _BLENDING_RANKS and (antialias or mode != "bicubic") and count == length


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample the spatial axes of (N, C, ...) to `size`, or by `scale_factor`.

    Args:
        mode: "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" or "bicubic".
        align_corners: Whether the centres of the corner samples line up, not their outer edges.
        recompute_scale_factor: Whether to sample by the ratio of the rounded sizes.
        antialias: Whether to widen the filter when shrinking, as Pillow does.
    """
    require_choice("mode", mode, ("nearest", "nearest-exact", "area", *_BLENDING_RANKS))
    x = beside(input, None)
    if x.ndim < 3 or _BLENDING_RANKS.get(mode, x.ndim - 2) != x.ndim - 2:
        rank = _BLENDING_RANKS.get(mode, "some")
        raise ValueError(f"interpolate: {mode!r} needs N, C and {rank} more axes, not {x.shape}")
    if align_corners is not None and mode not in _BLENDING_RANKS:
        raise ValueError(f"interpolate: align_corners has no meaning for mode {mode!r}")
    if antialias and mode not in _BLENDING_RANKS:
        raise ValueError(f"interpolate: antialias has no meaning for mode {mode!r}")
    like = x if mode.startswith("nearest") else floating(x)
    x = x if mode.startswith("nearest") else widened(like)
    targets = list(enumerate(_targets(x.shape[2:], size, scale_factor), 2))
    counts = [count for _, (count, _) in targets]
    # The last axis is the slowest to resample, so it goes while the array is smallest.
    for axis, (count, factor) in targets[
        :: -1 if example_of(targets[0][1][0] - x.shape[2]) > 0 else 1
    ]:
        length = x.shape[axis]
        may_round = factor is not None and 1 < factor < 2.5 and 0 < factor % 1 < 0.5
        if may_round and _ignores_factor(mode, antialias, length, count, counts):
            factor = None
        step = length / count if factor is None or recompute_scale_factor else 1 / factor
        if mode == "area":
            x = average_bins(x, axis, count)
        elif (
            mode in _BLENDING_RANKS and not antialias and (is_free(count) or is_free(x.shape[axis]))
        ):
            x = _blend_at_any_size(x, axis, count, step, mode == "bicubic", bool(align_corners))
        elif mode in _BLENDING_RANKS:
            geometry = (x.shape[axis], count, step, mode == "bicubic", bool(align_corners))
            x = _blend(x, axis, *(_smoothing_taps if antialias else _taps)(*geometry))
        else:
            x = _nearest(x, axis, count, step, mode == "nearest-exact")
    return narrowed(x, like)
