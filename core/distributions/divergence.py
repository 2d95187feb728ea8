"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import plugrad as pg
from plugrad.distributions.categories import Categorical, OneHotCategorical
from plugrad.distributions.composite import Independent, LogNormal, TransformedDistribution
from plugrad.distributions.counts import Bernoulli, Binomial, Geometric, Poisson, outcome_term
from plugrad.distributions.distribution import Distribution, Parametric
from plugrad.distributions.gaussian import MultivariateNormal
from plugrad.distributions.half_line import Exponential, Gamma, HalfNormal, Weibull
from plugrad.distributions.real_line import Cauchy, Gumbel, Laplace, Normal, Uniform
from plugrad.distributions.simplex import Beta, Dirichlet, expected_log
from plugrad.distributions.transforms import are_same, sum_last
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.special import digamma, erf, gammaln
from plugrad.special.edges import weighted
from plugrad.special.operands import as_floats, evaluated, is_number
from plugrad.stats.continuous import LOG_SQRT_TAU
from plugrad.stats.multivariate import half_log_determinant, log_multivariate_beta, whitened

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_rules: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[Rule], Rule]:
    """Decorate a function of `(p, q)`, to make it `kl_divergence` for these types."""

    def register(rule: Rule) -> Rule:
        _rules[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of log p - log q under `p`, by the rule for their most specific types."""
    pairs = ((first, second) for first in type(p).__mro__ for second in type(q).__mro__)
    rule = next((_rules[pair] for pair in pairs if pair in _rules), None)
    if rule is None:
        raise _no_formula(p, q)
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events have shapes {p.event_shape} and {q.event_shape}")
    return rule(_beside(p, q), _beside(q, p))


def _no_formula(p: Distribution, q: Distribution, which: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}{which}. "
        "Average p.log_prob(x) - q.log_prob(x) over samples of p, or add one with register_kl"
    )


def _beside(prior: Distribution, other: Distribution) -> Distribution:
    """A distribution made of Python numbers, in the dtype and on the device of another."""
    if not (isinstance(prior, Parametric) and isinstance(other, Parametric)):
        return prior
    if not all(map(is_number, prior._given.values())):
        return prior
    given = {name: other._tensors(x)[0] for name, x in prior._given.items()}
    return prior._with_batch(prior.batch_shape, _given=given)


def _of_gaussians(ratio: Tensor, shift: Tensor | float) -> Tensor:
    return (ratio**2 + shift**2 - 1) / 2 - pg.log(ratio)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    return _of_gaussians(p.scale / q.scale, (p.loc - q.loc) / q.scale)


@register_kl(HalfNormal, HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _of_gaussians(p.scale / q.scale, 0.0)


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(HalfNormal, Normal)
@register_kl(Laplace, Normal)
@register_kl(LogNormal, Normal)
@register_kl(Uniform, Normal)
@register_kl(Weibull, Normal)
def _from_moments(p: Distribution, q: Normal) -> Tensor:
    distance = (p.variance + (p.mean - q.loc) ** 2) / q.variance
    return distance / 2 + pg.log(q.scale) + LOG_SQRT_TAU - p.entropy()


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    mean_distance = math.sqrt(2 / math.pi) * pg.exp(-z * z / 2) + z * erf(z / math.sqrt(2))
    return mean_distance * p.scale / q.scale + pg.log(2 * q.scale) - p.entropy()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, z = p.scale / q.scale, (p.loc - q.loc) / p.scale
    size = pg.where(z < 0, -z, z)  # the result is smooth at 0, where abs would lose its curvature
    return ratio * (size + pg.exp(-size)) - pg.log(ratio) - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return pg.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    linear = shift + np.euler_gamma * (ratio - 1)
    return linear + pg.expm1(gammaln(1 + ratio) - shift) - pg.log(ratio)


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return pg.where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
@register_kl(Exponential, Gamma)
@register_kl(Gamma, Exponential)
@register_kl(Gamma, Gamma)
def _gamma(p: Gamma | Exponential, q: Gamma | Exponential) -> Tensor:
    def formula(a: Tensor, b: Tensor, ratio: Tensor) -> Tensor:
        of_shapes = (a - b) * digamma(a) - gammaln(a) + gammaln(b)
        return of_shapes + a * (ratio - 1) - b * pg.log(ratio)

    shapes = [d.concentration if isinstance(d, Gamma) else 1.0 for d in (p, q)]
    return evaluated("kl_divergence", formula, *shapes, q.rate / p.rate)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    def formula(a: Tensor, b: Tensor) -> Tensor:
        of_norms = log_multivariate_beta(b) - log_multivariate_beta(a)
        return of_norms + pg.sum((a - b) * expected_log(a), -1)

    return evaluated("kl_divergence", formula, p.concentration, q.concentration)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._as_dirichlet(), q._as_dirichlet())


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    own, other = as_floats("kl_divergence", p._lower(), q._lower())
    columns = whitened(own.mT, other if other.ndim == 2 else other[..., None, :, :])
    distance = pg.sum(columns**2, (-2, -1)) + pg.sum(whitened(p.loc - q.loc, other) ** 2, -1)
    volumes = half_log_determinant(other) - half_log_determinant(own)
    return volumes + (distance - p.event_shape[0]) / 2


def _outcome(probability: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's share of a divergence. It is infinite, and steep, if only q rules it out."""
    is_unbounded = (log_q == -math.inf) & (log_p > -math.inf)  # `probability` may have underflowed
    return pg.where(is_unbounded, -math.inf * log_q, outcome_term(probability, log_p - log_q))


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: Bernoulli | Binomial | Geometric, q: Bernoulli | Binomial | Geometric) -> Tensor:
    (p_success, p_failure), (q_success, q_failure) = p._logs(p._chance()), q._logs(q._chance())
    success = _outcome(p.probs, p_success, q_success)
    return success + _outcome(p._failure(), p_failure, q_failure)


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _one_trial(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    message = "kl_divergence: there is no formula for Binomials that differ in total_count"
    raise_if(p.total_count != q.total_count, NotImplementedError, message)
    return weighted(p.total_count, _one_trial(p, q))


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _outcome(p.rate, pg.log(p.rate), pg.log(q.rate)) - p.rate + q.rate


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    if p._categories != q._categories:
        raise ValueError(f"kl_divergence: {p._categories} categories against {q._categories}")
    return pg.sum(_outcome(p.probs, p.logits, q.logits), -1)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_formula(p, q, " over different numbers of axes")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if not are_same(p._map, q._map):
        raise _no_formula(p, q, " with different transforms")
    return kl_divergence(p.base_dist, q.base_dist)
