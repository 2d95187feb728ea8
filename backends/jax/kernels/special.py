"""JAX's special functions. Its own log_ndtr is less accurate than the core's decomposition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri

Array = Any


def _digamma(x: Array) -> Array:
    return jnp.where(x == 0, -1 / x, lax.digamma(x))  # XLA gives NaN at this pole


def _ndtri(p: Array) -> Array:
    return ndtri(p.astype(jnp.promote_types(p.dtype, jnp.float32))).astype(p.dtype)


KERNELS: dict[str, Callable[..., Array]] = {
    "erf": lax.erf,
    "erfc": lax.erfc,
    "erfinv": lax.erf_inv,
    "gammaln": lax.lgamma,
    "digamma": _digamma,
    "polygamma": lambda x, order: lax.polygamma(jnp.full_like(x, order), x),
    "ndtri": _ndtri,
}
