"""Functions that ONNX lacks, or that runtimes have only up to float32, in terms of the rest."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.exporting.onnx.translate import formula
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import special
from plugrad.ops.indexing import pick_along_axis
from plugrad.ops.precision import in_full_precision
from plugrad.special.stirling import LARGE, stirling_error

_in_float64 = functools.partial(formula, only=lambda dtype: dtype == dtypes.float64)


def _signed_like(x: Tensor, size: Tensor) -> Tensor:
    return size * (1 - 2 * pg.signbit(x).astype(x.dtype))


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """From the constant term up."""
    *rest, second, last = map(float, coefficients)
    return functools.reduce(lambda total, c: total * x + c, rest[::-1], last * x + second)


@formula("signbit")
def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@formula("copysign")
def _copysign(x: Tensor, y: Tensor) -> Tensor:
    return _signed_like(y, abs(x))


@formula("pow", only=lambda dtype: dtypes.KINDS[dtype] != "f")
def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """Runtimes go through floats, which round."""

    def step(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        total, square, bits = state
        return pg.where(bits & 1 == 1, total * square, total), square * square, bits >> 1

    x, exponent = pg.broadcast_arrays(x, exponent)
    start = pg.ones_like(x), x, exponent
    power: Tensor = pg.while_loop(lambda state: pg.any(state[2] > 0), step, start)[0]
    return power


@formula("searchsorted")
def _searchsorted(rows: Tensor, values: Tensor, side: str) -> Tensor:
    """Bisection, which settles the bits of each position from the highest."""
    size, found = rows.shape[-1], pg.zeros_like(values, pg.int64)
    for bit in reversed(range(size.bit_length())):
        count = pg.minimum(found + 2**bit, size)
        last = pick_along_axis(rows, count - 1, rows.ndim - 1)
        if side == "left":
            precedes = (last < values) | (pg.isnan(values) & ~pg.isnan(last))
        else:
            precedes = (last <= values) | pg.isnan(values)
        found = pg.where(precedes, count, found)
    return found


@formula("expm1")
@in_full_precision
def _expm1(x: Tensor) -> Tensor:
    half = pg.tanh(x / 2)
    return pg.where(abs(x) > 0.5, pg.exp(x) - 1, 2 * half / (1 - half))


@formula("log1p")
@in_full_precision
def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x (Goldberg, 1991, theorem 4)."""
    rounded = 1 + x
    return pg.where((rounded != 1) & (x != math.inf), pg.log(rounded) * (x / (rounded - 1)), x)


@formula("atan2")
@in_full_precision
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    slope = pg.where(abs(y) == abs(x), pg.sign(abs(y)), abs(y / x))  # for 0 / 0 and ∞ / ∞
    angle = pg.atan(slope)
    return _signed_like(y, pg.where(pg.signbit(x), math.pi - angle, angle))


@_in_float64("tan")
def _tan(x: Tensor) -> Tensor:
    return pg.sin(x) / pg.cos(x)


@_in_float64("atan")
def _atan(x: Tensor) -> Tensor:
    """The float32 result, plus the tangent of what it misses."""
    is_steep = abs(x) > 1
    slope = pg.where(is_steep, 1 / abs(x), abs(x))
    rough = pg.atan(slope.astype(pg.float32)).astype(x.dtype)
    reached = pg.tan(rough)
    angle = rough + (slope - reached) / (1 + slope * reached)
    return _signed_like(x, pg.where(is_steep, math.pi / 2 - angle, angle))


@_in_float64("asin")
def _asin(x: Tensor) -> Tensor:
    return pg.atan(x / pg.sqrt((1 - x) * (1 + x)))


@_in_float64("acos")
def _acos(x: Tensor) -> Tensor:
    return 2 * pg.atan(pg.sqrt((1 - x) / (1 + x)))


@_in_float64("cosh")
def _cosh(x: Tensor) -> Tensor:
    root = pg.exp(abs(x) / 2)  # e ** x overflows before its half does
    return (0.5 * root) * root + 0.5 / root / root


@_in_float64("sinh")
def _sinh(x: Tensor) -> Tensor:
    return pg.tanh(x) * pg.cosh(x)


@_in_float64("asinh")
def _asinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = pg.log1p(size + size * size / (1 + pg.sqrt(1 + size * size)))
    return _signed_like(x, pg.where(size > 1e9, pg.log(size) + math.log(2), near))


@_in_float64("acosh")
def _acosh(x: Tensor) -> Tensor:
    near = pg.log1p((x - 1) + pg.sqrt(x - 1) * pg.sqrt(x + 1))
    return pg.where(x > 1e9, pg.log(x) + math.log(2), near)


@_in_float64("atanh")
def _atanh(x: Tensor) -> Tensor:
    return _signed_like(x, 0.5 * pg.log1p(2 * abs(x) / (1 - abs(x))))


@_in_float64("erf")
def _erf(x: Tensor) -> Tensor:
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    near = x * _polynomial(series, x * x) * (2 / math.sqrt(math.pi))
    return pg.where(abs(x) >= 0.5, _signed_like(x, 1 - special.erfc(abs(x))), near)


_KNEE = 3.75


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Of (1 + 2x) exp(x²) erfc(x) in t = (x - k) / (x + k) (Shepherd and Laframboise, 1981)."""

    def smooth(t: Any) -> Any:
        x = _KNEE * (1 + t) / (1 - t)
        return (1 + 2 * x) * scipy.special.erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, degree)))


def _scaled_erfc(x: Tensor) -> Tensor:
    """exp(x²) erfc(x), for x ≥ 0."""
    coefficients = _erfc_coefficients(22 if x.dtype == pg.float64 else 10)
    return _polynomial(coefficients, 1 - 2 * _KNEE / (x + _KNEE)) / (1 + 2 * x)


@formula("erfc")
@in_full_precision
def _erfc(x: Tensor) -> Tensor:
    tail = pg.exp(-x * x) * _scaled_erfc(abs(x))
    return pg.where(x < 0, 2 - tail, tail)


def _inverse_erfc(tail: Tensor) -> Tensor:
    """For `tail` up to 1, by Newton's method on its logarithm."""
    target = pg.log(tail)
    t = pg.sqrt(2 * (math.log(2) - target))  # Abramowitz and Stegun, 26.2.23, gives three digits
    numerator = _polynomial([2.515517, 0.802853, 0.010328], t)
    x = (t - numerator / _polynomial([1, 1.432788, 0.189269, 0.001308], t)) * math.sqrt(0.5)
    for _ in range(3 if tail.dtype == pg.float64 else 2):
        scaled = _scaled_erfc(x)
        x = x + (pg.log(scaled) - x * x - target) * scaled * (math.sqrt(math.pi) / 2)
    return pg.where(tail == 0, math.inf, x)


def _inverse_erf(y: Tensor, tail: Tensor) -> Tensor:
    """`tail` is 1 - |y|. Near 0 it lacks y's last digits, which one more step recovers."""
    x = _signed_like(y, _inverse_erfc(tail))
    refined = x - (special.erf(x) - y) * pg.exp(x * x) * (math.sqrt(math.pi) / 2)
    series = y * (math.sqrt(math.pi) / 2) * (1 + math.pi / 12 * (y * y))
    return pg.where(abs(y) < 1e-4, series, pg.where(abs(y) < 0.5, refined, x))


@formula("erfinv")
@in_full_precision
def _erfinv(y: Tensor) -> Tensor:
    return _inverse_erf(y, 1 - abs(y))


@formula("ndtri")
@in_full_precision
def _ndtri(p: Tensor) -> Tensor:
    return math.sqrt(2) * _inverse_erf(2 * p - 1, 2 * pg.minimum(p, 1 - p))


def _angle_from_integer(x: Tensor) -> Tensor:
    return math.pi * (x - pg.round(x))


@formula("gammaln")
def _gammaln(given: Tensor) -> Tensor:
    """Stirling's series, after Γ(x) Γ(1 - x) = π / sin πx and Γ(x + 1) = x Γ(x)."""
    x = given.astype(pg.float64)  # its terms cancel
    z = pg.where(x < 0, 1 - x, x)
    rising = functools.reduce(pg.multiply, [z + k for k in range(int(LARGE))])
    far, passed = pg.where(z < LARGE, z + LARGE, z), pg.where(z < LARGE, pg.log(rising), 0)
    value = (far - 0.5) * (pg.log(far) - 1) + (math.log(math.tau) - 1) / 2
    value = value + stirling_error(far) - passed
    mirrored = pg.log(math.pi / abs(pg.sin(_angle_from_integer(x)))) - value
    return pg.where(x < 0, mirrored, value).astype(given.dtype)


@formula("digamma")
@formula("polygamma")
def _polygamma(given: Tensor, order: int = 0) -> Tensor:
    """The same three steps as `_gammaln`, differentiated `order` + 1 times."""
    x, n = given.astype(pg.float64), order
    z, shift = pg.where(x < 0, 1 - x, x), int(LARGE) + n
    far = z + shift
    bernoulli = scipy.special.bernoulli(16)
    series = [bernoulli[k] * math.factorial(k + n - 1) / math.factorial(k) for k in range(2, 17, 2)]
    value = math.factorial(n - 1) / far**n if n else -pg.log(far)
    value = value + _polynomial(series, far**-2) / far ** (n + 2)
    steps = sum(((z + k) ** -(n + 1) for k in range(shift)), start=0.5 / far ** (n + 1))
    value = (value + float(math.factorial(n)) * steps) * (-1) ** (n + 1)

    slope = np.polynomial.Polynomial([0, 1])  # each derivative of cot is a polynomial in cot
    for _ in range(n):
        slope = slope.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    pole = math.pi ** (n + 1) * _polynomial(list(slope.coef), 1 / pg.tan(_angle_from_integer(x)))
    if n == 0:
        pole = pg.where(x == pg.round(x), math.nan, pole)
    return pg.where(x < 0, (-1) ** n * value - pole, value).astype(given.dtype)
