"""JAX's special functions. Its own log_ndtr is less accurate than the core's decomposition."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri

Array = Any


def _digamma(x: Array) -> Array:
    return jnp.where(x == 0, -1 / x, lax.digamma(x))  # XLA gives NaN at this pole


def _positive_polygamma(x: Array, order: int) -> Array:
    """XLA's underflows for large x, where the asymptotic series is exact."""
    series = 1 + order / (2 * x) * (1 + (order + 1) / (6 * x))
    far = -math.gamma(order) * series * (-1 / x) ** order
    return jnp.where(x > 1e4 * order, far, lax.polygamma(jnp.full_like(x, order), x))


def _polygamma(x: Array, order: int) -> Array:
    """XLA's is wrong below about -9, so reflect: ψ(x) = ψ(1 - x) - π cot(πx), differentiated."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    fraction = wide - jnp.round(wide)
    reflects = (wide < 0) & (fraction != 0)
    direct = _positive_polygamma(jnp.where(reflects, 1 - wide, wide), order)
    in_cotangent = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        in_cotangent = in_cotangent.deriv() * [-math.pi, 0, -math.pi]
    cotangent = 1 / jnp.tan(math.pi * fraction)
    periodic = jnp.polyval(jnp.asarray(in_cotangent.coef[::-1], wide.dtype), cotangent)
    return jnp.where(reflects, (-1) ** order * direct - periodic, direct).astype(x.dtype)


def _ndtri(p: Array) -> Array:
    return ndtri(p.astype(jnp.promote_types(p.dtype, jnp.float32))).astype(p.dtype)


KERNELS: dict[str, Callable[..., Array]] = {
    "erf": lax.erf,
    "erfc": lax.erfc,
    "gammaln": lax.lgamma,
    "digamma": _digamma,
    "polygamma": _polygamma,
    "ndtri": _ndtri,
}
