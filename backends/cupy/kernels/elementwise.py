"""Elementwise ops: CuPy's ufuncs where they agree with NumPy's, and our own CUDA elsewhere."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import cupy
import cupyx.scipy.special
import numpy as np

from plugrad.backends.cupy.compiler.source import in_namespace
from plugrad.backends.cupy.kernels.precision import HALVES, in_float32, widened
from plugrad.backends.fusion.expressions import C_TYPES, spell

Array = Any

_UFUNCS = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_or bitwise_xor
    ceil conj copysign cos cosh divide equal exp expm1 floor hypot less less_equal log log10 log1p
    log2 maximum minimum multiply negative not_equal signbit sin sinh sqrt subtract tan tanh trunc
"""
_SPECIAL = "digamma erf erfc erfinv gammaln log_ndtr ndtr ndtri"

# CuPy's `//` is floor(x / y), which makes 1 // 0.1 ten instead of nine, and its `%` is built on
# that. Its shifts are C's, undefined past the width. It has no Threefry.
_GENERATED = "bitwise_left_shift bitwise_right_shift floor_divide random_bits remainder"


@functools.cache
def _generate(op: str, dtype: np.dtype[Any]) -> Callable[..., Array]:
    """The op as `jit` spells it, in a kernel that serves every shape."""
    body = f"return {spell(op, dtype, ['x', 'y'])};"
    c_type = C_TYPES[dtype]
    return cupy.ElementwiseKernel(
        f"{dtype} x, {dtype} y",
        f"{dtype} z",
        "z = plugrad::apply(x, y)",
        f"plugrad_{op}",
        preamble=in_namespace(f"PG_INLINE {c_type} apply({c_type} x, {c_type} y) {{ {body} }}"),
    )


def _generated(op: str) -> Callable[..., Array]:
    return in_float32(lambda x, y: _generate(op, x.dtype)(x, y))


def _power(x: Array, y: Array) -> Array:
    # The core raises for a negative integer exponent, in its own words.
    return cupy.power(x, cupy.maximum(y, 0) if y.dtype.kind == "i" else y)


def _complex(real: Array, imag: Array) -> Array:
    real, imag = widened(real), widened(imag)
    shape = np.broadcast_shapes(real.shape, imag.shape)
    result = cupy.empty(shape, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


def _astype(x: Array, dtype: np.dtype[Any], weak: bool) -> Array:
    if x.dtype == dtype:
        return x
    x = widened(x)  # CUDA's half types convert to and from float, but not every other type
    if dtype in HALVES and x.dtype.kind != "f":
        x = x.astype(np.float64)
    return x.astype(dtype, copy=False)


def _where(condition: Array, x: Array, y: Array) -> Array:
    """CuPy has no loop for bfloat16, and would answer in float32. Choosing needs only the bits."""
    if x.dtype in HALVES:
        return cupy.where(condition, x.view(np.uint16), y.view(np.uint16)).view(x.dtype)
    return cupy.where(condition, x, y)


def _nextafter(x: Array, y: Array) -> Array:
    """On the bits, because CuPy compiles float32 arithmetic to flush subnormals to zero."""
    signed = np.dtype(f"int{8 * x.dtype.itemsize}")
    bits, goal = x.view(signed), y.view(signed)
    sign = np.iinfo(signed).min
    size, goal_size = bits & ~sign, goal & ~sign
    inward = ((bits ^ goal) < 0) | (goal_size < size)
    step = cupy.where(size == 0, (goal & sign) | 1, cupy.where(inward, bits - 1, bits + 1))
    arrived = (bits == goal) | ((size | goal_size) == 0)
    return _where((x != x) | (y != y), x + y, cupy.where(arrived, goal, step).view(x.dtype))


KERNELS: dict[str, Callable[..., Array]] = {
    **{name: getattr(cupy, name) for name in _UFUNCS.split()},
    **{name: in_float32(getattr(cupyx.scipy.special, name)) for name in _SPECIAL.split()},
    **{name: _generated(name) for name in _GENERATED.split()},
    "polygamma": in_float32(lambda x, order: cupyx.scipy.special.polygamma(cupy.asarray(order), x)),
    "pow": _power,
    "round": cupy.rint,
    "where": _where,
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "complex": _complex,
    "astype": _astype,
    "nextafter": _nextafter,
}
