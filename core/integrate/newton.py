"""The linear systems of an implicit step, dense or sparse."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.engine.cell import wrap
from plugrad.engine.host import lent
from plugrad.ops.linalg import solvers
from plugrad.sparse.jacobians import jacobian_entries
from plugrad.sparse.ops import sparse_solve
from plugrad.sparse.pattern import Pattern


@functools.lru_cache(maxsize=16)
def completed(pattern: Pattern) -> Pattern:
    """With the diagonal, and with its transpose, which the adjoint equations have."""
    (rows, columns), diagonal = pattern.places(False), np.arange(pattern.shape[0])
    places = np.r_[rows, columns, diagonal], np.r_[columns, rows, diagonal]
    return Pattern.holding(*places, pattern.shape)[0]


@functools.lru_cache(maxsize=16)
def _on_diagonal(pattern: Pattern) -> np.ndarray:
    is_diagonal: np.ndarray = np.equal(*pattern.places(False))
    return is_diagonal


class Jacobian:
    """Of a function of one vector, at `x`. It is dense unless it has a `completed` pattern."""

    def __init__(self, f: Callable[[Tensor], Tensor], x: Tensor, pattern: Pattern | None) -> None:
        entries = pg.jacfwd(f)(x) if pattern is None else jacobian_entries(f, x, pattern)
        # An infinite entry, as of a square root at 0, would make every step size fail.
        self._entries, self._pattern = pg.where(pg.isfinite(entries), entries, 0), pattern

    def solver(self, shift: Tensor) -> Callable[[Tensor], Tensor]:
        """(I - shift J)⁻¹ on each row. A singular matrix gives NaN, which rejects the step."""
        scaled, pattern = shift * self._entries, self._pattern
        if pattern is None:
            matrix = pg.eye(scaled.shape[0], dtype=scaled.dtype, device=scaled.device) - scaled
            return lambda rows: solvers.solve(matrix, rows.T).T
        values = wrap(lent(_on_diagonal(pattern), scaled.device)).astype(scaled.dtype) - scaled
        return lambda rows: sparse_solve(values, rows.T, pattern=pattern, transposed=False).T
