"""The continuous distributions, in their standard forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.arithmetic import plain_abs
from plugrad.ops.special import power_of_zero
from plugrad.special import expit, gammaln, log_expit, log_ndtr, ndtr
from plugrad.special.edges import Power
from plugrad.special.incomplete import beta_fraction, beta_tail, gamma_tail
from plugrad.special.stirling import log_beta, log_rising
from plugrad.special.tails import Tail
from plugrad.stats.univariate import Continuous

LOG_SQRT_TAU = math.log(math.tau) / 2
_HALF_LINE, _UNIT_INTERVAL = (0.0, math.inf), (0.0, 1.0)


def _symmetric(z: Tensor, below: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tail:
    """The smaller tail, given the mass below a point left of 0 and its logarithm."""
    return Tail(*below(pg.where(z < 0, z, -z)), z < 0)  # abs would have no slope at 0


def _normal_tail(z: Tensor) -> Tail:
    return _symmetric(z, lambda left: (ndtr(left), log_ndtr(left)))


def _log1p_square(z: Tensor) -> Tensor:
    size = plain_abs(z)
    return pg.where(size < 1e9, pg.log1p(z * z), 2 * pg.log(size))


@dataclass(frozen=True, eq=False)
class _Shapeless(Continuous):
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0


class Norm(_Shapeless):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    def _log_regular(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - LOG_SQRT_TAU

    def _tail(self, z: Tensor) -> Tail:
        return _normal_tail(z)


class Cauchy(_Shapeless):
    """The Cauchy distribution."""

    def _log_regular(self, z: Tensor) -> Tensor:
        return -math.log(math.pi) - _log1p_square(z)

    def _tail(self, z: Tensor) -> Tail:
        def below(left: Tensor) -> tuple[Tensor, Tensor]:
            mass = pg.where(left < -1, pg.atan(-1 / left), math.pi / 2 + pg.atan(left)) / math.pi
            return mass, pg.log(mass)

        return _symmetric(z, below)


class Laplace(_Shapeless):
    """The Laplace, or double exponential, distribution."""

    def _log_regular(self, z: Tensor) -> Tensor:
        return -math.log(2) - plain_abs(z)

    def _tail(self, z: Tensor) -> Tail:
        return _symmetric(z, lambda left: (pg.exp(left) / 2, left - math.log(2)))


class Logistic(_Shapeless):
    """The logistic distribution."""

    def _log_regular(self, z: Tensor) -> Tensor:
        return log_expit(z) + log_expit(-z)

    def _tail(self, z: Tensor) -> Tail:
        return _symmetric(z, lambda left: (expit(left), log_expit(left)))


class Uniform(_Shapeless):
    """The uniform distribution on [loc, loc + scale]."""

    _support = _UNIT_INTERVAL

    def _log_regular(self, z: Tensor) -> Tensor:
        return pg.where(pg.isnan(z), z * z, 0)  # NaN stays NaN, and so does its slope

    def _tail(self, z: Tensor) -> Tail:
        mass = pg.where(z < 0.5, z, 1 - z)
        return Tail(mass, pg.log(mass), z < 0.5)


class Expon(_Shapeless):
    """The exponential distribution, with rate 1 / scale."""

    _support = _HALF_LINE

    def _log_regular(self, z: Tensor) -> Tensor:
        return -z

    def _tail(self, z: Tensor) -> Tail:
        return Tail.from_log(-z, False)


@dataclass(frozen=True, eq=False)
class Lognorm(Continuous):
    """The distribution of exp(X), where X is normal with mean log(scale) and deviation `s`."""

    s: ArrayLike
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _support = _HALF_LINE

    def _log_regular(self, z: Tensor, s: Tensor) -> Tensor:
        log_z = pg.log(z)
        value = -0.5 * (log_z / s) ** 2 - log_z - (pg.log(s) + LOG_SQRT_TAU)
        return pg.where(z == 0, log_z, value)  # -inf, and infinitely steep

    def _tail(self, z: Tensor, s: Tensor) -> Tail:
        return _normal_tail(pg.log(z) / s).starting(z, True, 0.0)


@dataclass(frozen=True, eq=False)
class WeibullMin(Continuous):
    """The Weibull distribution, whose `sf` is exp(-x ** c)."""

    c: ArrayLike
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _support = _HALF_LINE

    def _log_regular(self, z: Tensor, c: Tensor) -> Tensor:
        return pg.log(c) - z**c

    def _powers(self, z: Tensor, c: Tensor) -> list[Power]:
        return [Power(z, c - 1)]

    def _tail(self, z: Tensor, c: Tensor) -> Tail:
        hazard = z**c
        is_lower = hazard < 1e-18  # it then equals the mass below z, and may underflow
        log_mass = pg.where(is_lower, c * pg.log(z), -hazard)
        onset = -pg.expm1(-power_of_zero(z, c, logs=0))
        return Tail(pg.where(z == 0, onset, pg.exp(log_mass)), log_mass, is_lower)


@dataclass(frozen=True, eq=False)
class T(Continuous):
    """Student's t distribution, with `df` degrees of freedom."""

    df: ArrayLike
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _precision = pg.float64

    def _log_regular(self, z: Tensor, df: Tensor) -> Tensor:
        df = _finite(df)
        height = log_rising(df / 2, pg.full_like(df, 0.5)) - pg.log(math.pi * df) / 2
        return height - (df + 1) / 2 * _log1p_square(z / pg.sqrt(df))

    def _tail(self, z: Tensor, df: Tensor) -> Tail:
        # z² / (df + z²) has a beta distribution, whose kernel is |z| times our density.
        df, half = _finite(df), pg.full_like(df, 0.5)
        fraction, is_far = beta_fraction(df / 2, half, df, z * z)
        log_share = self._log_regular(z, df) - pg.log(2 * fraction)
        log_far, central = pg.log(plain_abs(z)) + log_share, 0.5 + z * pg.exp(log_share)
        return Tail(
            pg.where(is_far, pg.exp(log_far), central),
            pg.where(is_far, log_far, pg.log(central)),
            ~is_far | (z < 0),
        )


def _finite(df: Tensor) -> Tensor:
    """Degrees of freedom, with a number for infinity that is as good to rounding."""
    return pg.where(df == math.inf, 1e30, df)


@dataclass(frozen=True, eq=False)
class Gamma(Continuous):
    """The gamma distribution, with shape `a` and rate 1 / scale."""

    a: ArrayLike
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _support, _precision = _HALF_LINE, pg.float64

    def _log_regular(self, z: Tensor, a: Tensor) -> Tensor:
        return -z - gammaln(a)

    def _powers(self, z: Tensor, a: Tensor) -> list[Power]:
        return [Power(z, a - 1)]

    def _tail(self, z: Tensor, a: Tensor) -> Tail:
        return gamma_tail(a, z)


@dataclass(frozen=True, eq=False)
class Chi2(Continuous):
    """The chi-squared distribution, with `df` degrees of freedom."""

    df: ArrayLike
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _support, _precision = _HALF_LINE, pg.float64

    def _log_regular(self, z: Tensor, df: Tensor) -> Tensor:
        return -z / 2 - (gammaln(df / 2) + math.log(2))

    def _powers(self, z: Tensor, df: Tensor) -> list[Power]:
        return [Power(z / 2, df / 2 - 1)]

    def _tail(self, z: Tensor, df: Tensor) -> Tail:
        return gamma_tail(df / 2, z / 2)


@dataclass(frozen=True, eq=False)
class Beta(Continuous):
    """The beta distribution, on [loc, loc + scale]."""

    a: ArrayLike
    b: ArrayLike
    loc: ArrayLike = 0.0
    scale: ArrayLike = 1.0
    _support, _precision = _UNIT_INTERVAL, pg.float64

    def _log_regular(self, z: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -log_beta(a, b)

    def _powers(self, z: Tensor, a: Tensor, b: Tensor) -> list[Power]:
        return [Power(z, a - 1), Power(z, b - 1, of_complement=True)]

    def _tail(self, z: Tensor, a: Tensor, b: Tensor) -> Tail:
        return beta_tail(a, b, z)
