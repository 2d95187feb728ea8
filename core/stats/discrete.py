"""The distributions of counts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import gammaln
from plugrad.special.edges import Power, PowerOfCount, nan_unless
from plugrad.special.incomplete import beta_tail, gamma_tail
from plugrad.special.stirling import log_beta
from plugrad.special.tails import Tail
from plugrad.stats.univariate import Discrete


def log_binomial_ways(k: Tensor, n: Tensor) -> Tensor:
    """Of `k` successes in `n` trials."""
    return -pg.log1p(n) - log_beta(k + 1, n - k + 1)


def log_negative_binomial_ways(k: Tensor, n: Tensor) -> Tensor:
    """Of `k` failures before the `n`th success."""
    return pg.where(k == 0, 0, -pg.log(k) - log_beta(k, n))


def _trials(p: Tensor, successes: Tensor, failures: Tensor) -> list[Power]:
    return [PowerOfCount(p, successes), PowerOfCount(p, failures, of_complement=True)]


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

    def _log_regular(self, k: Tensor, p: Tensor) -> Tensor:
        return pg.zeros((), p.dtype, device=p.device)

    def _powers(self, k: Tensor, p: Tensor) -> list[Power]:
        return _trials(p, k, 1 - k)

    def _tail(self, k: Tensor, p: Tensor) -> Tail:
        p = nan_unless(~pg.isnan(k), p)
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

    def _log_regular(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return log_binomial_ways(k, n)

    def _powers(self, k: Tensor, n: Tensor, p: Tensor) -> list[Power]:
        return _trials(p, k, n - k)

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

    def _log_regular(self, k: Tensor, n: Tensor, p: Tensor) -> Tensor:
        return log_negative_binomial_ways(k, n)

    def _powers(self, k: Tensor, n: Tensor, p: Tensor) -> list[Power]:
        return _trials(p, n, k)

    def _tail(self, k: Tensor, n: Tensor, p: Tensor) -> Tail:
        return beta_tail(n, k + 1, p)


@dataclass(frozen=True, eq=False)
class Poisson(Discrete):
    """The Poisson distribution, with mean `mu`."""

    mu: ArrayLike
    loc: ArrayLike = 0

    def _is_valid(self, mu: Tensor) -> Tensor:
        return mu >= 0

    def _log_regular(self, k: Tensor, mu: Tensor) -> Tensor:
        return -mu - gammaln(k + 1)

    def _powers(self, k: Tensor, mu: Tensor) -> list[Power]:
        return [PowerOfCount(pg.where(mu == math.inf, 1, mu), k)]  # exp(-mu) outweighs any power

    def _tail(self, k: Tensor, mu: Tensor) -> Tail:
        return gamma_tail(k + 1, mu).mirrored()
