"""Fourier transforms, by XLA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

Array = Any


def _row_major(x: Array) -> Array:
    """XLA may pick another layout to suit a matrix product, and its CPU transform then fails."""
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def _kernel(transform: Callable[..., Array], x: Array, axes: tuple[int], **params: Any) -> Array:
    rows = _row_major(jnp.moveaxis(x, axes[0], -1))
    return jnp.moveaxis(_row_major(transform(rows, **params)), -1, axes[0])


KERNELS: dict[str, Callable[..., Any]] = {
    "fft": lambda x, inverse, **rest: _kernel(jnp.fft.ifft if inverse else jnp.fft.fft, x, **rest),
    "rfft": lambda x, **params: _kernel(jnp.fft.rfft, x, **params),
    "irfft": lambda x, **params: _kernel(jnp.fft.irfft, x, **params),
}
