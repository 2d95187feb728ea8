"""Fourier transforms, by pocketfft."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

KERNELS: dict[str, Callable[..., Any]] = {
    "fft": lambda x, axes, inverse, norm: (np.fft.ifft if inverse else np.fft.fft)(
        x, axis=axes[0], norm=norm
    ),
    "rfft": lambda x, axes, norm: np.fft.rfft(x, axis=axes[0], norm=norm),
    "irfft": lambda x, axes, n, norm: np.fft.irfft(x, n, axis=axes[0], norm=norm),
}
