"""The distributions of vectors. The `log_*` formulas take them along the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import plugrad as pg
from plugrad import linalg
from plugrad.engine.autocast import without_autocast
from plugrad.engine.sizes.asking import is_one
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.special import gammaln, xlogy
from plugrad.special.edges import Power, nan_unless, scaled
from plugrad.special.operands import as_floats, evaluated
from plugrad.stats.continuous import LOG_SQRT_TAU
from plugrad.transforms.jit.guards import Guarded


def whitened(residual: Tensor, lower: Tensor) -> Tensor:
    """lower⁻¹ residual. One matrix is solved once, for all the vectors."""
    if lower.ndim > 2:
        residual = pg.broadcast_arrays(residual, lower[..., 0])[0]
        return linalg.solve_triangular(lower, residual[..., None], lower=True)[..., 0]
    columns = residual.reshape((math.prod(residual.shape[:-1]), lower.shape[0])).mT
    return linalg.solve_triangular(lower, columns, lower=True).mT.reshape(residual.shape)


def half_log_determinant(lower: Tensor) -> Tensor:
    """Of a matrix, given its Cholesky factor."""
    return pg.sum(pg.log(linalg.diagonal(lower)), -1)


def log_gaussian(residual: Tensor, lower: Tensor) -> Tensor:
    distance = pg.sum(whitened(residual, lower) ** 2, -1)
    return -distance / 2 - (half_log_determinant(lower) + lower.shape[-1] * LOG_SQRT_TAU)


@without_autocast
def _log_degenerate_gaussian(residual: Tensor, cov: Tensor) -> Tensor:
    """The density within the range of `cov`, by way of a regular matrix that agrees there."""
    cov, eps = (cov + cov.mT) / 2, pg.finfo(cov.dtype).eps
    negligible = eps * (1e6 if cov.dtype == pg.float64 else 1e3)  # SciPy's cut-off
    to_null = pg.eye(cov.shape[-1], dtype=cov.dtype, device=cov.device)
    to_null = to_null - cov @ linalg.pinv(cov, rtol=negligible)
    size = pg.stop_gradient(pg.max(pg.abs(cov), (-2, -1)))
    size = pg.where(size == 0, 1, size)
    regular = log_gaussian(residual, linalg.cholesky(cov + size[..., None, None] * to_null))
    value = regular + pg.round(linalg.trace(to_null)) * (pg.log(size) / 2 + LOG_SQRT_TAU)
    stray = pg.sum((to_null @ residual[..., None]) ** 2, (-2, -1))
    return pg.where(stray > eps * (size + pg.sum(residual**2, -1)), -math.inf, value)


def log_multivariate_beta(alpha: Tensor) -> Tensor:
    return pg.sum(gammaln(alpha), -1) - gammaln(pg.sum(alpha, -1))


def log_dirichlet(x: Tensor, alpha: Tensor) -> Tensor:
    return pg.sum(xlogy(alpha - 1, x), -1) - log_multivariate_beta(alpha)


def _dirichlet(x: Tensor, alpha: Tensor) -> Tensor:
    return _product_of_components(-log_multivariate_beta(alpha), Power(x, alpha - 1))


def log_multinomial_ways(counts: Tensor) -> Tensor:
    return gammaln(pg.sum(counts, -1) + 1) - pg.sum(gammaln(counts + 1), -1)


def _product_of_components(log_regular: Tensor, powers: Power) -> Tensor:
    regular, zeros = powers.split()
    return scaled(pg.prod(zeros, -1), log_regular + pg.sum(regular.log(), -1))


def is_on_simplex(x: Tensor) -> Tensor:
    """Whether vectors are probabilities that sum to 1, to half the digits of their dtype."""
    slack = math.sqrt(pg.finfo(x.dtype).eps)
    return pg.all(x >= 0, -1) & (pg.abs(pg.sum(x, -1) - 1) <= slack)


@dataclass(frozen=True, eq=False)
class MultivariateNormal(Guarded):
    """The normal distribution of vectors. `cov` is a variance, a diagonal or a matrix.

    Unlike SciPy's, it also takes stacks of means and of matrices.
    """

    mean: ArrayLike | None = None
    cov: ArrayLike = 1.0
    allow_singular: bool = False

    def logpdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the density, of the vectors along the last axis."""
        mean = 0.0 if self.mean is None else self.mean
        return evaluated(
            "multivariate_normal", self._log_density, x, mean, self.cov, at_least=pg.float32
        )

    def pdf(self, x: ArrayLike) -> Tensor:
        """The density."""
        return pg.exp(self.logpdf(x))

    def _log_density(self, x: Tensor, mean: Tensor, cov: Tensor) -> Tensor:
        size = (1, *(cov if self.mean is None else mean).shape)[-1]
        if size == 1 and x.ndim < 2:
            x = x[..., None]
        if x.shape[-1:] != (size,) or set(cov.shape[-2:]) - {size}:
            raise ValueError(
                f"multivariate_normal: x of shape {x.shape} and cov of shape {cov.shape} "
                f"do not fit vectors of length {size}"
            )
        if cov.ndim < 2:
            cov = cov * pg.eye(size, dtype=cov.dtype, device=cov.device)
        if self.allow_singular:
            value = _log_degenerate_gaussian(x - mean, cov)
        else:
            value = log_gaussian(x - mean, linalg.cholesky(cov))
        is_stack = mean.ndim > 1 or cov.ndim > 2
        return value if is_stack else value.reshape([n for n in value.shape if not is_one(n)])


@dataclass(frozen=True, eq=False)
class Dirichlet(Guarded):
    """The Dirichlet distribution, with a vector of concentrations `alpha`."""

    alpha: ArrayLike

    def logpdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the density.

        As in SciPy, components lie along the first axis of `x`, and the last may be left out.
        """
        return self._at(x, log_dirichlet)

    def pdf(self, x: ArrayLike) -> Tensor:
        """The density."""
        return self._at(x, _dirichlet)

    def _at(self, x: ArrayLike, formula: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        point, alpha = as_floats("dirichlet", x, self.alpha)
        if alpha.ndim != 1 or not point.ndim or len(alpha) - len(point) not in (0, 1):
            raise ValueError(
                f"dirichlet: alpha must be a vector as long as x, or one longer; "
                f"got shapes {alpha.shape} and {point.shape}"
            )
        raise_if(alpha <= 0, ValueError, "dirichlet: alpha must be positive")
        dtype, (point,) = point.dtype, as_floats("dirichlet", pg.asarray(x, device=point.device))
        if len(point) < len(alpha):
            point = pg.concat([point, 1 - pg.sum(point, 0, keepdims=True)])
        point = pg.moveaxis(point, 0, -1)
        message = "dirichlet: x must not be negative, and must sum to 1 along its first axis"
        raise_if(~is_on_simplex(point), ValueError, message)
        return evaluated("dirichlet", formula, point, alpha).astype(dtype)


@dataclass(frozen=True, eq=False)
class Multinomial(Guarded):
    """The counts of each outcome in `n` trials. It gives NaN unless `p` sums to 1."""

    n: ArrayLike
    p: ArrayLike

    def logpmf(self, x: ArrayLike) -> Tensor:
        """The logarithm of the probability, of the counts along the last axis."""
        return evaluated("multinomial", self._log_mass, x, self.n, self.p)

    def pmf(self, x: ArrayLike) -> Tensor:
        """The probability."""
        return evaluated("multinomial", self._mass, x, self.n, self.p)

    def _log_mass(self, x: Tensor, n: Tensor, p: Tensor) -> Tensor:
        x, is_outside = self._checked(x, n, p)
        return pg.where(is_outside, -math.inf, log_multinomial_ways(x) + pg.sum(xlogy(x, p), -1))

    def _mass(self, x: Tensor, n: Tensor, p: Tensor) -> Tensor:
        x, is_outside = self._checked(x, n, p)
        return pg.where(is_outside, 0, _product_of_components(log_multinomial_ways(x), Power(p, x)))

    def _checked(self, x: Tensor, n: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """The counts, which are NaN for invalid parameters, and whether they are impossible."""
        if not p.ndim or x.shape[-1:] != p.shape[-1:]:
            raise ValueError(
                f"multinomial: x and p need last axes of one length; got {x.shape} and {p.shape}"
            )
        (as_given,) = as_floats("p", pg.asarray(self.p, device=p.device))
        x = nan_unless((is_on_simplex(as_given) & (n >= 0))[..., None], pg.stop_gradient(x))
        return x, pg.any((x < 0) | (x > pg.floor(x)), -1) | (pg.abs(pg.sum(x, -1) - n) > 0)
