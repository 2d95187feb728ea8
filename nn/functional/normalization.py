"""Normalization. Statistics of half-precision inputs are taken in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad._sizes import is_one
from plugrad.nn.functional.arguments import (
    Ints,
    beside,
    floating,
    in_full_precision,
    narrowed,
    per_channel,
    widened,
)
from plugrad.nn.functional.pooling import avg_pool1d
from plugrad.nn.functional.resizing import pad

_standardize = extend.get_op("standardize")


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _last_axes(caller: str, x: Tensor, shape: Ints, *parameters: Tensor | None) -> tuple[int, ...]:
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{caller}: the input's shape {x.shape} does not end in {shape}")
    for parameter in parameters:
        if parameter is not None and (found := beside(parameter, x).shape) != shape:
            raise ValueError(f"{caller}: weight and bias must have shape {shape}, not {found}")
    return tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, of shape `normalized_shape`, mean 0 and variance 1; scale and shift."""
    x = floating(beside(input, weight))
    axes = _last_axes("layer_norm", x, normalized_shape, weight, bias)
    return _affine(narrowed(_standardize(widened(x), axes=axes, eps=eps), x), weight, bias)


def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide the last axes by their root mean square. `eps` defaults to the machine epsilon."""
    x = floating(beside(input, weight))
    axes, wide = _last_axes("rms_norm", x, normalized_shape, weight), widened(x)
    eps = float(np.finfo(wide.dtype).eps) if eps is None else eps
    square = pg.mean(wide * wide, axes, keepdims=True)
    scale = 1 / pg.sqrt(square + eps) + 0 * square.detach()  # after an overflow NaN, not 0
    return _affine(narrowed(wide * scale, x), weight, None)


def _channels_input(caller: str, input: Tensor, weight: Tensor | None) -> Tensor:
    x = floating(beside(input, weight))
    if x.ndim < 2:
        raise ValueError(f"{caller}: expected shape (N, C, ...), got {x.shape}")
    return x


def _channel_affine(caller: str, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(
        x,
        None if weight is None else per_channel(caller, "weight", weight, x),
        None if bias is None else per_channel(caller, "bias", bias, x),
    )


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each group of channels of each example of (N, C, ...); scale and shift."""
    x = _channels_input("group_norm", input, weight)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"group_norm: {x.shape[1]} channels do not split into {num_groups} groups")
    groups = widened(x).reshape((x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    result = _standardize(groups, axes=(2,), eps=eps).reshape(x.shape)
    return _channel_affine("group_norm", narrowed(result, x), weight, bias)


def _moved(running: Tensor, observed: Tensor, momentum: float | Tensor) -> Tensor:
    return narrowed((1 - momentum) * running + momentum * observed, running)


def _channel_norm(
    caller: str,
    input: Tensor,
    statistics: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    x = _channels_input(caller, input, weight)
    running = [value for value in statistics if value is not None]
    if len(running) != 2 and (running or not training):
        raise ValueError(f"{caller}: give both running statistics, or in training neither")
    shaped = [per_channel(caller, "running statistic", value, x) for value in running]
    if not training:
        gain, dtype = 1 / pg.sqrt(widened(shaped[1]) + eps), x.dtype
        if weight is not None:
            weight = per_channel(caller, "weight", weight, x)
            gain, dtype = gain * weight, pg.result_type(x, weight)
        result = pg.asarray((widened(x) - shaped[0]) * gain, dtype)
        return _channel_affine(caller, result, None, bias)

    pooled = caller == "batch_norm"
    axes = (0, *range(2, x.ndim)) if pooled else tuple(range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    if is_one(count):
        advice = ". Drop the last, short batch, or call .eval()" if pooled else ""
        raise ValueError(
            f"{caller}: training needs more than one value per channel, but the input has shape "
            f"{x.shape}{advice}"
        )
    result, mean, variance = _standardize.apply(widened(x), axes=axes, eps=eps)
    result = _channel_affine(caller, narrowed(result, x), weight, bias)
    if running and x.size:
        observed = [mean.detach(), variance.detach() * (count / (count - 1))]
        observed = [(value if pooled else pg.mean(value, 0)).flatten() for value in observed]
        _internal.assign(
            (old, _moved(old, new, momentum)) for old, new in zip(running, observed, strict=True)
        )
    return result


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of (N, C, ...); scale and shift.

    In training it uses the batch's statistics, and moves the running ones towards them by the
    fraction `momentum`. Otherwise it uses the running ones.
    """
    return _channel_norm(
        "batch_norm", input, (running_mean, running_var), weight, bias, training, momentum, eps
    )


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each example by itself. The running statistics follow their averages."""
    running = running_mean, running_var
    return _channel_norm(
        "instance_norm", input, running, weight, bias, use_input_stats, momentum, eps
    )


@in_full_precision
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """x / (k + alpha * m) ** beta, where m is the mean square over `size` neighbouring channels."""
    x = _channels_input("local_response_norm", input, None)
    if x.size == 0:
        return x.clone()
    squares = pg.moveaxis(x * x, 1, -1).reshape((-1, x.shape[1]))
    means = avg_pool1d(pad(squares, (size // 2, (size - 1) // 2)), size, stride=1)
    means = pg.moveaxis(means.reshape((x.shape[0], *x.shape[2:], x.shape[1])), -1, 1)
    return x / (k + alpha * means) ** beta


def normalize(
    input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide by the p-norm along `dim`, or by `eps` if that is larger."""
    x = floating(input)
    axis = dim if x.ndim else None
    # A zero vector is divided by `eps`, so the kink of its norm must reach no derivative.
    measured = pg.where(pg.any(x, axis, keepdims=True), widened(x), 0)
    norm = pg.linalg.vector_norm(measured, axis=axis, keepdims=True, ord=p)
    result = narrowed(x / pg.maximum(norm, eps), x)
    return result if out is None else out.copy_(result)
