"""Functions that XLA computes with errors of hundreds of units in the last place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri

Array = Any


def _log1p(x: Array) -> Array:
    """For 64 bits, XLA's rational function is made for x > -0.29, but is used down to -0.41."""
    if x.dtype == jnp.float64:
        return jnp.where(x < -0.25, jnp.log(1 + x), jnp.log1p(x))
    return _mended(jnp.log1p(x), 1 + x)


def _mended(logarithm: Array, z: Array) -> Array:
    """XLA finds the real part of a complex log(z) with that `log1p`, of |z|² - 1."""
    if z.dtype != jnp.complex128:
        return logarithm
    square = z.real**2 + z.imag**2
    real = jnp.where((square > 0.5) & (square < 0.7), jnp.log(square) / 2, logarithm.real)
    return lax.complex(real, logarithm.imag)


def _in_base(base: int, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def kernel(x: Array) -> Array:
        if x.dtype != jnp.complex128:
            return function(x)
        natural = _mended(jnp.log(x), x)  # by parts, or an infinite one would make the other NaN
        return lax.complex(natural.real / math.log(base), natural.imag / math.log(base))

    return kernel


def _atanh(x: Array) -> Array:
    """XLA's takes `log1p` of both x and -x. Here its argument is never negative."""
    if x.dtype != jnp.float64:
        return jnp.atanh(x)
    return jnp.copysign(jnp.log1p(2 * abs(x) / (1 - abs(x))) / 2, x)


def _erfinv(x: Array) -> Array:
    """XLA's rounds x², and so loses the distance from 1."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    tail = jnp.copysign(ndtri((1 - abs(wide)) / 2), wide) * math.sqrt(0.5)
    return jnp.where(abs(wide) > 0.5, tail, lax.erf_inv(wide)).astype(x.dtype)


KERNELS: dict[str, Callable[..., Array]] = {
    "log": lambda x: _mended(jnp.log(x), x),
    "log2": _in_base(2, jnp.log2),
    "log10": _in_base(10, jnp.log10),
    "log1p": _log1p,
    "atanh": _atanh,
    "erfinv": _erfinv,
}
