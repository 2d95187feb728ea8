"""The distributions of counts.

The `log_*` formulas take the logarithms of probabilities, so that logits can use them too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import gammaln
from plugrad.special.incomplete import beta_tail, gamma_tail
from plugrad.special.stirling import log_beta
from plugrad.special.tails import Tail
from plugrad.stats.univariate import Discrete


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """weight * logarithm, but 0, with no derivative, where that is 0 times infinity."""
    return pg.where((weight == 0) & pg.isinf(logarithm), 0, weight * logarithm)


def log_bernoulli(k: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    return weighted(k, log_p) + weighted(1 - k, log_q)


def log_binomial(k: Tensor, n: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    log_ways = -pg.log1p(n) - log_beta(k + 1, n - k + 1)
    return log_ways + weighted(k, log_p) + weighted(n - k, log_q)


def log_negative_binomial(k: Tensor, n: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """Of `k` failures before the `n`th success."""
    log_ways = pg.where(k == 0, 0, -pg.log(k) - log_beta(k, n))
    return log_ways + weighted(n, log_p) + weighted(k, log_q)


def log_poisson(k: Tensor, mean: Tensor) -> Tensor:
    return weighted(k, pg.log(mean)) - mean - gammaln(k + 1)


def _is_probability(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


@dataclass(frozen=True, eq=False)
class Bernoulli(Discrete):
    """1 with probability `p`, and otherwise 0."""

    p: ArrayLike
    loc: ArrayLike = 0
    _precision = pg.float32

    def _is_valid(self, p: Tensor) -> Tensor:
        return _is_probability(p)

    def _highest(self, *shapes: Tensor) -> float:
        return 1

    def _log_density(self, k: Tensor, p: Tensor) -> Tensor:
        return log_bernoulli(k, pg.log(p), pg.log1p(-p))

    def _tail(self, k: Tensor, p: Tensor) -> Tail:
        mass = pg.where(p < 0.5, p, 1 - p)
        return Tail(mass, pg.log(mass), p >= 0.5)


@dataclass(frozen=True, eq=False)
class Binom(Discrete):
    """The number of successes in `n` trials, of probability `p` each."""

    n: ArrayLike
    p: ArrayLike
    loc: ArrayLike = 0

    def _is_valid(self, n: Tensor, p: Tensor) -> Tensor:
        return (n >= 0) & (n == pg.floor(n)) & _is_probability(p)

    def _highest(self, *shapes: Tensor) -> Tensor:
        return shapes[0]

    def _log_density(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return log_binomial(k, n, pg.log(p), pg.log1p(-p))

    def _tail(self, k: Tensor, n: Tensor, p: Tensor) -> Tail:
        return beta_tail(k + 1, n - k, p).mirrored()


@dataclass(frozen=True, eq=False)
class Nbinom(Discrete):
    """The number of failures before `n` successes, of probability `p` each. `n` may be real."""

    n: ArrayLike
    p: ArrayLike
    loc: ArrayLike = 0

    def _is_valid(self, n: Tensor, p: Tensor) -> Tensor:
        return (n > 0) & (p > 0) & (p <= 1)

    def _log_density(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return log_negative_binomial(k, n, pg.log(p), pg.log1p(-p))

    def _tail(self, k: Tensor, n: Tensor, p: Tensor) -> Tail:
        return beta_tail(n, k + 1, p)


@dataclass(frozen=True, eq=False)
class Poisson(Discrete):
    """The Poisson distribution, with mean `mu`."""

    mu: ArrayLike
    loc: ArrayLike = 0

    def _is_valid(self, mu: Tensor) -> Tensor:
        return mu >= 0

    def _log_density(self, k: Tensor, mu: Tensor) -> Tensor:
        return pg.where(mu == math.inf, -math.inf, log_poisson(k, mu))

    def _tail(self, k: Tensor, mu: Tensor) -> Tail:
        return gamma_tail(k + 1, mu).mirrored()
