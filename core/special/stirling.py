"""Combinations of log Γ whose large terms cancel. Stirling's series lets them cancel on paper."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.special import digamma, gammaln

TINY = 1e-3  # up to here, `log_rising_slightly` is exact to rounding
LARGE = 10.0  # from here on, the terms below are exact to rounding
# B(2k) / (2k (2k - 1)), for the Bernoulli numbers B
_TERMS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def stirling_error(x: Tensor) -> Tensor:
    """log Γ(x) - ((x - 1/2) log x - x + log √(2π)), for large x."""
    inverse = 1 / x
    square = inverse * inverse
    total = _TERMS[-1] * square
    for term in _TERMS[-2:0:-1]:
        total = (total + term) * square
    return (total + _TERMS[0]) * inverse


def log_rising(x: Tensor, h: Tensor) -> Tensor:
    """log |Γ(x + h) / Γ(x)|."""
    end = x + h
    leading = (x - 0.5) * pg.log1p(h / x) + h * (pg.log(end) - 1)
    far = leading + (stirling_error(end) - stirling_error(x))
    far = pg.where(x == math.inf, h * math.inf, far)
    return pg.where((x >= LARGE) & (end >= LARGE), far, gammaln(end) - gammaln(x))


def log_rising_slightly(x: Tensor | float, h: Tensor) -> Tensor:
    """`log_rising` for x ≥ 1 and tiny h: the integral of digamma, by Gauss's two-point rule."""
    node = 0.5 - math.sqrt(1 / 12)
    return h / 2 * (digamma(x + node * h) + digamma(x + (1 - node) * h))


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """log |Γ(a) Γ(b) / Γ(a + b)|."""
    smaller, larger = pg.where(a < b, a, b), pg.where(a < b, b, a)
    return gammaln(smaller) - log_rising(larger, smaller)


def log_gamma_kernel(a: Tensor, x: Tensor) -> Tensor:
    """log(xᵃ e⁻ˣ / Γ(a)), expanded about its peak at x = a.

    See Loader, "Fast and accurate computation of binomial probabilities" (2000).
    """
    excess = x - a
    log_ratio = pg.where(x < 0.75 * a, pg.log(x / a), pg.log1p(excess / a))
    about_peak = a * log_ratio - excess + pg.log(a / math.tau) / 2 - stirling_error(a)
    cancels = (a >= LARGE) & (x > 1e-9 * a)
    return pg.where(cancels, about_peak, a * pg.log(x) - x - gammaln(a))


def log_beta_kernel(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """log(xᵃ yᵇ / B(a, b)), where y = 1 - x."""
    n = a + b
    return log_gamma_kernel(a, n * x) + log_gamma_kernel(b, n * y) - log_gamma_kernel(n, n)
