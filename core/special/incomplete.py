"""The regularized incomplete gamma and beta functions, from continued fractions.

Each is a kernel from `stirling` over a fraction, on the side of the mean where that converges.
The beta fraction is that of DiDonato and Morris, "Significant digit computation of the incomplete
beta function ratios" (1992). The lower gamma fraction is its limit for large b, and the upper one
is Legendre's. Near the mean they take about 10 ∛a terms.

With a tiny shape nearly all the mass lies on that side. Its logarithm then comes from a power
series in which every term is of the order of the shape, so that the complement keeps its digits.
"""

from __future__ import annotations

import math

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.arithmetic import masked_multiply
from plugrad.ops.special import digamma, gammaln, power_of_zero
from plugrad.special.edges import nan_unless, scaled, unknown_multiple
from plugrad.special.operands import evaluated
from plugrad.special.series import NEGLIGIBLE, continued_fraction, looping, partial_of
from plugrad.special.stirling import (
    TINY,
    log_beta,
    log_beta_kernel,
    log_gamma_kernel,
    log_rising_slightly,
)
from plugrad.special.tails import Tail


def gammainc(a: ArrayLike, x: ArrayLike, /) -> Tensor:
    """The regularized lower incomplete gamma function, differentiable in `a` and `x`."""
    return evaluated("gammainc", lambda a, x: gamma_tail(a, x).lower(), a, x)


def gammaincc(a: ArrayLike, x: ArrayLike, /) -> Tensor:
    """1 - gammainc(a, x), accurate for large `x`."""
    return evaluated("gammaincc", lambda a, x: gamma_tail(a, x).upper(), a, x)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Tensor:
    """The regularized incomplete beta function, differentiable in `a`, `b` and `x`."""
    return evaluated("betainc", lambda a, b, x: beta_tail(a, b, x).lower(), a, b, x)


def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Tensor:
    """1 - betainc(a, b, x), accurate where it is small."""
    return evaluated("betaincc", lambda a, b, x: beta_tail(a, b, x).upper(), a, b, x)


def _is_lower(a: Tensor, x: Tensor) -> Tensor:
    return x < a + 1


def _is_ordinary(x: Tensor) -> Tensor:
    return (x > 0) & (x < math.inf)


@looping
def _series(a: Tensor, x: Tensor, z: Tensor) -> Tensor:
    """The sum over n ≥ 1 of (x - z)(2x - z)...(nx - z) / (n! (a + n))."""

    def add_term(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        n, total, bound, product = state
        product = product * (x - z / n)
        return n + 1, total + product / (a + n), pg.stop_gradient(bound * (x + z / n)), product

    one, ones = pg.ones((), a.dtype, device=a.device), pg.ones_like(a)
    start = (one, pg.zeros_like(a), ones, ones)
    return pg.while_loop(lambda state: pg.any(state[2] > NEGLIGIBLE), add_term, start)[1]


def _log_mass_of_tiny(a: Tensor, x: Tensor, z: Tensor, is_tiny: Tensor) -> Tensor:
    """What the gamma and beta tails share: log((1 + a series) / Γ(1 + a))."""
    series = _series(*(pg.where(is_tiny, operand, 0) for operand in (a, x, z)))
    return pg.log1p(a * series) - log_rising_slightly(1.0, a)


@looping
def _gamma_fraction(a: Tensor, x: Tensor) -> Tensor:
    is_lower, gap = _is_lower(a, x), a - x + 1

    def terms(m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        share = x / (a + (2 * m - 1))
        below = m + m * share + (a + m) / (a + (2 * m + 1)) * (gap + 2 * m)
        return (
            pg.where(is_lower, 1, a - m),
            pg.where(is_lower, m * (a + (m - 1)) * share * share, m),
            pg.where(is_lower, below, (x - a) + (2 * m + 1)),
        )

    return continued_fraction(pg.where(is_lower, a / (a + 1) * gap, x - a + 1), terms)


def gamma_tail(a: Tensor, x: Tensor) -> Tail:
    """The tail at `x` of the gamma distribution with shape `a`."""
    is_inside = _is_ordinary(a) & _is_ordinary(x)
    is_valid = (a >= 0) & (x >= 0) & ((a != x) | is_inside)
    a, x = nan_unless(is_valid, a), nan_unless(is_valid, x)
    fraction = _gamma_fraction(pg.where(is_inside, a, 1), pg.where(is_inside, x, 0))
    is_lower = _is_lower(a, x)
    is_tiny = is_inside & is_lower & (a < TINY)
    if_tiny = a * pg.log(x) + _log_mass_of_tiny(a, pg.zeros_like(x), x, is_tiny)
    log_mass = pg.where(is_tiny, if_tiny, log_gamma_kernel(a, x) - pg.log(fraction))
    tail = Tail.from_log(log_mass, is_lower)
    onset = power_of_zero(x, a, logs=0) * pg.exp(-gammaln(a + 1)) * (1 - a / (a + 1) * x)
    tail = tail.starting(x, True, onset).emptied(a == 0, False, unknown_multiple(a, a, x))
    return tail.emptied(a == math.inf, True).emptied(x == math.inf, False)


def gamma_quantile_slope(a: Tensor, log_x: Tensor) -> Tensor:
    """How log x must move with `a` for gammainc(a, x) to stay as it is."""
    x = pg.exp(log_x)
    fraction, by_shape = _gamma_fraction(a, x), _gamma_fraction_by_shape(a, x)
    slope_of_log_mass = log_x - digamma(a) - by_shape / fraction
    return pg.where(_is_lower(a, x), -slope_of_log_mass, slope_of_log_mass) / fraction


_gamma_fraction_by_shape = looping(partial_of(_gamma_fraction, 0))


@looping
def _beta_fraction(a: Tensor, b: Tensor, odds: Tensor) -> Tensor:
    x, y = odds / (1 + odds), 1 / (1 + odds)
    gap = a * y - b * x + 1

    def terms(m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        share = x / (a + (2 * m - 1))
        return (
            b - m,
            m * ((a + (m - 1)) * share) * ((a + b + (m - 1)) * share),
            m + m * (b - m) * share + (a + m) / (a + (2 * m + 1)) * (gap + m * (1 + y)),
        )

    return continued_fraction(a / (a + 1) * gap, terms)


def beta_fraction(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """What xᵃ yᵇ / B(a, b) is divided by to give a tail, and whether that is the lower tail.

    Only the ratio of `x` to `y` matters, so either may be the one that is known accurately.
    """
    is_lower = x * (b + 1) < y * (a + 1)
    odds = pg.where(is_lower, x / y, y / x)
    is_inside = _is_ordinary(a) & _is_ordinary(b) & (odds >= 0)
    operands = pg.where(is_lower, a, b), pg.where(is_lower, b, a), odds
    fraction = _beta_fraction(*(pg.where(is_inside, operand, 1) for operand in operands))
    return pg.where(is_inside, fraction, math.nan), is_lower


def beta_tail(a: Tensor, b: Tensor, x: Tensor) -> Tail:
    """The tail at `x` of the beta distribution."""
    is_at_zero, is_at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(is_at_zero & is_at_one)
    x = nan_unless(is_valid, x)
    y, log_norm = 1 - x, log_beta(a, b)

    def onset(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        leading = scaled(power_of_zero(x, a, logs=0), -log_norm)
        return leading * (1 / a + (1 - b) / (a + 1) * x)

    fraction, is_lower = beta_fraction(a, b, x, y)
    near, far = pg.where(is_lower, a, b), pg.where(is_lower, b, a)
    distance = pg.where(is_lower, x, y)
    is_tiny = (near < TINY) & ~pg.isnan(fraction)
    if_tiny = (
        near * pg.where(is_lower, pg.log(x), pg.log1p(-x))
        + (log_rising_slightly(far + 1, near) - pg.log1p(near / far))
        + _log_mass_of_tiny(near, distance, far * distance, is_tiny)
    )
    log_mass = pg.where(is_tiny, if_tiny, log_beta_kernel(a, b, x, y) - pg.log(fraction))
    tail = Tail.from_log(log_mass, is_lower)
    tail = tail.starting(x, True, onset(a, b, x)).starting(y, False, onset(b, a, y))
    # All the mass may lie at one end. The tail jumps there, and elsewhere grows with a shape of 0.
    is_jump = (is_at_zero & (x == 0)) | (is_at_one & (y == 0))
    shape = pg.minimum(a, b)
    growth = pg.where(shape == 0, masked_multiply(shape, x * y, both=True), 0)
    zero = pg.where(is_jump, x * y, growth)
    is_point = (is_at_zero | is_at_one) & is_valid
    return tail.emptied(is_point, (x == 0) | (is_at_one & (y > 0)), unknown_multiple(zero, a, b, x))
