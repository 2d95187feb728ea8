"""The gamma and beta functions."""

from __future__ import annotations

import math
import operator

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import special as ops
from plugrad.ops.checks import raise_if
from plugrad.special.operands import evaluated
from plugrad.special.stirling import LARGE, log_beta, stirling_error


def polygamma(n: int, x: ArrayLike, /) -> Tensor:
    """The `n`th derivative of digamma."""
    if (order := operator.index(n)) < 0:
        raise ValueError(f"polygamma: the order must not be negative, got {n}")
    return ops.polygamma(x, order=order) if order else ops.digamma(x)


def _sign(x: Tensor) -> Tensor:
    whole = pg.floor(x)
    is_negative = pg.where(x == 0, pg.signbit(x), (x < 0) & (whole % 2 == 1))
    is_defined = (x >= 0) | (x > whole)
    return pg.where(is_defined, 1 - 2 * is_negative.astype(x.dtype), math.nan)


def gammasgn(x: ArrayLike, /) -> Tensor:
    """The sign of Γ(x)."""
    return evaluated("gammasgn", _sign, x, at_least=pg.float32)


@pg.custom_jvp
def _gamma(x: Tensor) -> Tensor:
    root = pg.pow(x, x / 2 - 0.25)  # the whole power overflows before Γ does
    far = root * pg.exp(-x) * root * (math.sqrt(math.tau) * pg.exp(stirling_error(x)))
    overflows_from = 172 if x.dtype == pg.float64 else 36
    value = pg.where((x >= LARGE) & (x < overflows_from), far, _sign(x) * pg.exp(ops.gammaln(x)))
    is_factorial = (x == pg.floor(x)) & (x > 0) & (x < 19)
    return pg.where(is_factorial, pg.round(value), value)


_gamma.defjvps(lambda t, out, x: t * (out * ops.digamma(x)))


def gamma(x: ArrayLike, /) -> Tensor:
    """The gamma function, Γ(x)."""
    return evaluated("gamma", _gamma, x)


def betaln(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """log |B(a, b)|, accurate also where one argument dwarfs the other."""
    return evaluated("betaln", log_beta, a, b)


def _beta(a: Tensor, b: Tensor) -> Tensor:
    total = a + b
    ordinary = _sign(a) * _sign(b) * _sign(total) * pg.exp(log_beta(a, b))
    # Reflection turns the poles of Γ(a + b) into the zeros of a sine, which can be differentiated.
    whole = pg.round(total)
    sine = pg.sin(math.pi * (total - whole)) * (1 - 2 * (whole % 2))
    size = pg.exp(ops.gammaln(a) + ops.gammaln(b) + ops.gammaln(1 - total))
    return pg.where(total <= 0, _sign(a) * _sign(b) * size * sine / math.pi, ordinary)


def beta(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The beta function, Γ(a) Γ(b) / Γ(a + b). It is NaN if `a` or `b` is a negative integer."""
    return evaluated("beta", _beta, a, b)


def multigammaln(a: ArrayLike, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `d` dimensions, for a > (d - 1) / 2."""
    if d != int(d) or d < 1:
        raise ValueError(f"multigammaln: the dimension must be a positive integer, got {d}")

    def formula(a: Tensor) -> Tensor:
        message = f"multigammaln: a must be greater than (d - 1) / 2 = {(d - 1) / 2}"
        raise_if(a <= (d - 1) / 2, ValueError, message)
        halves = pg.arange(int(d), dtype=a.dtype, device=a.device) / 2
        return pg.sum(ops.gammaln(a[..., None] - halves), -1) + d * (d - 1) / 4 * math.log(math.pi)

    return evaluated("multigammaln", formula, a, at_least=pg.float32)
