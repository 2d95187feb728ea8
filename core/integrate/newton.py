"""The linear systems of an implicit step."""

from __future__ import annotations

from collections.abc import Callable

import plugrad as pg
from plugrad import Tensor
from plugrad.ops.linalg import solvers


class Jacobian:
    """Of a function of one vector, at `x`."""

    def __init__(self, f: Callable[[Tensor], Tensor], x: Tensor) -> None:
        entries = pg.jacfwd(f)(x)
        # An infinite entry, as of a square root at 0, would make every step size fail.
        self._entries = pg.where(pg.isfinite(entries), entries, 0)

    def solver(self, shift: Tensor) -> Callable[[Tensor], Tensor]:
        """(I - shift J)⁻¹ on each row. A singular matrix gives NaN, which rejects the step."""
        scaled = shift * self._entries
        matrix = pg.eye(scaled.shape[0], dtype=scaled.dtype, device=scaled.device) - scaled
        return lambda rows: solvers.solve(matrix, rows.T).T
