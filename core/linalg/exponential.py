"""The matrix exponential."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.operands import as_matrices
from plugrad.ops.linalg.matrices import MatrixOp, adjoint, as_row, on_diagonal

# By the bits of a float: the degree of the Taylor polynomial, and the norm up to which its backward
# error is below rounding (Al-Mohy and Higham, "Computing the action of the matrix exponential").
_TAYLOR = {32: (12, 1.46), 64: (16, 0.78)}
_BLOCK = 4  # terms. Horner's rule then runs in the fourth power (Paterson and Stockmeyer)


def _size(a: Tensor) -> Tensor:
    """At least the absolute value."""
    return abs(pg.real(a)) + abs(pg.imag(a)) if a._spec.kind == "c" else abs(a)


def _norm(a: Tensor) -> Tensor:
    return pg.max(pg.sum(_size(a), axis=-1, keepdims=True), axis=-2, keepdims=True)


def _scale_and_square(a: Tensor) -> Tensor:
    if not a.size:
        return a
    limits = pg.finfo(a.dtype)
    degree, reach = _TAYLOR[limits.bits]
    is_finite = pg.isfinite(norm := _norm(a))
    halvings = pg.ceil(pg.log2(pg.maximum(pg.where(is_finite, norm, 0) / reach, 1)))
    x = a * pg.where(is_finite, 2**-halvings, math.nan)
    square = x @ x
    powers = [x, square, square @ x, square @ square]
    # Far from normal, the powers shrink faster than the norm says. Needless squarings cost digits.
    first, third, fourth = (_norm(powers[k]) for k in (0, 2, 3))
    radius = pg.maximum(fourth**0.25, pg.minimum(third ** (1 / 3), (fourth * first) ** 0.2))
    most = pg.minimum(halvings, math.log2(limits.max) // (2 * _BLOCK))  # or a power would overflow
    spared = pg.minimum(pg.floor(pg.log2(reach / radius)), most)
    spared = pg.where(spared > 0, spared, 0)
    growth, squarings = 2**spared, halvings - spared
    powers = [power * growth**k for k, power in enumerate(powers, 1)]

    result = powers[-1] * (1 / math.factorial(degree))
    for lowest in reversed(range(0, degree, _BLOCK)):
        for k in reversed(range(1, _BLOCK)):
            result = result + powers[k - 1] * (1 / math.factorial(lowest + k))
        if lowest:
            result = (result + on_diagonal(a).astype(a.dtype) / math.factorial(lowest)) @ powers[-1]
    return _squared(result, squarings)


def _squared(offset: Tensor, times: Tensor) -> Tensor:
    """I + `offset`, squared so many times.

    The 1 of a slow mode would round its offset away. So each 1 is kept apart, for as long as its
    place on the diagonal stays near it.
    """

    def joined(x: Tensor, ones: Tensor) -> Tensor:
        return x + pg.where(on_diagonal(x), ones, 0)

    def square(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x, ones, left = state
        kept = pg.where(_size(as_row(pg.linalg.diagonal(x))) < 0.5, ones, 0)
        x = joined(x, ones - kept)
        return pg.where(left > 0, x @ x + (kept + kept.mT) * x, x), kept, left - 1

    start = offset, pg.ones_like(pg.real(offset[..., :1, :])), times
    return joined(*pg.while_loop(lambda state: pg.any(state[2] > 0), square, start)[:2])


def _frechet(a: Tensor, direction: Tensor) -> Tensor:
    """The derivative of expm at A along E is the corner of expm([[A, E], [0, A]])."""
    n = a.shape[-1]
    # It is linear in E, and a large E would only force needless squarings.
    size = pg.sum(pg.abs(direction.detach()), axis=(-2, -1), keepdims=True)
    size = pg.where(size == 0, 1, size)
    rows = [[a, direction / size], [pg.zeros_like(a), a]]
    block = pg.concat([pg.concat(row, axis=-1) for row in rows], axis=-2)
    return _expm(block)[..., :n, n:] * size


_expm = MatrixOp(
    "expm",
    lambda a: a.like(),
    decomposition=_scale_and_square,
    jvp=lambda tangents, out, a: _frechet(a, tangents[0]),
    vjp=lambda g, out, a: _frechet(adjoint(a), g),
)


def expm(x: ArrayLike, /) -> Tensor:
    """The matrix exponential."""
    return _expm(as_matrices("expm", x, square=True))
