"""Distributions of probabilities."""

from __future__ import annotations

from typing import ClassVar

import plugrad as pg
from plugrad import random, stats
from plugrad.distributions import constraints
from plugrad.distributions.distribution import Parameter, Parametric
from plugrad.distributions.half_line import above_zero
from plugrad.distributions.real_line import Scalar
from plugrad.functions.arguments import ArrayLike, ShapeLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import digamma
from plugrad.special.operands import evaluated
from plugrad.stats.multivariate import log_dirichlet, log_multivariate_beta
from plugrad.stats.univariate import Continuous


def expected_log(alpha: Tensor) -> Tensor:
    """The mean logarithm of each component of a Dirichlet variable."""
    return digamma(alpha) - digamma(pg.sum(alpha, -1, keepdims=True))


class Dirichlet(Parametric):
    """The Dirichlet distribution, over the last axis of `concentration`."""

    arg_constraints: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    concentration = Parameter()

    def __init__(self, concentration: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.concentration / pg.sum(self.concentration, -1, keepdims=True)

    @property
    def mode(self) -> Tensor:
        alpha = self.concentration
        excess = pg.maximum(alpha - 1, 0)
        places = pg.arange(alpha.shape[-1], device=alpha.device)
        corner = pg.argmax(alpha, -1, keepdims=True) == places
        peak = excess / pg.sum(excess, -1, keepdims=True)
        return pg.where(pg.all(alpha < 1, -1, keepdims=True), corner, peak)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (pg.sum(self.concentration, -1, keepdims=True) + 1)

    def entropy(self) -> Tensor:
        def formula(alpha: Tensor) -> Tensor:
            return log_multivariate_beta(alpha) - pg.sum((alpha - 1) * expected_log(alpha), -1)

        return evaluated("Dirichlet", formula, self.concentration)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return evaluated("Dirichlet", log_dirichlet, self._value(value), *self._given.values())

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        size = self._extended_shape(sample_shape)[:-1]
        return above_zero(random.dirichlet(self.concentration, size))


class Beta(Scalar):
    """The beta distribution. `concentration1` draws it towards 1, and `concentration0` to 0."""

    arg_constraints: ClassVar = dict.fromkeys(
        ["concentration1", "concentration0"], constraints.positive
    )
    support = constraints.unit_interval
    concentration1, concentration0 = Parameter(), Parameter()

    def __init__(
        self,
        concentration1: ArrayLike,
        concentration0: ArrayLike,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    def _as_dirichlet(self) -> Dirichlet:
        both = pg.stack([self.concentration1, self.concentration0], -1)
        return Dirichlet(both, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._as_dirichlet().mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._as_dirichlet().mode[..., 0]

    @property
    def variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return self.mean * (self.concentration0 / total) / (total + 1)

    def entropy(self) -> Tensor:
        return self._as_dirichlet().entropy()

    def _frozen(self, *parameters: Tensor | float) -> Continuous:
        return stats.beta(*parameters)

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        drawn = random.beta(self.concentration1, self.concentration0, **self._layout(sample_shape))
        return pg.minimum(above_zero(drawn), 1 - pg.finfo(drawn.dtype).eps / 2)
