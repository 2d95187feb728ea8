"""Distributions with a location and a scale."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

import plugrad as pg
from plugrad import random, stats
from plugrad.distributions import constraints
from plugrad.distributions.distribution import Parameter, Parametric
from plugrad.functions.arguments import ArrayLike, ShapeLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import betaln, digamma, ndtri
from plugrad.special.edges import nan_unless, undefined
from plugrad.special.operands import evaluated
from plugrad.stats.continuous import LOG_SQRT_TAU
from plugrad.stats.univariate import Continuous


class Scalar(Parametric):
    """A distribution of real numbers whose density and `cdf` are those of `plugrad.stats`."""

    has_rsample = True

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        raise NotImplementedError

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def log_prob(self, value: ArrayLike) -> Tensor:
        return self._frozen(*self._given.values()).logpdf(self._value(value))

    def cdf(self, value: ArrayLike) -> Tensor:
        return self._frozen(*self._given.values()).cdf(self._value(value))

    def icdf(self, value: ArrayLike) -> Tensor:
        level, *parameters = self._tensors(value)
        level = level + pg.zeros(self.batch_shape, level.dtype, device=level.device)
        x = evaluated("icdf", self._quantile, level, *parameters, at_least=pg.float32)
        return nan_unless(~pg.isnan(x), x)  # for the sake of the derivatives

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        dtype = self._tensors()[0].dtype
        level = random.random(**self._layout(sample_shape, pg.result_type(dtype, pg.float32)))
        # Off 0, where a quantile may be infinite.
        return self.icdf(pg.maximum(level, pg.finfo(level.dtype).eps / 4)).astype(dtype)


class _LocationScale(Scalar):
    """By default a symmetric one, with these values in its standard form."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc, scale = Parameter(), Parameter()
    _standard_variance: float
    _standard_entropy: float

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._standard_variance * self.scale**2

    @property
    def stddev(self) -> Tensor:
        return math.sqrt(self._standard_variance) * self.scale

    def entropy(self) -> Tensor:
        return self._standard_entropy + pg.log(self.scale)

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        loc, scale = parameters
        return loc + scale * self._standard_quantile(level)

    def _standard_quantile(self, level: Tensor) -> Tensor:
        raise NotImplementedError


class Normal(_LocationScale):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    _standard_variance, _standard_entropy = 1.0, 0.5 + LOG_SQRT_TAU

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.norm(*parameters)

    def _standard_quantile(self, level: Tensor) -> Tensor:
        return ndtri(level)

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        loc, scale = self._tensors()
        return loc + scale * random.standard_normal(**self._layout(sample_shape))


class Laplace(_LocationScale):
    """The Laplace, or double exponential, distribution."""

    _standard_variance, _standard_entropy = 2.0, 1 + math.log(2)

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.laplace(*parameters)

    def _standard_quantile(self, level: Tensor) -> Tensor:
        return pg.where(level < 0.5, pg.log(2 * level), -pg.log(2 - 2 * level))


class Cauchy(_LocationScale):
    """The Cauchy distribution, which has no mean."""

    _standard_variance, _standard_entropy = math.inf, math.log(4 * math.pi)

    @property
    def mean(self) -> Tensor:
        return undefined(self.loc, self.scale)

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.cauchy(*parameters)

    def _standard_quantile(self, level: Tensor) -> Tensor:
        # The angle is measured from the nearest of 0, 1/2 and 1, so that it keeps its digits.
        outer = -1 / pg.tan(math.pi * pg.where(level < 0.5, level, -(1 - level)))
        return pg.where(pg.abs(level - 0.5) < 0.25, pg.tan(math.pi * (level - 0.5)), outer)


class Gumbel(_LocationScale):
    """The Gumbel distribution, of maxima."""

    _standard_variance, _standard_entropy = math.pi**2 / 6, 1 + np.euler_gamma

    @property
    def mean(self) -> Tensor:
        return self.loc + np.euler_gamma * self.scale

    def log_prob(self, value: ArrayLike) -> Tensor:
        x, loc, scale = self._tensors(self._value(value))
        z = (x - loc) / scale
        return -z - pg.exp(-z) - pg.log(scale)

    def cdf(self, value: ArrayLike) -> Tensor:
        x, loc, scale = self._tensors(self._value(value))
        return pg.exp(-pg.exp((loc - x) / scale))

    def _standard_quantile(self, level: Tensor) -> Tensor:
        return -pg.log(0 - pg.log(level))  # -0 would turn the slope at 1 around


class StudentT(Scalar):
    """Student's t distribution, with `df` degrees of freedom."""

    arg_constraints: ClassVar = {"df": constraints.positive, **_LocationScale.arg_constraints}
    support = constraints.real
    df, loc, scale = Parameter(), Parameter(), Parameter()

    def __init__(
        self,
        df: ArrayLike,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return pg.where(self.df > 1, self.loc, undefined(*self._tensors()))

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        df = self.df
        unbounded = pg.where(df > 1, math.inf, undefined(*self._tensors()))
        return pg.where(df > 2, self.scale**2 / (1 - 2 / df), unbounded)

    def entropy(self) -> Tensor:
        def formula(half: Tensor, scale: Tensor) -> Tensor:
            spread = (half + 0.5) * (digamma(half + 0.5) - digamma(half))
            return spread + pg.log(2 * half) / 2 + betaln(half, 0.5) + pg.log(scale)

        return evaluated("StudentT", formula, self.df / 2, self.scale)

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.t(*parameters)

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        df, loc, scale = self._tensors()
        layout = self._wide_layout(sample_shape)
        z = random.standard_normal(**layout) / pg.sqrt(random.gamma(df / 2, 2 / df, **layout))
        return loc + scale * z.astype(df.dtype)


class Uniform(Scalar):
    """The uniform distribution on [low, high)."""

    arg_constraints: ClassVar = {"low": constraints.real, "high": constraints.real}
    low, high = Parameter(), Parameter()

    def __init__(self, low: ArrayLike, high: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, low=low, high=high)
        if self._validate_args:
            self._require("high - low", self.high - self.low, constraints.positive)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(*self._given.values())

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return undefined(self.low, self.high)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def entropy(self) -> Tensor:
        return pg.log(self.high - self.low)

    def log_prob(self, value: ArrayLike) -> Tensor:
        x, low, high = self._tensors(self._value(value))
        return pg.where(x == high, -math.inf, stats.uniform.logpdf(x, low, high - low))

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        low, high = parameters
        return stats.uniform(low, high - low)

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        low, high = parameters
        return low + (high - low) * level

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        drawn, high = super().rsample(sample_shape), pg.stop_gradient(self.high)
        # Rounding can reach `high`, which has no density. Step back, and keep the derivative.
        gap = high - pg.nextafter(high, -math.inf)
        return drawn - pg.where(drawn >= high, pg.stop_gradient(drawn) - high + gap, 0)
