"""Putting maxima back where `return_indices` says they were, among zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import Ints, beside, checked_indices, per_axis, require_spatial


def _unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    output_size: Sequence[int] | None,
) -> Tensor:
    caller, x = f"max_unpool{rank}d", beside(input, indices)
    require_spatial(caller, x, rank)
    size = per_axis(kernel_size, rank, "kernel_size")
    steps = size if stride is None else per_axis(stride, rank, "stride")
    axes = zip(x.shape[-rank:], size, steps, per_axis(padding, rank, "padding", 0), strict=True)
    usual = tuple((n - 1) * step + extent - 2 * width for n, extent, step, width in axes)
    space = usual if output_size is None else tuple(output_size)[-rank:]
    if len(space) != rank or any(
        abs(a - b) >= n for a, b, n in zip(space, usual, steps, strict=True)
    ):
        raise ValueError(f"{caller}: output_size {space} must be within a stride of {usual}")
    leading, count = x.shape[:-rank], math.prod(space)
    indices = checked_indices(caller, beside(indices, x), count)
    if indices.shape != x.shape:
        raise ValueError(f"{caller}: indices of shape {indices.shape} do not fit shape {x.shape}")
    planes = pg.arange(math.prod(leading), device=x.device).reshape((*leading, *[1] * rank))
    result = pg.zeros(planes.size * count, x.dtype, device=x.device)
    result[planes * count + indices] = x
    return result.reshape((*leading, *space))


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """The partial inverse of `max_pool1d`."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """The partial inverse of `max_pool2d`."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """The partial inverse of `max_pool3d`."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)
