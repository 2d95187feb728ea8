"""Pooling over the last one, two or three axes. The stride defaults to the kernel size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import plugrad as pg
from plugrad import Tensor, extend
from plugrad._sizes import is_free
from plugrad.nn.functional.arguments import (
    Ints,
    floating,
    in_full_precision,
    narrowed,
    per_axis,
    require_spatial,
    widened,
)

_max_pool = extend.get_op("max_pool")
_unfold = extend.get_op("unfold")

Pooled: TypeAlias = "Tensor | Any"
"""The maxima; with `return_indices`, a pair of them and their flat positions in each plane."""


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
        if is_free(self.length) and not self.ceil_mode:  # some may go unused
            return self.padding, self.padding
        end = (self.positions() - 1) * self.stride + self.span()
        return self.padding, max(end - self.length - self.padding, 0)

    def counts(self, include_padding: bool, places: Any) -> Any:
        """How many elements the windows at these `places` average."""
        margin = self.padding if include_padding else 0
        starts, last = places * self.stride - self.padding, self.length + margin
        return (starts + self.size).clip(None, last) - starts.clip(-margin, None)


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
    steps = size if stride in (None, (), []) else per_axis(stride, rank, "stride")
    widths, gaps = per_axis(padding, rank, "padding", 0), per_axis(dilation, rank, "dilation")
    axes = list(map(_Axis, x.shape[-rank:], size, steps, widths, gaps, [ceil_mode] * rank))
    if any(axis.padding > axis.size // 2 for axis in axes):
        raise ValueError(f"{caller}: padding {widths} is over half of the kernel size {size}")
    if any(axis.length < 1 or axis.positions() < 1 for axis in axes):
        raise ValueError(f"{caller}: a kernel of size {size} does not fit in shape {x.shape}")
    return axes


def _padded(x: Tensor, axes: list[_Axis], fill: float) -> Tensor:
    widths = [axis.widths() for axis in axes]
    if not any(map(any, widths)):
        return x
    return pg.pad(x, [(0, 0)] * (x.ndim - len(axes)) + widths, constant_values=fill)


def _windows(axes: list[_Axis]) -> dict[str, tuple[int, ...]]:
    _, size, stride, _, dilation, _ = zip(*axes, strict=True)
    return {"size": size, "stride": stride, "dilation": dilation}


def window_maxima(
    x: Tensor,
    arrange: Callable[[Tensor, float], Tensor],
    windows: dict[str, tuple[int, ...]],
    return_indices: bool,
) -> Pooled:
    """Max-pool `arrange(x, fill)`, which pads or gathers the last axes."""
    arranged = arrange(x, -math.inf)
    maxima = _max_pool(arranged, **windows)
    if not return_indices:
        return maxima
    rank = len(windows["size"])
    count, within = math.prod(x.shape[-rank:]), tuple(range(-2 * rank, -rank))
    plane = pg.arange(count, device=x.device).reshape(x.shape[-rank:])
    values, places = (_unfold(t, **windows) for t in (arranged.detach(), arrange(plane, count)))
    wins = (values == pg.max(values, within, keepdims=True)) | pg.isnan(values)
    return maxima, pg.min(pg.where(wins, places, count), within)


def _max_pool_nd(rank: int, input: Tensor, return_indices: bool, *geometry: Any) -> Pooled:
    x = floating(input)
    axes = _axes(f"max_pool{rank}d", x, rank, *geometry)
    return window_maxima(x, lambda t, fill: _padded(t, axes, fill), _windows(axes), return_indices)


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The maximum of each window of (N, C, L). The first of equals gets the gradient."""
    return _max_pool_nd(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The maximum of each window of (N, C, H, W). The first of equals gets the gradient."""
    return _max_pool_nd(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The maximum of each window of (N, C, D, H, W). The first of equals gets the gradient."""
    return _max_pool_nd(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def _average(x: Tensor, axes: list[_Axis], include_padding: bool, divisor: int | None) -> Tensor:
    rank = len(axes)
    if divisor == 0:
        raise ValueError(f"avg_pool{rank}d: divisor_override must not be 0")
    windows = _unfold(_padded(widened(x), axes, 0), **_windows(axes))
    totals = pg.sum(windows, axis=tuple(range(-2 * rank, -rank)))
    if divisor is None and not any(
        a.ceil_mode or (a.padding and not include_padding) for a in axes
    ):
        divisor = math.prod(axis.size for axis in axes)
    if divisor is not None:
        return narrowed(totals / divisor, x)
    is_fixed = not any(is_free(axis.length) for axis in axes)
    arange: Any = np.arange if is_fixed else functools.partial(pg.arange, device=x.device)
    sides = [axis.counts(include_padding, arange(axis.positions())) for axis in axes]
    counts = functools.reduce(lambda outer, inner: outer[..., None] * inner, sides)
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
    x = floating(input)
    axes = _axes("avg_pool2d", x, 2, kernel_size, stride, padding, 1, ceil_mode)
    return _average(x, axes, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (N, C, D, H, W)."""
    x = floating(input)
    axes = _axes("avg_pool3d", x, 3, kernel_size, stride, padding, 1, ceil_mode)
    return _average(x, axes, count_include_pad, divisor_override)


def _lp_pool(
    rank: int, input: Tensor, p: float, size: Ints, stride: Ints | None, ceil_mode: bool
) -> Tensor:
    x = floating(input)
    axes = _axes(f"lp_pool{rank}d", x, rank, size, stride, 0, 1, ceil_mode)
    if math.isinf(p):
        sign = math.copysign(1, p)
        return sign * _max_pool(_padded(sign * abs(x), axes, -math.inf), **_windows(axes))
    totals = _average(x**p, axes, True, None) * math.prod(axis.size for axis in axes)
    return pg.where(totals == 0, 0, totals ** (1 / p))


@in_full_precision
def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """sum(x ** p) ** (1 / p) over each window of (N, C, L), with p = `norm_type`."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@in_full_precision
def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """sum(x ** p) ** (1 / p) over each window of (N, C, H, W), with p = `norm_type`."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@in_full_precision
def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """sum(x ** p) ** (1 / p) over each window of (N, C, D, H, W), with p = `norm_type`."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
