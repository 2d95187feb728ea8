"""The matrix exponential."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.ops.linalg.matrices import MatrixOp, adjoint

if TYPE_CHECKING:
    from plugrad import Tensor


def _frechet(a: Tensor, direction: Tensor) -> Tensor:
    """The derivative of expm at A along E is the corner of expm([[A, E], [0, A]])."""
    n = a.shape[-1]
    # It is linear in E, and a large E would only force needless squarings.
    size = pg.sum(pg.abs(direction.detach()), axis=(-2, -1), keepdims=True)
    size = pg.where(size == 0, 1, size)
    rows = [[a, direction / size], [pg.zeros_like(a), a]]
    block = pg.concat([pg.concat(row, axis=-1) for row in rows], axis=-2)
    return expm(block)[..., :n, n:] * size


expm = MatrixOp(
    "expm",
    lambda a: a.like(),
    jvp=lambda tangents, out, a: _frechet(a, tangents[0]),
    vjp=lambda g, out, a: _frechet(adjoint(a), g),
)
