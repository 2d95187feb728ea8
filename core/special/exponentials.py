"""Products and sums of exponentials and logarithms, arranged so that they do not overflow."""

from __future__ import annotations

import math
from typing import Literal, overload

import plugrad as pg
from plugrad.functions.arguments import ArrayLike, AxisLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.arithmetic import masked_multiply
from plugrad.ops.special import erfc, xlogy
from plugrad.special.edges import nan_unless
from plugrad.special.operands import as_floats, evaluated
from plugrad.special.series import looping, power_series

_FAR = 8.0  # from here on, the terms below are exact to rounding
_ODD_FACTORIALS = [float(math.prod(range(1, 2 * k, 2))) for k in range(20)]


@looping
def _erfcx(x: Tensor) -> Tensor:
    far = power_series(_ODD_FACTORIALS, -0.5 / (x * x)) / (math.sqrt(math.pi) * x)
    return pg.where(x < _FAR, pg.exp(x * x) * erfc(x), far)


def erfcx(x: ArrayLike, /) -> Tensor:
    """exp(x²) * erfc(x), which does not underflow."""
    return evaluated("erfcx", _erfcx, x)


def entr(x: ArrayLike, /) -> Tensor:
    """-x * log(x), but 0 at 0 and -inf below it."""
    (x,) = as_floats("entr", x)
    return pg.where(x < 0, -math.inf, -xlogy(x, x))


def log_expit(x: ArrayLike, /) -> Tensor:
    """log(expit(x)), accurate in both tails."""
    (x,) = as_floats("log_expit", x)
    return -pg.logaddexp(0.0, -x)


@overload
def logsumexp(
    a: ArrayLike,
    axis: AxisLike = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> Tensor: ...
@overload
def logsumexp(
    a: ArrayLike,
    axis: AxisLike = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def logsumexp(
    a: ArrayLike,
    axis: AxisLike = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """log(sum(b * exp(a))) over `axis`. With `return_sign`: log |sum|, and the sum's sign."""
    a, weights = pg.broadcast_arrays(*as_floats("logsumexp", a, 1.0 if b is None else b))
    if b is None and not return_sign:
        return pg.logsumexp(a, axis, keepdims=keepdims)
    dtype, wide = a.dtype, pg.result_type(a, pg.float32)
    a, weights = a.astype(wide), weights.astype(wide)
    counted = pg.where(weights == 0, -math.inf, pg.stop_gradient(a))
    shift = pg.logsumexp(counted, axis, keepdims=True)
    shift = pg.where(pg.isfinite(shift), shift, 0)
    # A weight of zero removes its term, even an infinite one, but still has a derivative.
    terms = masked_multiply(weights, pg.exp(a - shift), both=False)
    total = pg.sum(terms, axis, keepdims=keepdims)
    logarithm = pg.log(pg.abs(total) if return_sign else nan_unless(total >= 0, total))
    result = (logarithm + shift.reshape(total.shape)).astype(dtype)
    return (result, pg.sign(total).astype(dtype)) if return_sign else result
