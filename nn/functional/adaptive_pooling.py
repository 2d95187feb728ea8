"""Pooling to a given output size, in bins of nearly equal length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad._sizes import divides, is_free
from plugrad.nn.functional.arguments import (
    Ints,
    beside,
    floating,
    narrowed,
    per_axis,
    require_spatial,
    widened,
)
from plugrad.nn.functional.pooling import Pooled, window_maxima

Sizes: TypeAlias = int | Sequence[int | None]
"""An output size. None keeps an axis as it is."""
Ratios: TypeAlias = float | Sequence[float]


def _output_sizes(caller: str, x: Tensor, rank: int, output_size: Sizes) -> dict[int, int]:
    """The size that each spatial axis is to have."""
    require_spatial(caller, x, rank)
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        pairs = zip(output_size, x.shape[-rank:], strict=True)
        output_size = [length if size is None else size for size, length in pairs]
    if 0 in x.shape[-rank:]:
        raise ValueError(f"{caller}: shape {x.shape} has nothing to pool")
    return dict(enumerate(per_axis(output_size, rank, "output_size", 0), x.ndim - rank))  # type: ignore[arg-type]


def _bins(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's indices, with the last repeated to fill its row, and which are not repeats."""
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    indices = starts + np.arange((stops - starts).max())
    return np.minimum(indices, stops - 1), indices < stops


def _free_bins(x: Tensor, length: int, count: int) -> tuple[Any, Any]:
    """The same as tensors beside `x`, in rows that are long enough for any `length`."""
    edges = pg.arange(count + 1, device=x.device)[:, None] * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    indices = starts + pg.arange(length // count + 2, device=x.device)
    return pg.minimum(indices, stops - 1), indices < stops


def average_bins(x: Tensor, axis: int, count: int) -> Tensor:
    """Shrink or stretch one axis to `count` elements, each the mean of those that it covers."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if count == 0:
        return pg.take(x, np.zeros(0, int), axis=axis)
    if divides(count, length):
        return pg.mean(x.reshape((*before, count, length // count, *after)), axis=axis + 1)
    indices, inside = _free_bins(x, length, count) if is_free(length) else _bins(length, count)
    inside = inside.reshape((*inside.shape, *[1] * len(after)))
    totals = pg.sum(pg.where(inside, pg.take(x, indices, axis=axis), 0), axis=axis + 1)
    return totals / pg.asarray(inside.sum(axis=1), x.dtype, device=x.device)


def _adaptive_avg_pool(x: Tensor, rank: int, output_size: Sizes) -> Tensor:
    sizes = _output_sizes(f"adaptive_avg_pool{rank}d", x, rank, output_size)
    if set(sizes.values()) == {1}:
        return pg.mean(x, axis=tuple(sizes), keepdims=True)
    result = widened(x)
    for axis, count in sizes.items():
        result = average_bins(result, axis, count)
    return narrowed(result, x)


def _side_by_side(size: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    return {"size": size, "stride": size, "dilation": (1,) * len(size)}


def _adaptive_max_pool(x: Tensor, rank: int, output_size: Sizes, return_indices: bool) -> Pooled:
    """Lay the bins side by side, so that ordinary pooling can take over."""
    sizes = _output_sizes(f"adaptive_max_pool{rank}d", x, rank, output_size)
    if 0 in sizes.values():
        nothing = _adaptive_avg_pool(x, rank, output_size)
        return (nothing, nothing.astype(pg.int64)) if return_indices else nothing
    bins = {axis - x.ndim: _bins(x.shape[axis], count)[0] for axis, count in sizes.items()}

    def arrange(planes: Tensor, fill: float) -> Tensor:
        for axis, indices in bins.items():
            if planes.shape[axis] % len(indices):
                planes = pg.take(planes, indices.ravel(), axis=axis)
        return planes

    size = tuple(indices.shape[1] for indices in bins.values())
    return window_maxima(x, arrange, _side_by_side(size), return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average (N, C, L) down to a given size."""
    return _adaptive_avg_pool(floating(input), 1, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average (N, C, H, W) down to a given size."""
    return _adaptive_avg_pool(floating(input), 2, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average (N, C, D, H, W) down to a given size."""
    return _adaptive_avg_pool(floating(input), 3, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Pooled:
    """Max-pool (N, C, L) down to a given size."""
    return _adaptive_max_pool(floating(input), 1, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Pooled:
    """Max-pool (N, C, H, W) down to a given size."""
    return _adaptive_max_pool(floating(input), 2, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Pooled:
    """Max-pool (N, C, D, H, W) down to a given size."""
    return _adaptive_max_pool(floating(input), 3, output_size, return_indices)


def _random_windows(draw: Tensor, room: int, count: int, extent: int) -> Tensor:
    """The indices of `count` windows in a row, which start from 0 to `room` at jittered steps."""
    step, order = room / max(count - 1, 1), pg.arange(count, device=draw.device)
    starts = pg.trunc((order + draw) * step) - pg.trunc(draw * step)
    starts = pg.where(order == count - 1, room, starts.astype(pg.int64))
    return (starts[..., None] + pg.arange(extent, device=draw.device)).flatten(-2)


def _fractional_max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    output_size: Ints | None,
    ratio: Ratios | None,
    return_indices: bool,
    samples: Tensor | None,
) -> Pooled:
    caller = f"fractional_max_pool{rank}d"
    require_spatial(caller, x, rank)
    leading, space = x.shape[:-rank], x.shape[-rank:]
    size = per_axis(kernel_size, rank, "kernel_size")
    if output_size is None:
        if ratio is None:
            raise ValueError(f"{caller}: give output_size or output_ratio")
        output_size = (np.array(space) * np.asarray(ratio)).astype(int).tolist()
    counts = per_axis(output_size, rank, "output_size")
    if any(count + extent - 1 > n for count, extent, n in zip(counts, size, space, strict=True)):
        raise ValueError(f"{caller}: {counts} windows of size {size} do not fit in {space}")
    shape = (*leading, *[1] * (rank - 1), rank)
    if samples is None:
        samples = pg.random.uniform(size=shape, dtype=pg.float32, device=x.device)
    else:
        samples = beside(samples, x)[: math.prod(leading[:-1])].detach()
    draws = widened(samples).reshape(shape)
    draws = pg.flip(draws, -1) if rank == 2 else draws  # PyTorch lists the width first, in 2-d only

    def arrange(planes: Tensor, fill: float) -> Tensor:
        planes = pg.broadcast_to(planes, x.shape)
        for axis, count, extent in zip(range(-rank, 0), counts, size, strict=True):
            indices = _random_windows(draws[..., axis, None], space[axis] - extent, count, extent)
            planes = pg.take_along_axis(planes, pg.moveaxis(indices, -1, axis), axis=axis)
        return planes

    return window_maxima(x, arrange, _side_by_side(size), return_indices)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Pooled:
    """Max-pool (N, C, H, W) in windows at randomly uneven steps (Graham, 2014)."""
    options = (kernel_size, output_size, output_ratio, return_indices, _random_samples)
    return _fractional_max_pool(2, floating(input), *options)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Pooled:
    """Max-pool (N, C, D, H, W) in windows at randomly uneven steps (Graham, 2014)."""
    options = (kernel_size, output_size, output_ratio, return_indices, _random_samples)
    return _fractional_max_pool(3, floating(input), *options)
