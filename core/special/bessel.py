"""Bessel functions of orders 0 and 1. Formulas are numbered as in Abramowitz and Stegun."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.arithmetic import plain_abs
from plugrad.special.operands import evaluated
from plugrad.special.series import Formula, looping, power_series

# With these lengths, each expansion is exact to rounding on its side of _FAR.
_FAR = 25.0
_ASYMPTOTIC_TERMS, _POWER_TERMS, _EVEN_ORDERS = 22, 44, 32
# A power of two, moved from a series' variable to its coefficients, which float32 can then hold.
_SHIFT = 128


def _hankel_coefficients(order: int) -> list[float]:
    ratios = ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS))
    return list(itertools.accumulate(ratios, operator.mul, initial=1.0))


def _modified(x: Tensor, *, order: int, scaled: bool) -> Tensor:
    """I, or with `scaled` I exp(-|x|): the power series 9.6.10, and far out 9.7.1."""
    size = plain_abs(x)
    terms = [
        _SHIFT**k / (math.factorial(k) * math.factorial(k + order)) for k in range(_POWER_TERMS)
    ]
    near = power_series(terms, x * x / (4 * _SHIFT))
    far = power_series(_hankel_coefficients(order), -1 / size) / pg.sqrt(math.tau * size)
    if order:
        near, far = near * x / 2, far * pg.sign(x)
    if scaled:
        return pg.where(size < _FAR, near * pg.exp(-size), far)
    root = pg.exp(size / 2)  # the whole exponential overflows before I does
    return pg.where(size < _FAR, near, far * root * root)


def _oscillating_far(x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """J and Y for large x, by Hankel's expansions 9.2.5 and 9.2.6."""
    coefficients, argument = _hankel_coefficients(order), -1 / (x * x)
    p = power_series(coefficients[::2], argument)
    q = power_series(coefficients[1::2], argument) / x
    # √2 times the cosine and sine of x - π/4, a difference that would round away the phase.
    cosine, sine = pg.sin(x) + pg.cos(x), pg.sin(x) - pg.cos(x)
    if order:
        cosine, sine = sine, -cosine
    scale = pg.sqrt(math.pi * x)
    return (p * cosine - q * sine) / scale, (p * sine + q * cosine) / scale


def _oscillating_near(x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """J and Y by Miller's downward recurrence, normalized by 9.1.46, and Neumann's series 9.1.88.

    It recurs on J(n) n! / (x / 2)ⁿ, which needs no division by x and cannot overflow.
    """
    square = x * x / 4
    shifted = square / _SHIFT

    def descend(state: tuple[Tensor, ...], row: Tensor) -> tuple[tuple[Tensor, ...], None]:
        even, odd, norm, series = state  # the first two are of orders n and n + 1
        n, norm_weight, series_weight = pg.unstack(row)
        norm = (norm + norm_weight * even) * shifted
        series = (series + series_weight * (odd if order else even)) * shifted
        odd = even - square * odd / (n * (n + 1))
        return (odd - square * even / (n * (n - 1)), odd, norm, series), None

    def weights(k: int) -> tuple[float, ...]:
        factorial = math.factorial(2 * k) / _SHIFT**k
        neumann = 1 / (k * (k + 1)) if order else 2 / k
        return 2 * k, 2 / factorial, (-1) ** k * neumann / factorial

    rows = pg.asarray([weights(k) for k in range(_EVEN_ORDERS, 0, -1)], x.dtype, device=x.device)
    zero = pg.zeros_like(x)
    even, odd, norm, series = pg.scan(descend, (zero + 1, zero, zero, zero), rows)[0]
    norm, logarithm = norm + even, pg.log(x / 2) + np.euler_gamma
    if order:
        first, second = x / 2 * odd, x / 2 * ((logarithm - 1) * odd - series) - even / x
    else:
        first, second = even, logarithm * even - series
    return first / norm, 2 / math.pi * second / norm


def _first_kind(x: Tensor, *, order: int) -> Tensor:
    far = _oscillating_far(plain_abs(x), order)[0]
    near = _oscillating_near(x, order)[0]
    return pg.where(pg.abs(x) < _FAR, near, far * pg.sign(x) if order else far)


def _second_kind(x: Tensor, *, order: int) -> Tensor:
    value = pg.where(x < _FAR, _oscillating_near(x, order)[1], _oscillating_far(x, order)[1])
    return pg.where(x == 0, pg.log(x), value)


@functools.cache
def _variant(formula: Formula, **choices: int) -> Formula:
    return looping(functools.partial(formula, **choices))


def i0(x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return evaluated("i0", _variant(_modified, order=0, scaled=False), x)


def i1(x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return evaluated("i1", _variant(_modified, order=1, scaled=False), x)


def i0e(x: ArrayLike, /) -> Tensor:
    """i0(x) * exp(-|x|), which does not overflow."""
    return evaluated("i0e", _variant(_modified, order=0, scaled=True), x)


def i1e(x: ArrayLike, /) -> Tensor:
    """i1(x) * exp(-|x|), which does not overflow."""
    return evaluated("i1e", _variant(_modified, order=1, scaled=True), x)


def j0(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the first kind, of order 0."""
    return evaluated("j0", _variant(_first_kind, order=0), x)


def j1(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the first kind, of order 1."""
    return evaluated("j1", _variant(_first_kind, order=1), x)


def y0(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the second kind, of order 0."""
    return evaluated("y0", _variant(_second_kind, order=0), x)


def y1(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the second kind, of order 1."""
    return evaluated("y1", _variant(_second_kind, order=1), x)
