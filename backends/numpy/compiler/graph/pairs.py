"""Complex arithmetic on pairs of real arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.extend import get_op


class Pair(NamedTuple):
    re: pg.Tensor
    im: pg.Tensor


def multiply(a: Pair, b: Pair, product: Callable[..., pg.Tensor] = pg.multiply) -> Pair:
    return Pair(
        product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re)
    )


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which neither overflows nor underflows on the way."""
    is_flat = abs(b.re) >= abs(b.im)
    large, small = pg.where(is_flat, b.re, b.im), pg.where(is_flat, b.im, b.re)
    first, second = pg.where(is_flat, a.re, a.im), pg.where(is_flat, a.im, a.re)
    ratio = pg.where(large == 0, 0, small / large)
    scale = pg.where(large == 0, 0, large + small * ratio)
    im = (second - first * ratio) / scale
    return Pair((first + second * ratio) / scale, pg.where(is_flat, im, -im))


def masked_multiply(a: Pair, b: Pair, both: bool) -> Pair:
    vanishes = (a.re == 0) & (a.im == 0)
    if both:
        vanishes = vanishes | ((b.re == 0) & (b.im == 0))
    return Pair(*(pg.where(vanishes, 0, part) for part in multiply(a, b)))


def _scaled(size: pg.Tensor, factor: pg.Tensor) -> pg.Tensor:
    """An infinite size leaves a zero part zero."""
    return pg.where(factor == 0, factor, size * factor)


def exp(z: Pair) -> Pair:
    return Pair(pg.exp(z.re) * pg.cos(z.im), _scaled(pg.exp(z.re), pg.sin(z.im)))


def log(z: Pair) -> Pair:
    large, small = pg.maximum(abs(z.re), abs(z.im)), pg.minimum(abs(z.re), abs(z.im))
    near_one = pg.log1p((large - 1) * (large + 1) + small * small) / 2
    is_near = (large > 0.5) & (large < 2)
    return Pair(pg.where(is_near, near_one, pg.log(pg.hypot(*z))), pg.atan2(z.im, z.re))


def sqrt(z: Pair) -> Pair:
    large = pg.sqrt(abs(z.re) / 2 + pg.hypot(*z) / 2)
    small = pg.where(large == 0, 0, abs(z.im) / (2 * large))
    im = pg.where(z.re < 0, large, small)
    return Pair(pg.where(z.re < 0, small, large), pg.where((z.im < 0) | (1 / z.im < 0), -im, im))


def astype(x: Pair | pg.Tensor, dtype: np.dtype[Any], weak: bool) -> Pair:
    parts = x if isinstance(x, Pair) else (x, pg.zeros_like(x))
    return Pair(*(part.astype(np.finfo(dtype).dtype) for part in parts))


def sin(z: Pair) -> Pair:
    return Pair(_scaled(pg.cosh(z.im), pg.sin(z.re)), pg.cos(z.re) * pg.sinh(z.im))


def cos(z: Pair) -> Pair:
    return Pair(pg.cos(z.re) * pg.cosh(z.im), _scaled(pg.sinh(z.im), -pg.sin(z.re)))


def _woven(upper: pg.Tensor, lower: pg.Tensor) -> pg.Tensor:
    """The rows of two matrices, in turn."""
    return pg.stack([upper, lower], axis=-2).flatten(-3, -2)


def _embedded(a: Pair) -> pg.Tensor:
    """The real matrix in which each element is a block of 2 x 2 that multiplies as it does."""
    return _woven(_woven(a.re.mT, -a.im.mT).mT, _woven(a.im.mT, a.re.mT).mT)


def _solved(name: str, a: Pair, b: Pair, **params: bool) -> Pair:
    x = get_op(name)(_embedded(a), _woven(*b), **params)
    return Pair(x[..., ::2, :], x[..., 1::2, :])


def solve(a: Pair, b: Pair) -> Pair:
    return _solved("solve", a, b)


def solve_triangular(a: Pair, b: Pair, lower: bool, unit_diagonal: bool) -> Pair:
    """The embedding is triangular only if the diagonal is real, so make that 1."""
    if not unit_diagonal:
        diagonal = Pair(*(pg.linalg.diagonal(part)[..., None] for part in a))
        a, b = divide(a, diagonal), divide(b, diagonal)
    a = Pair(*(pg.tril(part, k=-1) if lower else pg.triu(part, k=1) for part in a))
    return _solved("solve_triangular", a, b, lower=lower, unit_diagonal=True)


def cholesky(a: Pair) -> Pair:
    factor = get_op("cholesky")(_embedded(a))
    return Pair(factor[..., ::2, ::2], pg.tril(factor[..., 1::2, ::2], k=-1))
