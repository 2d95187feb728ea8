"""Pooling over the last one or two axes. The stride defaults to the kernel size."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import (
    Ints,
    floating,
    narrowed,
    per_axis,
    require_spatial,
    widened,
)

_max_pool = extend.get_op("max_pool")
_unfold = extend.get_op("unfold")

Sizes: TypeAlias = int | Sequence[int | None]
"""An output size. None keeps an axis as it is."""


class _Axis(NamedTuple):
    """How a window slides along one axis."""

    length: int
    size: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def positions(self) -> int:
        room = self.length + 2 * self.padding - self.span()
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.length + self.padding)  # none starts in padding

    def widths(self) -> tuple[int, int]:
        end = (self.positions() - 1) * self.stride + self.span()
        return self.padding, max(end - self.length - self.padding, 0)

    def counts(self, include_padding: bool) -> np.ndarray:
        """How many elements each window averages."""
        margin = self.padding if include_padding else 0
        starts = np.arange(self.positions()) * self.stride - self.padding
        return np.minimum(starts + self.size, self.length + margin) - np.maximum(starts, -margin)


def _axes(
    caller: str,
    x: Tensor,
    rank: int,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[_Axis]:
    require_spatial(caller, x, rank)
    size = per_axis(kernel_size, rank, "kernel_size")
    steps = size if stride is None else per_axis(stride, rank, "stride")
    widths, gaps = per_axis(padding, rank, "padding", 0), per_axis(dilation, rank, "dilation")
    axes = list(map(_Axis, x.shape[-rank:], size, steps, widths, gaps, [ceil_mode] * rank))
    if any(axis.padding > axis.size // 2 for axis in axes):
        raise ValueError(f"{caller}: padding {widths} is over half of the kernel size {size}")
    if any(axis.positions() < 1 for axis in axes):
        raise ValueError(f"{caller}: a kernel of size {size} does not fit in shape {x.shape}")
    return axes


def _slide(op: extend.Op, x: Tensor, axes: list[_Axis], fill: float) -> Tensor:
    widths = [axis.widths() for axis in axes]
    if any(map(any, widths)):
        x = pg.pad(x, [(0, 0)] * (x.ndim - len(axes)) + widths, constant_values=fill)
    _, size, stride, _, dilation, _ = zip(*axes, strict=True)
    return op(x, size=size, stride=stride, dilation=dilation)


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, C, L). The first of equal elements gets the gradient."""
    x = floating(input)
    axes = _axes("max_pool1d", x, 1, kernel_size, stride, padding, dilation, ceil_mode)
    return _slide(_max_pool, x, axes, -math.inf)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of (N, C, H, W). The first of equal elements gets the gradient."""
    x = floating(input)
    axes = _axes("max_pool2d", x, 2, kernel_size, stride, padding, dilation, ceil_mode)
    return _slide(_max_pool, x, axes, -math.inf)


def _average(x: Tensor, axes: list[_Axis], include_padding: bool, divisor: int | None) -> Tensor:
    rank = len(axes)
    totals = pg.sum(_slide(_unfold, widened(x), axes, 0), axis=tuple(range(-2 * rank, -rank)))
    if divisor is not None:
        return narrowed(totals / divisor, x)
    counts = functools.reduce(np.multiply.outer, [axis.counts(include_padding) for axis in axes])
    if counts.min() == counts.max():
        return narrowed(totals / int(counts.max()), x)
    return narrowed(totals / pg.asarray(counts, totals.dtype, device=x.device), x)


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (N, C, L)."""
    x = floating(input)
    axes = _axes("avg_pool1d", x, 1, kernel_size, stride, padding, 1, ceil_mode)
    return _average(x, axes, count_include_pad, None)


def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (N, C, H, W)."""
    if divisor_override == 0:
        raise ValueError("avg_pool2d: divisor_override must not be 0")
    x = floating(input)
    axes = _axes("avg_pool2d", x, 2, kernel_size, stride, padding, 1, ceil_mode)
    return _average(x, axes, count_include_pad, divisor_override)


# Adaptive pooling


def _output_sizes(caller: str, x: Tensor, rank: int, output_size: Sizes) -> dict[int, int]:
    """The size that each spatial axis is to have."""
    require_spatial(caller, x, rank)
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        pairs = zip(output_size, x.shape[-rank:], strict=True)
        output_size = [length if size is None else size for size, length in pairs]
    return dict(enumerate(per_axis(output_size, rank, "output_size"), x.ndim - rank))  # type: ignore[arg-type]


def _bins(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's indices, with the last repeated to fill its row, and which are not repeats."""
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    indices = starts + np.arange((stops - starts).max())
    return np.minimum(indices, stops - 1), indices < stops


def average_bins(x: Tensor, axis: int, count: int) -> Tensor:
    """Shrink or stretch one axis to `count` elements, each the mean of those that it covers."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length % count == 0:
        return pg.mean(x.reshape((*before, count, length // count, *after)), axis=axis + 1)
    indices, inside = _bins(length, count)
    inside = inside.reshape((*inside.shape, *[1] * len(after)))
    totals = pg.sum(pg.where(inside, pg.take(x, indices, axis=axis), 0), axis=axis + 1)
    return totals / pg.asarray(inside.sum(axis=1), x.dtype, device=x.device)


def _adaptive_avg_pool(x: Tensor, rank: int, output_size: Sizes) -> Tensor:
    sizes = _output_sizes(f"adaptive_avg_pool{rank}d", x, rank, output_size)
    if max(sizes.values()) == 1:
        return pg.mean(x, axis=tuple(sizes), keepdims=True)
    result = widened(x)
    for axis, count in sizes.items():
        result = average_bins(result, axis, count)
    return narrowed(result, x)


def _adaptive_max_pool(x: Tensor, rank: int, output_size: Sizes) -> Tensor:
    """Lay the bins side by side, so that ordinary pooling can take over."""
    size = []
    for axis, count in _output_sizes(f"adaptive_max_pool{rank}d", x, rank, output_size).items():
        indices, _ = _bins(x.shape[axis], count)
        size.append(indices.shape[1])
        if x.shape[axis] % count:
            x = pg.take(x, indices.ravel(), axis=axis)
    return _max_pool(x, size=tuple(size), stride=tuple(size), dilation=(1,) * rank)


def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average (N, C, L) down to a given length."""
    return _adaptive_avg_pool(floating(input), 1, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average (N, C, H, W) down to a given height and width."""
    return _adaptive_avg_pool(floating(input), 2, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """Max-pool (N, C, L) down to a given length."""
    return _adaptive_max_pool(floating(input), 1, output_size)


def adaptive_max_pool2d(input: Tensor, output_size: Sizes) -> Tensor:
    """Max-pool (N, C, H, W) down to a given height and width."""
    return _adaptive_max_pool(floating(input), 2, output_size)
