"""Moving elements between the spatial axes and the channels."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import Ints, beside, per_axis, require_spatial
from plugrad.nn.functional.resizing import pad

_unfold = extend.get_op("unfold")
_fold = extend.get_op("fold")


def _windows(kernel_size: Ints, stride: Ints, dilation: Ints) -> dict[str, tuple[int, ...]]:
    return {
        "size": per_axis(kernel_size, 2, "kernel_size"),
        "stride": per_axis(stride, 2, "stride"),
        "dilation": per_axis(dilation, 2, "dilation"),
    }


def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """The windows of (N, C, H, W) as columns: (N, C * window size, windows)."""
    x, (rows, columns) = beside(input, None), per_axis(padding, 2, "padding", 0)
    require_spatial("unfold", x, 2)
    patches = _unfold(
        pad(x, (columns, columns, rows, rows)), **_windows(kernel_size, stride, dilation)
    )
    return patches.flatten(-2).flatten(-4, -2)


def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """The transpose of `unfold`: adds columns into an image of `output_size`."""
    x, (rows, columns) = beside(input, None), per_axis(padding, 2, "padding", 0)
    height, width = per_axis(output_size, 2, "output_size")
    space, windows = (
        (height + 2 * rows, width + 2 * columns),
        _windows(kernel_size, stride, dilation),
    )
    axes = zip(space, *windows.values(), strict=True)
    counts = [max((n - gap * (extent - 1) - 1) // step + 1, 0) for n, extent, step, gap in axes]
    area, total = math.prod(windows["size"]), math.prod(counts)
    if x.ndim not in (2, 3) or x.shape[-2] % area or x.shape[-1] != total or not total:
        raise ValueError(f"fold: expected shape (N, C * {area}, {total}), got {x.shape}")
    leading = (*x.shape[:-2], x.shape[-2] // area)
    patches = x.reshape((*leading, *windows["size"], *counts))
    image = _fold(patches, shape=(*leading, *space), **windows)
    return pad(image, (-columns, -columns, -rows, -rows))


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., C * r², H, W) into (..., C, H * r, W * r) (Shi et al., 2016)."""
    x, r = beside(input, None), upscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-3] % r**2:
        raise ValueError(f"pixel_shuffle: expected shape (..., C * {r} * {r}, H, W), got {x.shape}")
    blocks = x.reshape((*x.shape[:-3], x.shape[-3] // r**2, r, r, *x.shape[-2:]))
    return pg.moveaxis(blocks, (-4, -3), (-3, -1)).flatten(-2).flatten(-3, -2).clone()


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = beside(input, None), downscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(
            f"pixel_unshuffle: expected shape (..., C, H * {r}, W * {r}), got {x.shape}"
        )
    blocks = x.reshape((*x.shape[:-2], x.shape[-2] // r, r, x.shape[-1] // r, r))
    return pg.moveaxis(blocks, (-3, -1), (-4, -3)).flatten(-5, -3).clone()


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave so many groups of the channels of (N, C, ...)."""
    x = beside(input, None)
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ValueError(f"channel_shuffle: expected shape (N, C * {groups}, ...), got {x.shape}")
    grouped = x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return grouped.swapaxes(1, 2).reshape(x.shape).clone()
