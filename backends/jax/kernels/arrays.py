"""JAX's kernels for sorting, running totals and the parts of a float."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Array = Any


def _searchsorted(rows: Array, values: Array, side: str) -> Array:
    search: Callable[..., Array] = functools.partial(jnp.searchsorted, side=side)
    for _ in rows.shape[:-1]:
        search = jax.vmap(search)
    return search(rows, values).astype(jnp.int64)


KERNELS: dict[str, Callable[..., Array]] = {
    "argsort": lambda x: jnp.argsort(x, stable=True).astype(jnp.int64),
    "sort": lambda x: jnp.sort(x, stable=True),
    "searchsorted": _searchsorted,
    "cumulative_sum": lambda x, axis: jnp.cumsum(x, axis, x.dtype),
    "cumulative_prod": lambda x, axis: jnp.cumprod(x, axis, x.dtype),
    "copysign": jnp.copysign,
    "hypot": jnp.hypot,
    "logaddexp": jnp.logaddexp,
    "nextafter": jnp.nextafter,
    "signbit": jnp.signbit,
}
