"""Distributions of positive numbers."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

import plugrad as pg
from plugrad import random, stats
from plugrad.distributions import constraints
from plugrad.distributions.distribution import Parameter
from plugrad.distributions.real_line import Scalar
from plugrad.functions.arguments import ArrayLike, ShapeLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import digamma, erf, erfinv, gamma, gammaln
from plugrad.special.edges import Power, product
from plugrad.special.operands import evaluated
from plugrad.stats.univariate import Continuous


class Exponential(Scalar):
    """The exponential distribution, with mean 1 / rate."""

    arg_constraints: ClassVar = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate = Parameter()

    def __init__(self, rate: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return pg.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean**2

    def entropy(self) -> Tensor:
        return 1 - pg.log(self.rate)

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.expon(scale=1 / parameters[0])

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        return -pg.log1p(-level) / parameters[0]


class Gamma(Scalar):
    """The gamma distribution, with mean concentration / rate."""

    arg_constraints: ClassVar = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    support = constraints.nonnegative
    concentration, rate = Parameter(), Parameter()

    def __init__(
        self, concentration: ArrayLike, rate: ArrayLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return pg.maximum(self.concentration - 1, 0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def entropy(self) -> Tensor:
        def formula(a: Tensor, rate: Tensor) -> Tensor:
            return a + gammaln(a) + (1 - a) * digamma(a) - pg.log(rate)

        return evaluated("Gamma", formula, self.concentration, self.rate)

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        concentration, rate = parameters
        return stats.gamma(concentration, scale=1 / rate)

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        drawn = random.gamma(self.concentration, 1 / self.rate, **self._layout(sample_shape))
        return above_zero(drawn)


def above_zero(drawn: Tensor) -> Tensor:
    """A sample that underflowed would have an infinite `log_prob`."""
    return pg.maximum(drawn, pg.finfo(drawn.dtype).smallest_normal)


class Chi2(Gamma):
    """The chi-squared distribution, with `df` degrees of freedom."""

    arg_constraints: ClassVar = {"df": constraints.positive}
    df = Parameter()

    def __init__(self, df: ArrayLike, validate_args: bool | None = None) -> None:
        Scalar.__init__(self, validate_args, df=df)

    def _parameter(self, name: str) -> Tensor:
        df = super()._parameter("df")
        return {"df": df, "concentration": df / 2, "rate": pg.full_like(df, 0.5)}[name]

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.chi2(*parameters)


class Weibull(Scalar):
    """The Weibull distribution, whose `cdf` is 1 - exp(-(x / scale) ** concentration)."""

    arg_constraints: ClassVar = {
        "scale": constraints.positive,
        "concentration": constraints.positive,
    }
    support = constraints.positive
    scale, concentration = Parameter(), Parameter()

    def __init__(
        self, scale: ArrayLike, concentration: ArrayLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, scale=scale, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.scale * gamma(1 + 1 / self.concentration)

    @property
    def mode(self) -> Tensor:
        power = 1 / self.concentration
        return pg.where(power < 1, self.scale * (1 - power) ** power, 0)

    @property
    def variance(self) -> Tensor:
        def excess(c: Tensor) -> Tensor:
            return pg.expm1(gammaln(1 + 2 / c) - 2 * gammaln(1 + 1 / c))

        return self.mean**2 * evaluated("Weibull", excess, self.concentration)

    def entropy(self) -> Tensor:
        c = self.concentration
        return np.euler_gamma * (1 - 1 / c) + pg.log(self.scale / c) + 1

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        scale, concentration = parameters
        return stats.weibull_min(concentration, scale=scale)

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        scale, concentration = parameters
        hazard = -pg.log1p(-level)
        return scale * product(pg.zeros_like(scale), [Power(hazard, 1 / concentration)])

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return above_zero(super().rsample(sample_shape))


class _Folded(Scalar):
    """The size of a symmetric variable."""

    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale = Parameter()

    def __init__(self, scale: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale=scale)

    @property
    def mode(self) -> Tensor:
        return pg.zeros_like(self.scale)

    def log_prob(self, value: ArrayLike) -> Tensor:
        x = self._value(value)
        return pg.where(
            x < 0, -math.inf, self._frozen(self._given["scale"]).logpdf(x) + math.log(2)
        )

    def cdf(self, value: ArrayLike) -> Tensor:
        x, scale = self._tensors(self._value(value))
        return pg.where(x < 0, 0, self._standard_cdf(x / scale))

    def _standard_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError


class HalfNormal(_Folded):
    """The size of a normal variable with mean 0."""

    @property
    def mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.scale

    @property
    def variance(self) -> Tensor:
        return (1 - 2 / math.pi) * self.scale**2

    def entropy(self) -> Tensor:
        return pg.log(self.scale) + (1 + math.log(math.pi / 2)) / 2

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.norm(scale=parameters[0])

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return erf(z / math.sqrt(2))

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        return parameters[0] * math.sqrt(2) * erfinv(level)


class HalfCauchy(_Folded):
    """The size of a Cauchy variable centred on 0."""

    @property
    def mean(self) -> Tensor:
        return pg.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return pg.full_like(self.scale, math.inf)

    def entropy(self) -> Tensor:
        return pg.log(math.tau * self.scale)

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.cauchy(scale=parameters[0])

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return 2 / math.pi * pg.atan(z)

    def _quantile(self, level: Tensor, *parameters: Tensor) -> Tensor:
        # The tangent, as a ratio that keeps its digits at both ends.
        return parameters[0] * pg.sin(math.pi / 2 * level) / pg.sin(math.pi / 2 * (1 - level))
