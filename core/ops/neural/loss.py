"""The losses of classifiers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Elementwise, Fused
from plugrad.engine.sizes.asking import message
from plugrad.ops.checks import raise_if

if TYPE_CHECKING:
    from plugrad import Tensor


def _decompose(
    log_probs: Tensor,
    target: Tensor,
    *weight: Tensor,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Tensor:
    dtype, axis = log_probs.dtype, min(1, log_probs.ndim - 1)
    count = log_probs.shape[axis]
    per_class = (count, *[1] * (log_probs.ndim - axis - 1))
    log_probs, target = log_probs.astype(dtypes.accumulator_of(dtype)), target.astype(pg.int64)

    counted = target != ignore_index
    text = message("a target is not a class index from 0 to {}, nor ignore_index", count - 1)
    raise_if(counted & ((target < 0) | (target >= count)), IndexError, text)

    # Comparing, unlike gathering, fuses with its neighbours and needs no scatter going back.
    classes = pg.arange(count, device=target.device).reshape(per_class)
    chosen = pg.expand_dims(pg.where(counted, target, -1), axis=axis) == classes
    if weight:
        scale = weight[0].astype(log_probs.dtype).reshape(per_class)
        log_probs, shares = log_probs * scale, pg.where(chosen, scale, 0)
    else:
        shares = counted.astype(log_probs.dtype)

    losses = -pg.sum(pg.where(chosen, log_probs, 0), axis=axis)
    if smoothing:
        spread = pg.where(counted, pg.mean(log_probs, axis=axis), 0)
        losses = (1 - smoothing) * losses - smoothing * spread
    if reduction != "none":
        losses = pg.sum(losses)
    return (losses / pg.sum(shares) if reduction == "mean" else losses).astype(dtype)


# Classes lie along axis 1, or axis 0 of a single example. A third operand weighs them.
nll_loss = Fused("nll_loss", _decompose, effect=True)


def _log(p: Tensor) -> Tensor:
    return pg.maximum(pg.log(p), -100)


def _log_complement(p: Tensor) -> Tensor:
    return pg.maximum(pg.log1p(-p), -100)


def _smallest_variance(p: Tensor) -> float:
    return 2.0**-14 if p.dtype == pg.float16 else 1e-12


# The floors are PyTorch's. They leave a saturated wrong answer a finite loss and a gradient.
binary_cross_entropy = Elementwise(
    "binary_cross_entropy",
    lambda t, out, p, y: t * ((p - y) / pg.maximum(p * (1 - p), _smallest_variance(p))),
    lambda t, out, p, y: t * (_log_complement(p) - _log(p)),
    takes="f",
    decomposition=lambda p, y: (y - 1) * _log_complement(p) - y * _log(p),
)
