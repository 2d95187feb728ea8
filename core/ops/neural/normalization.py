"""The core of layer, batch and group normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import Fused
from plugrad.ops.reduction import Axes, center

if TYPE_CHECKING:
    from plugrad import Tensor


def _decompose(x: Tensor, axes: Axes, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    centered, mean = center(x, axes)
    variance = pg.mean(centered * centered, axes, keepdims=True)
    scale = 1 / pg.sqrt(variance + eps) + 0 * variance.detach()  # after an overflow NaN, not 0
    return centered * scale, mean, variance


def _vjp(gs: Sequence[Any], outputs: Sequence[Tensor], x: Tensor, axes: Axes, eps: float) -> Any:
    (g, *others), (out, _, variance) = gs, outputs
    if any(other is not None for other in others):
        return NotImplemented
    along_out = pg.mean(g * out, axes, keepdims=True)
    return (g - pg.mean(g, axes, keepdims=True) - along_out * out) * (1 / pg.sqrt(variance + eps))


# (x - mean) / sqrt(variance + eps) over `axes`, then the mean and the biased variance.
standardize = Fused("standardize", _decompose, vjp=_vjp, multiple=True)
