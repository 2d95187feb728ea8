"""Convolution, pooling and resampling, and the backward ops that `torch.compile` asks for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.indexing import from_start
from plugrad.nn.torch_import.aten.table import lowers, rows

Ints = Sequence[int]


def _per_axis(values: Ints) -> Any:
    """A list of one stands for every axis, and an empty one for the default."""
    return values[0] if len(values) == 1 else tuple(values) or None


def gradient_of(function: Callable[..., Tensor], g: Tensor, x: Tensor, *options: Any) -> Tensor:
    """A backward op, from our own rule. `jit` prunes the forward pass that this spells out."""
    return pg.vjp(lambda x: function(x, *options), x)[1](g)[0]


@lowers("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        options["output_padding"] = output_padding
    function = getattr(F, f"conv{'_transpose' * transposed}{weight.ndim - 2}d")
    return function(x, weight, bias, groups=groups, **{k: _per_axis(v) for k, v in options.items()})


@lowers("convolution_backward")
def _convolution_backward(
    g: Tensor, x: Tensor, weight: Tensor, bias_shape: Ints | None, *rest: Any
) -> Sequence[Tensor | None]:
    *options, wanted = rest
    _, pullback = pg.vjp(lambda x, weight: _convolution(x, weight, None, *options), x, weight)
    gradients = [*pullback(g), pg.sum(g, (0, *range(2, g.ndim)))]
    return [part if is_wanted else None for part, is_wanted in zip(gradients, wanted, strict=True)]


def _pool(function: Callable[..., Any], x: Tensor, *options: Any, **named: Any) -> Any:
    return function(x, *(_per_axis(o) if isinstance(o, list) else o for o in options), **named)


def _max_pool_backward(rank: int, g: Tensor, x: Tensor, *options: Any) -> Tensor:
    planes, indices = math.prod(x.shape[:-rank]), options[-1]
    zeros = pg.zeros_like(x).reshape((planes, -1))
    spread = zeros.scatter_add(1, indices.reshape((planes, -1)), g.reshape((planes, -1)))
    return spread.reshape(x.shape)


def _adaptive_backward(rank: int, g: Tensor, x: Tensor) -> Tensor:
    return gradient_of(getattr(F, f"adaptive_avg_pool{rank}d"), g, x, g.shape[-rank:])


def _add_pooling(rank: int) -> None:
    largest = functools.partial(_pool, getattr(F, f"max_pool{rank}d"))
    average = functools.partial(_pool, getattr(F, f"avg_pool{rank}d"))
    adaptive_largest = functools.partial(_pool, getattr(F, f"adaptive_max_pool{rank}d"))
    adaptive_average = functools.partial(_pool, getattr(F, f"adaptive_avg_pool{rank}d"))
    rows(
        {
            f"max_pool{rank}d": largest,
            f"max_pool{rank}d_with_indices": functools.partial(largest, return_indices=True),
            f"avg_pool{rank}d": average,
            f"adaptive_max_pool{rank}d": functools.partial(adaptive_largest, return_indices=True),
            f"adaptive_avg_pool{rank}d": adaptive_average,
        }
    )
    if rank == 1:  # below autograd, PyTorch pools one axis as two
        return
    rows(
        {
            f"_adaptive_avg_pool{rank}d": adaptive_average,
            f"_adaptive_avg_pool{rank}d_backward": functools.partial(_adaptive_backward, rank),
            f"avg_pool{rank}d_backward": functools.partial(gradient_of, average),
            f"max_pool{rank}d_with_indices_backward": functools.partial(_max_pool_backward, rank),
            f"adaptive_max_pool{rank}d_backward": functools.partial(_max_pool_backward, rank),
        }
    )


for _rank in (1, 2, 3):
    _add_pooling(_rank)


def _add_resampling(name: str, mode: str, antialias: bool = False) -> None:
    def resample(x: Tensor, size: Ints | None, *rest: Any) -> Any:
        *corners, factors = rest
        if corners and x.dtype == pg.uint8:
            return NotImplemented  # PyTorch blends bytes in fixed point
        aligned = corners[0] if corners else None
        return F.interpolate(x, size, factors, mode, aligned, antialias=antialias)

    def by_axis(x: Tensor, size: Ints, *rest: Any) -> Any:
        """Ours takes a size or factors, so any factors must be those that gave the size."""
        corners, factors = rest[: -len(size)], rest[-len(size) :]
        if None in factors:
            return resample(x, size, *corners, None)
        result = resample(x, None, *corners, factors)
        fits = result is not NotImplemented and result.shape[2:] == tuple(size)
        return result if fits else NotImplemented

    def backward(g: Tensor, size: Ints, input_shape: Ints, *rest: Any) -> Tensor:
        return gradient_of(by_axis, g, pg.zeros(input_shape, g.dtype), size, *rest)

    rows({f"{name}.vec": resample, name: by_axis, f"{name}_backward": backward})


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    _add_resampling(f"upsample_nearest{_rank}d", "nearest")
    _add_resampling(f"_upsample_nearest_exact{_rank}d", "nearest-exact")
    _add_resampling(f"upsample_{_linear}{_rank}d", _linear)
_add_resampling("upsample_bicubic2d", "bicubic")
_add_resampling("_upsample_bilinear2d_aa", "bilinear", antialias=True)
_add_resampling("_upsample_bicubic2d_aa", "bicubic", antialias=True)


@lowers("max_unpool2d max_unpool3d")
def _unpool(x: Tensor, indices: Tensor, size: Ints, *window: Ints) -> Tensor:
    """Where windows overlap, each value that shares a place gets that place's gradient."""
    planes = x.shape[: -len(size)]
    values, places = (part.reshape((math.prod(planes), -1)) for part in (x, from_start(indices)))
    zeros = pg.zeros((len(values), math.prod(size)), x.dtype)
    changes = pg.where(pg.isfinite(values), values - values.detach(), 0)
    result = zeros.scatter(1, places, values.detach()).scatter_add(1, places, changes)
    return result.reshape((*planes, *size))


rows({"im2col": functools.partial(_pool, F.unfold), "col2im": functools.partial(_pool, F.fold)})


@lowers("grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return F.grid_sample(x, grid, modes[mode], paddings[padding], corners)


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(g: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Sequence[Tensor]:
    *options, _ = rest
    return pg.vjp(lambda x, grid: _grid_sample(x, grid, *options), x, grid)[1](g)
