"""Fourier transforms, by XLA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

KERNELS: dict[str, Callable[..., Any]] = {
    "fft": lambda x, axes, inverse, norm: (jnp.fft.ifft if inverse else jnp.fft.fft)(
        x, axis=axes[0], norm=norm
    ),
    "rfft": lambda x, axes, norm: jnp.fft.rfft(x, axis=axes[0], norm=norm),
    "irfft": lambda x, axes, n, norm: jnp.fft.irfft(x, n, axis=axes[0], norm=norm),
}
