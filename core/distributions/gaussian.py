"""The normal distribution of vectors."""

from __future__ import annotations

from typing import ClassVar

import plugrad as pg
from plugrad import linalg, random
from plugrad.distributions import constraints
from plugrad.distributions.distribution import Parameter, Parametric, the_one_given
from plugrad.engine.autocast import without_autocast
from plugrad.functions.arguments import ArrayLike, ShapeLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.stats.continuous import LOG_SQRT_TAU
from plugrad.stats.multivariate import half_log_determinant, log_gaussian


def _inverse_of_lower(lower: Tensor) -> Tensor:
    identity = pg.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return linalg.solve_triangular(lower, pg.broadcast_to(identity, lower.shape), lower=True)


class MultivariateNormal(Parametric):
    """The normal distribution of vectors. Give one of the three matrices.

    Each method factors a covariance or precision anew, so `scale_tril` is the cheapest.
    """

    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True
    loc = Parameter()

    def __init__(
        self,
        loc: ArrayLike,
        covariance_matrix: ArrayLike | None = None,
        precision_matrix: ArrayLike | None = None,
        scale_tril: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrix = the_one_given(
            "MultivariateNormal",
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        super().__init__(validate_args, loc=loc, **matrix)

    def _require(self, name: str, value: ArrayLike, constraint: constraints.Constraint) -> None:
        if constraint is constraints.positive_definite:
            # A factorization that fails says as much as the eigenvalues do, for a fraction.
            linalg.cholesky(pg.stop_gradient(value))
            constraint = constraints.Constraint("symmetric", constraints.is_symmetric, 2)
        super()._require(name, value, constraint)

    def _lower(self) -> Tensor:
        """The Cholesky factor of the covariance, not repeated over the batch."""
        _, matrix = self._tensors()
        if "scale_tril" in self._given:
            return pg.tril(matrix)
        if "covariance_matrix" in self._given:
            return linalg.cholesky(matrix)
        # Reversing both axes turns a lower factor into an upper one: U Uᵀ, whose inverse is L Lᵀ.
        upper = pg.flip(linalg.cholesky(pg.flip(matrix, axis=(-2, -1))), axis=(-2, -1))
        return _inverse_of_lower(upper.mT)

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return pg.broadcast_to(matrix, self.batch_shape + matrix.shape[-2:])

    @property
    def scale_tril(self) -> Tensor:
        """The lower triangular L for which the covariance is L Lᵀ."""
        return self._over_batch(self._lower())

    @property
    @without_autocast
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        lower = self._lower()
        return self._over_batch(lower @ lower.mT)

    @property
    @without_autocast
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverse_of_lower(self._lower())
        return self._over_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return pg.broadcast_to(pg.sum(self._lower() ** 2, -1), self._extended_shape())

    def entropy(self) -> Tensor:
        entropy = half_log_determinant(self._lower()) + self.event_shape[0] * (0.5 + LOG_SQRT_TAU)
        return pg.broadcast_to(entropy, self.batch_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        residual = self._value(value) - self.loc
        return log_gaussian(residual, self._lower().astype(residual.dtype))

    @without_autocast
    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        noise = random.standard_normal(**self._layout(sample_shape))
        return self.loc + pg.einsum("...ij,...j->...i", self._lower(), noise)
