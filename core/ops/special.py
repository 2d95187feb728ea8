"""The error and gamma functions, the normal distribution, and guarded logarithms."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Binary, Elementwise, Unary
from plugrad.ops.arithmetic import masked_multiply
from plugrad.ops.precision import cast, in_full_precision, widened

if TYPE_CHECKING:
    from plugrad import Tensor

_Composed = functools.partial(Unary, floating=True, takes="f")
_Primitive = functools.partial(_Composed, host_fallback=True)
_Guarded = functools.partial(Binary, floating=True, takes="f")

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_LOG_SQRT_TAU = math.log(math.tau) / 2

erf = _Primitive(
    "erf", lambda t, out, x: t * (_ERF_SLOPE * pg.exp(-x * x)), doc="The error function."
)
erfc = _Primitive(
    "erfc",
    lambda t, out, x: t * (-_ERF_SLOPE * pg.exp(-x * x)),
    doc="1 - erf(x), accurate for large x.",
)
erfinv = _Primitive(
    "erfinv", lambda t, out, x: t * (pg.exp(out * out) / _ERF_SLOPE), doc="The inverse of erf."
)

gammaln = _Primitive("gammaln", lambda t, out, x: t * digamma(x), doc="log |Γ(x)|.")
digamma: Unary = _Primitive(
    "digamma", lambda t, out, x: t * polygamma(x, order=1), doc="The derivative of gammaln."
)
polygamma: Elementwise = Elementwise(
    "polygamma",
    lambda t, out, x, order: t * polygamma(x, order=order + 1),
    floating=True,
    takes="f",
    host_fallback=True,
)

_TAIL = -5.0  # below this, so many terms of the continued fraction are exact to rounding
_TAIL_TERMS = {dtypes.float32: 10, dtypes.float64: 28}


def _log_density(x: Tensor) -> Tensor:
    return -0.5 * x * x - _LOG_SQRT_TAU


def _tail_ratio(x: Tensor) -> Tensor:
    """density(x) / ndtr(x) where both underflow: z + 1 / (z + 2 / (z + ...)), with z = -x."""
    ratio = z = -pg.minimum(x, _TAIL)
    for term in range(_TAIL_TERMS[x.dtype], 0, -1):
        ratio = z + term / ratio
    return ratio


@in_full_precision
def _decompose_log_ndtr(x: Tensor) -> Tensor:
    smaller_side = ndtr(-pg.abs(x))
    near = pg.where(x > 0, pg.log1p(-smaller_side), pg.log(smaller_side))
    return pg.where(x < _TAIL, _log_density(x) - pg.log(_tail_ratio(x)), near)


@in_full_precision
def _log_ndtr_slope(x: Tensor) -> Tensor:
    return pg.where(x < _TAIL, _tail_ratio(x), pg.exp(_log_density(x)) / ndtr(x))


ndtr = _Composed(
    "ndtr",
    lambda t, out, x: t * pg.exp(_log_density(x)),
    decomposition=lambda x: 0.5 * erfc(x * -math.sqrt(0.5)),
    doc="The standard normal distribution function.",
)
log_ndtr = _Composed(
    "log_ndtr",
    lambda t, out, x: t * _log_ndtr_slope(x),
    decomposition=_decompose_log_ndtr,
    doc="log(ndtr(x)), accurate in both tails.",
)


def _ndtri_partial(t: Tensor, out: Tensor, p: Tensor) -> Tensor:
    # The exponential would magnify the rounding of a result in half precision.
    x = out if p.dtype.itemsize > 2 else ndtri(widened(p))
    return t * cast(pg.exp(-_log_density(x)), p.dtype)


ndtri: Unary = _Primitive("ndtri", _ndtri_partial, doc="The inverse of ndtr.")


def _decompose_logit(p: Tensor) -> Tensor:
    # Near 1/2 the quotient is near 1, and its logarithm would lose digits.
    return pg.where(pg.abs(p - 0.5) < 0.25, 2 * pg.atanh(2 * p - 1), pg.log(p / (1 - p)))


logit = _Composed(
    "logit",
    lambda t, out, p: t * pg.where(pg.isnan(out), out * p, 1 / p + 1 / (1 - p)),
    decomposition=_decompose_logit,
    doc="log(p / (1 - p)), the inverse of expit.",
)


def _slope_by_weight(x: Tensor, logarithm: Tensor) -> Tensor:
    """Of x * log(y), by x. It jumps at 0 unless log(y) is finite, so no further slope is finite."""
    return logarithm * pg.where((x == 0) & ~pg.isfinite(logarithm), 1 + x, 1)


def _slope_by_argument(out: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Of out = x * log(y), by y. It is NaN where `out` is, and otherwise 0 where `x` is."""
    y = pg.where(pg.isnan(out), out, y)
    return pg.where(y == 0, masked_multiply(x, 1 / y, both=False), x / y)


xlogy = _Guarded(
    "xlogy",
    lambda t, out, x, y: t * _slope_by_weight(x, pg.log(y)),
    lambda t, out, x, y: t * _slope_by_argument(out, x, y),
    decomposition=lambda x, y: pg.where((x == 0) & ~pg.isnan(y), 0, x * pg.log(y)),
    doc="x * log(y), but 0 where x is 0. At (0, 0) the slope is -inf by x, and 0 by y.",
)
xlog1py = _Guarded(
    "xlog1py",
    lambda t, out, x, y: t * _slope_by_weight(x, pg.log1p(y)),
    lambda t, out, x, y: t * _slope_by_argument(out, x, 1 + y),
    decomposition=lambda x, y: pg.where((x == 0) & ~pg.isnan(y), 0, x * pg.log1p(y)),
    doc="x * log1p(y), but 0 where x is 0. At (0, -1) the slope is -inf by x, and 0 by y.",
)

masked_divide: Binary = _Guarded(
    "masked_divide",
    lambda t, out, x, y: t / y,
    lambda t, out, x, y: masked_multiply(masked_divide(-out, y), t, both=True),
    decomposition=lambda x, y: x / y,
    doc="x / y. Where x is 0, y gets no derivative, even through an infinite slope.",
)


def _decompose_power_of_zero(x: Tensor, y: Tensor, logs: int) -> Tensor:
    limit = pg.where(y > 0, pg.zeros_like(y), (-1) ** logs * math.inf)
    if logs:
        return pg.where(x == 0, limit, 0)
    return pg.where((x == 0) & (y != 0), limit, 1)


def _power_of_zero_by_base(t: Tensor, out: Tensor, x: Tensor, y: Tensor, logs: int) -> Tensor:
    slope = masked_multiply(y, power_of_zero(x, y - 1, logs=logs), both=False)
    if logs:
        slope = slope + logs * power_of_zero(x, y - 1, logs=logs - 1)
    return pg.where(x == 0, t * slope, 0)


power_of_zero: Elementwise = Elementwise(
    "power_of_zero",
    _power_of_zero_by_base,
    lambda t, out, x, y, logs: t * power_of_zero(x, y, logs=logs + 1),
    floating=True,
    takes="f",
    decomposition=_decompose_power_of_zero,
    doc="x ** y * log(x) ** logs at x = 0, with its slopes from above. Any other x counts as 1.",
)
