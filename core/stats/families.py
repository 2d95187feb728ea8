"""SciPy's two ways to call a distribution: `gamma.cdf(x, a)` is `gamma(a).cdf(x)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.stats.multivariate import Dirichlet, Multinomial, MultivariateNormal
from plugrad.stats.univariate import Continuous, Discrete, Univariate

P = ParamSpec("P")
Frozen = TypeVar("Frozen")
WithTails = TypeVar("WithTails", bound=Univariate)
WithDensity = TypeVar("WithDensity", bound=Continuous | MultivariateNormal | Dirichlet)
WithMasses = TypeVar("WithMasses", bound=Discrete | Multinomial)


class Family(Generic[P, Frozen]):
    """A class of distributions, whose methods take its parameters after the point."""

    def __init__(self, frozen: Callable[P, Frozen]) -> None:
        self._frozen = frozen
        functools.update_wrapper(self, frozen, ("__doc__", "__module__", "__name__"), ())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Frozen:
        """The distribution with these parameters."""
        return self._frozen(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<the {self._frozen.__name__} family of distributions>"


class Densities(Family[P, WithDensity]):
    def logpdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of the density."""
        return self(*args, **kwargs).logpdf(x)

    def pdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The density."""
        return self(*args, **kwargs).pdf(x)


class Masses(Family[P, WithMasses]):
    def logpmf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self(*args, **kwargs).logpmf(k)

    def pmf(self, k: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of `k`."""
        return self(*args, **kwargs).pmf(k)


class Tails(Family[P, WithTails]):
    def cdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of `x` or less."""
        return self(*args, **kwargs).cdf(x)

    def logcdf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of `cdf`, finite where that underflows."""
        return self(*args, **kwargs).logcdf(x)

    def sf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The probability of more than `x`."""
        return self(*args, **kwargs).sf(x)

    def logsf(self, x: ArrayLike, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        """The logarithm of `sf`, finite where that underflows."""
        return self(*args, **kwargs).logsf(x)


class ContinuousFamily(Densities[P, Continuous], Tails[P, Continuous]):
    """A family with `pdf`, `cdf`, `sf` and their logarithms."""


class DiscreteFamily(Masses[P, Discrete], Tails[P, Discrete]):
    """A family with `pmf`, `cdf`, `sf` and their logarithms."""
