"""The matrix exponential."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.operands import as_matrices
from plugrad.ops.linalg.matrices import MatrixOp, adjoint, on_diagonal

# By the bits of a float: the degree of the Taylor polynomial, and the norm up to which its backward
# error is below rounding (Al-Mohy and Higham, "Computing the action of the matrix exponential").
_TAYLOR = {32: (12, 1.46), 64: (16, 0.78)}
_BLOCK = 4  # terms. Horner's rule then runs in the fourth power (Paterson and Stockmeyer)


def _norm(a: Tensor) -> Tensor:
    """At least the largest row sum."""
    sizes = abs(pg.real(a)) + abs(pg.imag(a)) if a._spec.kind == "c" else abs(a)
    return pg.max(pg.sum(sizes, axis=-1, keepdims=True), axis=-2, keepdims=True)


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
        result = result + on_diagonal(a).astype(a.dtype) * (1 / math.factorial(lowest))
        result = result @ powers[-1] if lowest else result

    def square_once(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        x, left = state
        return pg.where(left > 0, x @ x, x), left - 1

    return pg.while_loop(lambda state: pg.any(state[1] > 0), square_once, (result, squarings))[0]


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
