"""Linear systems. `a` is (..., n, n) and `b` is (..., n, k)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import align_batch, total
from plugrad.engine.op import MaybeTensors
from plugrad.engine.spec import broadcast_shapes
from plugrad.ops.linalg.matrices import MatrixOp, adjoint, identity_like

if TYPE_CHECKING:
    from plugrad import Tensor


class Solver(MatrixOp):
    """An op that solves `a @ x = b`."""

    def broadcasting(self, a: Tensor, b: Tensor, **params: Any) -> Tensor:
        """Solve with stack axes that only broadcast."""
        stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        n, k = b.shape[-2:]
        b = pg.broadcast_to(b, (*stack, n, k))
        if not stack or math.prod(a.shape[:-2]) != 1:
            return self(pg.broadcast_to(a, (*stack, n, n)), b, **params)
        # One matrix for the whole stack: factor it once, with every right-hand side as a column.
        columns = pg.moveaxis(b, -2, 0).reshape((n, math.prod(stack) * k))
        x = self(a.reshape((n, n)), columns, **params)
        return pg.moveaxis(x.reshape((n, *stack, k)), 0, -2)

    def _batch(self, batched: Sequence[bool], *inputs: Tensor, **params: Any) -> Tensor:
        return self.broadcasting(*align_batch(batched, inputs), **params)


def _solve_jvp(tangents: MaybeTensors, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    da, db = tangents
    return solve(a, total([db, None if da is None else -(da @ x)]))


def _solve_vjp(g: Tensor, x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    gb = solve(adjoint(a), g)
    return -gb @ adjoint(x), gb


solve = Solver("solve", lambda a, b: b.like(), jvp=_solve_jvp, vjp=_solve_vjp)


def triangle(a: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    """The elements of `a` that a triangular solve reads."""
    return pg.tril(a, k=-int(unit_diagonal)) if lower else pg.triu(a, k=int(unit_diagonal))


def _triangular_jvp(
    tangents: MaybeTensors, x: Tensor, a: Tensor, b: Tensor, **params: bool
) -> Tensor:
    da, db = tangents
    change = total([db, None if da is None else -(triangle(da, **params) @ x)])
    return solve_triangular(a, change, **params)


def _triangular_vjp(
    g: Tensor, x: Tensor, a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool
) -> tuple[Tensor, Tensor]:
    gb = solve_triangular(adjoint(a), g, lower=not lower, unit_diagonal=unit_diagonal)
    return triangle(-gb @ adjoint(x), lower, unit_diagonal), gb


solve_triangular = Solver(
    "solve_triangular",
    lambda a, b, lower, unit_diagonal: b.like(),
    jvp=_triangular_jvp,
    vjp=_triangular_vjp,
)

inv = MatrixOp(
    "inv",
    lambda a: a.like(),
    jvp=lambda tangents, out, a: -(out @ tangents[0] @ out),
    decomposition=lambda a: solve(a, identity_like(a)),
)
