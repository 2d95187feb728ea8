"""Dropout of elements and of whole channels."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import floating, require_fraction, require_spatial, written

# The value that `selu` tends to far below 0.
_SELU_FLOOR = -1.7580993408473766


def _kept(x: Tensor, p: float, shared_axes: int) -> Tensor:
    """One draw decides for all elements along the last `shared_axes` axes."""
    shape = (*x.shape[: x.ndim - shared_axes], *[1] * shared_axes)
    return pg.random.uniform(size=shape, dtype=pg.float32, device=x.device) >= p


def _drop(input: Tensor, p: float, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    require_fraction("the dropout probability", p)
    x = floating(input)
    if not training or p == 0:
        return x
    kept = _kept(x, p, shared_axes)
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


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, D, H, W)."""
    return _drop_channels(input, p, training, inplace, 3)


def _alpha_drop(input: Tensor, p: float, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    if not training or not 0 < p < 1:
        return _drop(input, p, training, inplace, shared_axes)
    x = floating(input)
    scale = ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5
    dropped = pg.where(_kept(x, p, shared_axes), x, _SELU_FLOOR)
    return written(input, (dropped - p * _SELU_FLOOR) * scale, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout that keeps a mean of 0 and a variance of 1, for use with `selu`."""
    return _alpha_drop(input, p, training, inplace, 0)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    return _alpha_drop(input, p, training, inplace, max(floating(input).ndim - 2, 0))
