"""Softmax and its relatives, shifted by the maximum so that nothing overflows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import Fused
from plugrad.engine.op import Op
from plugrad.ops.reduction import Axes, batch_over_axes, reduced_shape

if TYPE_CHECKING:
    from plugrad import Tensor


def _total(x: Tensor, axes: Axes) -> Tensor:
    return pg.sum(x, axis=axes, keepdims=True)


def _peak(x: Tensor, axes: Axes) -> Tensor:
    if x.size == 0:
        return pg.zeros(reduced_shape(x.shape, axes, True), dtype=x.dtype, device=x.device)
    return pg.max(x.detach(), axis=axes, keepdims=True)


def _decompose_softmax(x: Tensor, axes: Axes) -> Tensor:
    weights = pg.exp(x - _peak(x, axes))
    return weights * (1 / _total(weights, axes))


def _softmax_derivative(t: Tensor, out: Tensor, x: Tensor, axes: Axes) -> Tensor:
    return (t - _total(t * out, axes)) * out  # the Jacobian is symmetric


softmax: Op = Fused(
    "softmax",
    _decompose_softmax,
    jvp=lambda tangents, out, x, axes: _softmax_derivative(tangents[0], out, x, axes),
    vjp=_softmax_derivative,
    batch=batch_over_axes("softmax"),
)


def _decompose_log_softmax(x: Tensor, axes: Axes) -> Tensor:
    shifted = x - _peak(x, axes)
    return shifted - pg.log(_total(pg.exp(shifted), axes))


log_softmax: Op = Fused(
    "log_softmax",
    _decompose_log_softmax,
    jvp=lambda tangents, out, x, axes: tangents[0] - _total(tangents[0] * pg.exp(out), axes),
    batch=batch_over_axes("log_softmax"),
)


def _decompose_logsumexp(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    # The peak's own weight of 1 is left to log1p, as it would swallow the small ones.
    peak = _peak(x, axes)
    at_peak = x == peak
    others = _total(pg.where(at_peak, 0, pg.exp(x - peak)), axes)
    ties = _total(at_peak.astype(x.dtype), axes) - 1
    return (pg.log1p(others + ties) + peak).reshape(reduced_shape(x.shape, axes, keepdims))


def _logsumexp_jvp(
    tangents: Sequence[Tensor], out: Tensor, x: Tensor, axes: Axes, keepdims: bool
) -> Tensor:
    weights = pg.exp(pg.where(x == math.inf, 0, x - _peak(x, axes)))  # infinities share equally
    weights = pg.where(x == -math.inf, 0, weights)
    total = _total(weights, axes)
    weights = weights / pg.where(total == 0, 1, total)  # all -inf: no element has any weight
    return pg.sum(pg.where(weights == 0, 0, tangents[0] * weights), axis=axes, keepdims=keepdims)


logsumexp: Op = Fused(
    "logsumexp", _decompose_logsumexp, jvp=_logsumexp_jvp, batch=batch_over_axes("logsumexp")
)
