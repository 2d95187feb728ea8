"""Shapes, reductions, running totals, sorting and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from plugrad.backends.cupy.kernels.precision import in_float32, widened
from plugrad.backends.fusion.block import LONGEST_FLOAT32_SUM

Array = Any


def _reduction(reduce: Callable[..., Array]) -> Callable[..., Array]:
    """CuPy adds small integers in 64 bits; casting back wraps them as the op requires."""
    return in_float32(lambda x, axes, keepdims: reduce(x, axes, keepdims=keepdims) if axes else x)


def _sum(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """CuPy gives a result as few as 16 threads, and each adds its share in order."""
    is_long = math.prod(x.shape[axis] for axis in axes) > LONGEST_FLOAT32_SUM
    wide = np.promote_types(x.dtype, np.float64) if is_long and x.dtype.kind in "fc" else None
    return cupy.sum(x, axes, dtype=wide, keepdims=keepdims)


def _searchsorted(rows: Array, values: Array, side: str) -> Array:
    rows, values = widened(rows), widened(values)
    result = cupy.empty(values.shape, np.int64)
    for row in np.ndindex(rows.shape[:-1]):
        result[row] = cupy.searchsorted(rows[row], values[row], side=side)
    return result


KERNELS: dict[str, Callable[..., Array]] = {
    "iota": lambda size, device: cupy.arange(size, dtype=np.int64),
    "materialize": lambda x: x.copy(),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast_to": lambda x, shape: cupy.broadcast_to(x, shape),
    "concat": lambda *parts, axis: cupy.concatenate(parts, axis),
    "sum": _reduction(_sum),
    "prod": _reduction(cupy.prod),
    "max": _reduction(cupy.max),
    "min": _reduction(cupy.min),
    # argmax and argmin decompose: CuPy's do not find the first of several NaNs.
    "cumulative_sum": in_float32(lambda x, axis: cupy.cumsum(x, axis)),
    "cumulative_prod": in_float32(lambda x, axis: cupy.cumprod(x, axis)),
    "argsort": lambda x: cupy.argsort(widened(x)).astype(np.int64, copy=False),  # always stable
    "searchsorted": _searchsorted,
    # irfft decomposes: cuFFT's wants the imaginary parts that NumPy's ignores to be zero.
    "fft": lambda x, axes, inverse, norm: (cupy.fft.ifft if inverse else cupy.fft.fft)(
        x, axis=axes[0], norm=norm
    ),
    "rfft": lambda x, axes, norm: cupy.fft.rfft(x, axis=axes[0], norm=norm),
}
