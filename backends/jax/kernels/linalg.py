"""Linear algebra, by XLA. A matrix that cannot be factored gives NaN; the core raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import linalg

Array = Any


def _nan_unless_finite(function: Callable[..., Array]) -> Callable[..., Array]:
    """For an iterative algorithm, which may never end on NaN and infinity."""

    def kernel(a: Array, **params: Any) -> Array:
        finite = jnp.isfinite(a).all(axis=(-2, -1))

        def choose(x: Array, otherwise: float) -> Array:
            return jnp.where(jnp.expand_dims(finite, range(finite.ndim, x.ndim)), x, otherwise)

        return jax.tree.map(lambda x: choose(x, jnp.nan), function(choose(a, 0), **params))

    return kernel


KERNELS: dict[str, Callable[..., Array]] = {
    "cholesky": lambda a: linalg.cholesky(a, symmetrize_input=False),
    "solve": jnp.linalg.solve,
    "solve_triangular": lambda a, b, lower, unit_diagonal: linalg.triangular_solve(
        a, b, left_side=True, lower=lower, unit_diagonal=unit_diagonal
    ),
    "slogdet": jnp.linalg.slogdet,
    "qr": lambda a, complete: linalg.qr(a, full_matrices=complete),
    "eig": _nan_unless_finite(jnp.linalg.eig),
    "eigh": _nan_unless_finite(lambda a: jnp.linalg.eigh(a, symmetrize_input=False)),
    "svd": _nan_unless_finite(jnp.linalg.svd),
    "svdvals": _nan_unless_finite(jnp.linalg.svdvals),
}
