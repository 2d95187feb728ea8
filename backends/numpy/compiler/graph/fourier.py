"""Fourier transforms of any length, from those that `c/fourier.c` has."""

from __future__ import annotations

import numpy as np

import plugrad as pg
from plugrad.backends.numpy.compiler.graph.pairs import Pair, multiply
from plugrad.backends.numpy.compiler.lowering.fourier import is_smooth, planar_fft


def _scale(n: int, norm: str, inverse: bool) -> float:
    return n**-0.5 if norm == "ortho" else 1 / n if inverse == (norm == "backward") else 1.0


def _along(vector: np.ndarray, axis: int, like: pg.Tensor) -> pg.Tensor:
    shaped = vector.reshape((-1, *[1] * (like.ndim - axis - 1)))
    return pg.asarray(shaped, like.dtype, device=like.device)


def _resized(z: Pair, axis: int, length: int) -> Pair:
    """Cropped, or padded with zeros."""
    missing = length - z.re.shape[axis]
    if missing <= 0:
        return Pair(*(part[(*[slice(None)] * axis, slice(length))] for part in z))
    widths = [(0, missing * (other == axis)) for other in range(z.re.ndim)]
    return Pair(*(pg.pad(part, widths) for part in z))


def _transform(z: Pair, axis: int, inverse: bool, scale: float) -> Pair:
    if inverse:  # exchanging the parts conjugates, up to a factor of i
        return Pair(*_transform(Pair(z.im, z.re), axis, False, scale)[::-1])
    n = int(z.re.shape[axis])
    if is_smooth(n):
        return Pair(*planar_fft.apply(*z, axis=axis, n=n, scale=scale, kind="COMPLEX"))
    # Bluestein's algorithm: jk = (j² + k² - (k - j)²) / 2 makes it a convolution with a chirp.
    length = next(m for m in (c << (2 * n).bit_length() - 3 for c in (5, 6, 8)) if m >= 2 * n)
    chirp, kernel = (
        np.exp(-1j * np.pi * (np.arange(n) ** 2 % (2 * n)) / n),
        np.zeros(length, complex),
    )
    kernel[np.arange(1 - n, n)] = chirp[abs(np.arange(1 - n, n))].conj()
    weights, spectrum = (
        Pair(_along(x.real, axis, z.re), _along(x.imag, axis, z.re))
        for x in (chirp, np.fft.fft(kernel) * (scale / length))
    )
    spread = _transform(_resized(multiply(z, weights), axis, length), axis, False, 1.0)
    convolved = _transform(multiply(spread, spectrum), axis, True, 1.0)
    return multiply(_resized(convolved, axis, n), weights)


def fft(z: Pair, axes: tuple[int], inverse: bool, norm: str) -> Pair:
    return _transform(z, axes[0], inverse, _scale(int(z.re.shape[axes[0]]), norm, inverse))


def rfft(x: pg.Tensor, axes: tuple[int], norm: str) -> Pair:
    (axis,), n = axes, int(x.shape[axes[0]])
    scale = _scale(n, norm, False)
    if n % 2 == 0 and is_smooth(n):
        return Pair(*planar_fft.apply(x, axis=axis, n=n, scale=scale, kind="FROM_REAL"))
    return _resized(_transform(Pair(x, pg.zeros_like(x)), axis, False, scale), axis, n // 2 + 1)


def irfft(z: Pair, axes: tuple[int], n: int, norm: str) -> pg.Tensor:
    (axis,), n = axes, int(n)
    scale = _scale(n, norm, True)
    if n % 2 == 0 and is_smooth(n):
        return planar_fft(*z, axis=axis, n=n, scale=scale, kind="TO_REAL")
    is_mirrored = _along(2 * np.arange(n // 2 + 1) % n > 0, axis, z.re) > 0
    doubled = Pair(pg.where(is_mirrored, 2 * z.re, z.re), pg.where(is_mirrored, 2 * z.im, 0))
    return _transform(_resized(doubled, axis, n), axis, True, scale).re
