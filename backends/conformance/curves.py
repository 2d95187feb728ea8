"""Every elementwise function as a curve: plugrad's spelling, mpmath's, and where it is smooth."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import scipy.special

import plugrad as pg
from plugrad import special
from plugrad.backends.conformance.exact import Formula
from plugrad.nn import functional as F

inf = math.inf


class Curve(NamedTuple):
    """A function of one number."""

    function: Callable[[pg.Tensor], pg.Tensor]
    formula: Formula
    within: Callable[[float], bool] = lambda x: True
    limits: dict[float, tuple[float, float]] = {}  # noqa: RUF012
    """The value and the slope at infinities, poles and kinks."""
    slack: int = 1
    """How many times the usual error its derivatives may have, in float32 and float64."""


def _positive(x: float) -> bool:
    return x > 0


def _nonzero(x: float) -> bool:
    return x != 0


def _below_one(x: float) -> bool:
    return abs(x) < 1


def _moderate(x: float) -> bool:
    """Further out an exponential is 0 or infinite, and slow for mpmath."""
    return abs(x) < 1e4


def _between_poles(x: float) -> bool:
    return x > 0 or (x % 1 != 0 and -100 < x < -1e-3)


def _levels(low: float, high: float) -> dict[float, tuple[float, float]]:
    return {-inf: (low, 0), inf: (high, 0)}


def _ramp(low: float, slope: float = 1) -> dict[float, tuple[float, float]]:
    return {-inf: (low, 0), inf: (inf, slope)}


def _saturated(formula: Formula) -> Formula:
    """mpmath is slow far out in a tail, where no float tells the result from its limit."""
    return lambda x: formula(max(-1e4, min(x, 1e4)))


_sigmoid = _saturated(lambda x: 1 / (1 + mp.exp(-x)))
_ndtr = _saturated(mp.ncdf)


def _softplus(x: Any) -> Any:
    return max(x, 0) + mp.log1p(mp.exp(-min(abs(x), 1e4)))


def _elu(x: Any, alpha: float = 1) -> Any:
    return x if x > 0 else alpha * mp.expm1(max(x, -1e4))


def _tanh_gelu(x: Any) -> Any:
    return x * _sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3))


def _tanhshrink(x: Any) -> Any:
    with mp.extraprec(2 * max(-mp.mag(x), 0)):  # the bits that cancel
        return x - _saturated(mp.tanh)(x)


def _log_ndtr(x: Any) -> Any:
    return mp.log1p(-_ndtr(-x)) if x > 0 else mp.log(mp.ncdf(x))


def _inverse(formula: Formula, slope: Formula, guess: Callable[[float], float]) -> Formula:
    """By Newton's method, which doubles the 50 good bits of the guess at each step."""

    def solve(y: Any) -> Any:
        x = mp.mpf(guess(float(y)))
        for _ in range(math.ceil(math.log2(mp.mp.prec / 40))):
            x -= (formula(x) - y) / slope(x)
        return x

    return solve


def _clipped(x: Any, low: float, high: float) -> Any:
    return max(low, min(x, high))


_LOG = {0: (-inf, inf), inf: (inf, 0)}
_SELU = 1.0507009873554805

CURVES = {
    "sqrt": Curve(pg.sqrt, mp.sqrt, _positive, {0: (0, inf), inf: (inf, 0)}),
    "reciprocal": Curve(pg.reciprocal, lambda x: 1 / x, _nonzero, {inf: (0, 0), 0: (inf, -inf)}),
    "cube": Curve(lambda x: x**3, lambda x: x**3, _nonzero, {0: (0, 0), -inf: (-inf, inf)}),
    "abs": Curve(pg.abs, abs, _nonzero, {0: (0, 0), -inf: (inf, -1)}),
    "exp": Curve(pg.exp, mp.exp, _moderate, _ramp(0, inf)),
    "expm1": Curve(pg.expm1, mp.expm1, _moderate, _ramp(-1, inf)),
    "log": Curve(pg.log, mp.log, _positive, _LOG),
    "log2": Curve(pg.log2, lambda x: mp.log(x, 2), _positive, _LOG),
    "log10": Curve(pg.log10, mp.log10, _positive, _LOG),
    "log1p": Curve(pg.log1p, mp.log1p, lambda x: x > -1, {-1: (-inf, inf), inf: (inf, 0)}),
    "sin": Curve(pg.sin, mp.sin),
    "cos": Curve(pg.cos, mp.cos),
    "tan": Curve(pg.tan, mp.tan),
    "asin": Curve(pg.asin, mp.asin, _below_one, {1: (math.pi / 2, inf)}),
    "acos": Curve(pg.acos, mp.acos, _below_one, {1: (0, -inf)}),
    "atan": Curve(pg.atan, mp.atan, limits=_levels(-math.pi / 2, math.pi / 2)),
    "sinh": Curve(pg.sinh, mp.sinh, _moderate, {-inf: (-inf, inf)}),
    "cosh": Curve(pg.cosh, mp.cosh, _moderate, {-inf: (inf, -inf)}),
    "tanh": Curve(pg.tanh, _saturated(mp.tanh), limits=_levels(-1, 1)),
    "asinh": Curve(pg.asinh, mp.asinh, limits=_levels(-inf, inf)),
    "acosh": Curve(pg.acosh, mp.acosh, lambda x: x > 1, {1: (0, inf), inf: (inf, 0)}),
    "atanh": Curve(pg.atanh, mp.atanh, _below_one, {-1: (-inf, inf)}),
    "sigmoid": Curve(pg.sigmoid, _sigmoid, limits=_levels(0, 1)),
    "erf": Curve(special.erf, _saturated(mp.erf), limits=_levels(-1, 1)),
    "erfc": Curve(special.erfc, _saturated(mp.erfc), limits=_levels(2, 0)),
    "erfinv": Curve(
        special.erfinv,
        _inverse(mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi), scipy.special.erfinv),
        _below_one,
        {1: (inf, inf)},
    ),
    "ndtr": Curve(special.ndtr, _ndtr, limits=_levels(0, 1)),
    "log_ndtr": Curve(special.log_ndtr, _log_ndtr, lambda x: x > -1e100, {inf: (0, 0)}, slack=32),
    "ndtri": Curve(
        special.ndtri,
        _inverse(mp.ncdf, mp.npdf, scipy.special.ndtri),
        lambda p: 0 < p < 1,
        {0: (-inf, inf)},
        slack=4,
    ),
    "logit": Curve(
        special.logit, lambda p: mp.log(p / (1 - p)), lambda p: 0 < p < 1, {0: (-inf, inf)}
    ),
    "gammaln": Curve(special.gammaln, lambda x: mp.loggamma(x).real, _between_poles),
    "digamma": Curve(special.digamma, mp.digamma, _between_poles),
    "trigamma": Curve(lambda x: special.polygamma(1, x), lambda x: mp.psi(1, x), _positive),
    "relu": Curve(F.relu, lambda x: max(x, 0), _nonzero, {**_ramp(0), 0: (0, 0)}),
    "leaky_relu": Curve(F.leaky_relu, lambda x: max(x, x / 100), _nonzero, {0: (0, 0.01)}),
    "relu6": Curve(F.relu6, lambda x: _clipped(x, 0, 6), lambda x: x not in (0, 6), _levels(0, 6)),
    "hardsigmoid": Curve(
        F.hardsigmoid, lambda x: _clipped(x / 6 + 0.5, 0, 1), lambda x: abs(x) != 3, _levels(0, 1)
    ),
    "hardswish": Curve(
        F.hardswish, lambda x: x * _clipped(x / 6 + 0.5, 0, 1), lambda x: abs(x) != 3, _ramp(0)
    ),
    "elu": Curve(F.elu, _elu, _nonzero, _ramp(-1)),
    "celu": Curve(lambda x: F.celu(x, 2.0), lambda x: 2 * _elu(x / 2), _nonzero, _ramp(-2)),
    "selu": Curve(F.selu, lambda x: _SELU * _elu(x, 1.6732632423543772), _nonzero),
    "gelu": Curve(F.gelu, lambda x: x * _ndtr(x), limits=_ramp(0)),
    "gelu_tanh": Curve(lambda x: F.gelu(x, "tanh"), _tanh_gelu, limits=_ramp(0), slack=8),
    "silu": Curve(F.silu, lambda x: x * _sigmoid(x), limits=_ramp(0)),
    "mish": Curve(F.mish, lambda x: x * _saturated(mp.tanh)(_softplus(x)), limits=_ramp(0)),
    "softplus": Curve(functools.partial(F.softplus, threshold=inf), _softplus, limits=_ramp(0)),
    "logsigmoid": Curve(F.logsigmoid, lambda x: -_softplus(-x), limits={-inf: (-inf, 1)}),
    "softsign": Curve(F.softsign, lambda x: x / (1 + abs(x)), _nonzero, _levels(-1, 1)),
    "tanhshrink": Curve(F.tanhshrink, _tanhshrink, _nonzero, {0: (0, 0)}),
    "softshrink": Curve(F.softshrink, lambda x: x - _clipped(x, -0.5, 0.5), limits={0.5: (0, 0)}),
    # Functions of two numbers, along each with the other held.
    "pow_base": Curve(lambda x: x**2.5, lambda x: x**2.5, _positive, {0: (0, 0)}),
    "pow_root": Curve(lambda x: x**-0.25, lambda x: x**-0.25, _positive, {inf: (0, 0)}),
    "pow_exponent": Curve(lambda x: 1.5**x, lambda x: 1.5**x, _moderate, _ramp(0, inf)),
    "atan2_y": Curve(lambda y: pg.atan2(y, 0.75), lambda y: mp.atan2(y, 0.75)),
    "atan2_x": Curve(lambda x: pg.atan2(0.75, x), lambda x: mp.atan2(0.75, x)),
    "hypot": Curve(
        lambda x: pg.hypot(x, 0.75), lambda x: mp.hypot(x, 0.75), limits={-inf: (inf, -1)}
    ),
    "logaddexp": Curve(lambda x: pg.logaddexp(0.0, x), _softplus, limits=_ramp(0)),
    "xlogy": Curve(
        lambda x: special.xlogy(x, x), lambda x: x * mp.log(x), _positive, {0: (0, -inf)}
    ),
    "xlog1py": Curve(
        lambda y: special.xlog1py(3.0, y), lambda y: 3 * mp.log1p(y), lambda y: y > -1
    ),
}
