"""Dropout of elements and of whole channels."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import floating, require_fraction, require_spatial, written


def _drop(input: Tensor, p: float, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    """One draw decides for all elements along the last `shared_axes` axes."""
    require_fraction("the dropout probability", p)
    x = floating(input)
    if not training or p == 0:
        return x
    shape = (*x.shape[: x.ndim - shared_axes], *[1] * shared_axes)
    kept = pg.random.uniform(size=shape, dtype=pg.float32, device=x.device) >= p
    return written(input, pg.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0), inplace)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    return _drop(input, p, training, inplace, 0)


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool, rank: int) -> Tensor:
    input = floating(input)
    require_spatial(f"dropout{rank}d", input, rank)
    return _drop(input, p, training, inplace, rank)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, L)."""
    return _drop_channels(input, p, training, inplace, 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, H, W)."""
    return _drop_channels(input, p, training, inplace, 2)
