"""Convolutions and their transposes, on inputs with or without a batch axis."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import (
    Ints,
    beside,
    floating,
    per_axis,
    per_channel,
    require_choice,
    require_spatial,
)

_convolution = extend.get_op("convolution")
_transposed = extend.get_op("convolution_input_grad")

Shape = tuple[int, ...]


def resolve_padding(
    padding: Ints | str, size: Shape, stride: Shape, dilation: Shape
) -> tuple[tuple[int, int], ...]:
    """The padding before and after each spatial axis."""
    if not isinstance(padding, str):
        return tuple((width, width) for width in per_axis(padding, len(size), "padding", 0))
    require_choice("padding", padding, ("same", "valid"))
    if padding == "valid":
        return ((0, 0),) * len(size)
    if max(stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
    spans = (gap * (extent - 1) for extent, gap in zip(size, dilation, strict=True))
    return tuple((span // 2, span - span // 2) for span in spans)


def _operands(caller: str, rank: int, input: Any, weight: Any) -> tuple[Tensor, Tensor]:
    x, weight = beside(input, weight), floating(beside(weight, input))
    require_spatial(caller, x, rank)
    if weight.ndim != rank + 2:
        raise ValueError(f"{caller}: the weight must have {rank + 2} axes, not {weight.shape}")
    return x, weight


def _apply(caller: str, op: extend.Op, x: Tensor, w: Tensor, bias: Any, **params: Any) -> Tensor:
    if params["groups"] < 1:
        raise ValueError(f"{caller}: groups must be at least 1, not {params['groups']}")
    y = op(x if x.ndim == w.ndim else x[None], w, **params)
    if bias is not None:
        y = y + per_channel(caller, "bias", bias, y)
    return y if x.ndim == w.ndim else y[0]


def _conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    caller = f"conv{rank}d"
    x, weight = _operands(caller, rank, input, weight)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    widths = resolve_padding(padding, weight.shape[2:], stride, dilation)
    params = {"stride": stride, "padding": widths, "dilation": dilation, "groups": groups}
    return _apply(caller, _convolution, x, weight, bias, **params)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (N, C, L) with a weight of shape (out, C / groups, size)."""
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (N, C, H, W) with a weight of shape (out, C / groups, height, width)."""
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (N, C, D, H, W) with a weight of shape (out, C / groups, depth, height, width)."""
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


def _conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    caller = f"conv_transpose{rank}d"
    x, weight = _operands(caller, rank, input, weight)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    crops = per_axis(padding, rank, "padding", 0)
    extras = per_axis(output_padding, rank, "output_padding", 0)
    if x.shape[-rank - 1] != weight.shape[0] or weight.shape[0] % max(groups, 1):
        raise ValueError(
            f"{caller}: an input of shape {x.shape} in {groups} group(s) does not fit a weight "
            f"of shape {weight.shape}, which is (in, out / groups, ...)"
        )
    if any(extra >= max(steps) for extra, *steps in zip(extras, stride, dilation, strict=True)):
        raise ValueError(f"{caller}: output_padding must be less than the stride or the dilation")
    axes = zip(x.shape[-rank:], weight.shape[2:], stride, crops, dilation, extras, strict=True)
    space = tuple(
        (length - 1) * step + gap * (extent - 1) + 1 - 2 * crop + extra
        for length, extent, step, crop, gap, extra in axes
    )
    if any(length < 1 for length in space):
        raise ValueError(f"{caller}: padding {crops} leaves an output of size {space}")
    # Output padding of a stride or more makes room for windows that the input has no value for.
    unfilled = [(0, extra // step) for extra, step in zip(extras, stride, strict=True)]
    if any(map(any, unfilled)):
        x = pg.pad(x, [(0, 0)] * (x.ndim - rank) + unfilled)
    widths = tuple((crop, crop) for crop in crops)
    params = {"stride": stride, "padding": widths, "dilation": dilation, "groups": groups}
    shape = (weight.shape[1] * groups, *space)
    return _apply(caller, _transposed, x, weight, bias, shape=shape, **params)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv1d`, for a weight of shape (C, out / groups, size)."""
    options = (stride, padding, output_padding, groups, dilation)
    return _conv_transpose(1, input, weight, bias, *options)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv2d`, for a weight of shape (C, out / groups, height, width)."""
    options = (stride, padding, output_padding, groups, dilation)
    return _conv_transpose(2, input, weight, bias, *options)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv3d`, for a weight of shape (C, out / groups, depth, height, width)."""
    options = (stride, padding, output_padding, groups, dilation)
    return _conv_transpose(3, input, weight, bias, *options)
