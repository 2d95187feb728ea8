"""Linear systems, inverses and least squares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.autocast import without_autocast
from plugrad.engine.spec import broadcast_shapes
from plugrad.functions.arguments import ArrayLike, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.operands import as_finite_matrices, as_matrices, require_regular
from plugrad.ops.checks import raise_if
from plugrad.ops.linalg import functions, solvers as ops, spectra
from plugrad.ops.linalg.matrices import adjoint, on_diagonal


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _as_system(caller: str, a: ArrayLike, b: ArrayLike, square: bool) -> tuple[Tensor, Tensor, Any]:
    """`a` and `b` as matrices of one dtype, and the index that gives a solution `b`'s form."""
    a, b = as_tensors([a, b])
    dtype = dtypes.promote_pair(a.dtype, b.dtype)
    a = as_matrices(caller, pg.asarray(a, dtype), square)
    columns = b[:, None] if b.ndim == 1 else b
    mismatch = (caller + ": shapes {} and {} do not match").format
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-2]:
        raise ValueError(f"{mismatch(a.shape, b.shape)}; pass a stack of vectors as b[..., None]")
    try:
        broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    except ValueError:
        raise ValueError(mismatch(a.shape, b.shape)) from None
    return a, pg.asarray(columns, a.dtype), (..., 0) if b.ndim == 1 else ...


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The x with x1 @ x = x2, where `x2` is one vector or a stack of matrices.

    Raises LinAlgError if `x1` is singular.
    """
    a, b, form = _as_system("solve", x1, x2, square=True)
    return require_regular("solve", ops.solve.broadcasting(a, b), a, b)[form]


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """`solve`, reading only the upper or `lower` triangle of `a`. The arguments are SciPy's.

    `trans` is 0 or "N" for `a`, 1 or "T" for its transpose, and 2 or "C" for its adjoint.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    a, b, form = _as_system("solve_triangular", a, b, square=True)
    if not unit_diagonal:
        message = "solve_triangular: the matrix is singular"
        raise_if(on_diagonal(a) & (a == 0), np.linalg.LinAlgError, message)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    solver = ops.solve_triangular
    return solver.broadcasting(a, b, lower=bool(lower), unit_diagonal=bool(unit_diagonal))[form]


def cho_solve(factor: tuple[ArrayLike, bool], b: ArrayLike) -> Tensor:
    """`solve`, given the matrix as `(its Cholesky factor, whether that is lower)` as in SciPy."""
    triangle, lower = factor
    triangle, b, form = _as_system("cho_solve", triangle, b, square=True)
    for trans in "NC" if lower else "CN":
        b = solve_triangular(triangle, b, trans, lower)
    return b[form]


def inv(x: ArrayLike, /) -> Tensor:
    """The inverse. Raises LinAlgError if `x` is singular."""
    x = as_matrices("inv", x, square=True)
    return require_regular("inv", ops.inv(x), x)


def _tolerance(x: Tensor, rtol: ArrayLike | None) -> Tensor:
    """One relative tolerance per matrix."""
    if rtol is None:
        rtol = max(x.shape[-2:]) * float(np.finfo(x.dtype).eps)
    rtol = pg.asarray(rtol, dtypes.real_of(x.dtype), device=x.device)
    return pg.broadcast_to(rtol, x.shape[:-2])


def _rank(singular_values: Tensor, rtol: Tensor) -> Tensor:
    return pg.sum(singular_values > rtol[..., None] * singular_values[..., :1], axis=-1)


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest. It defaults to max(m, n) eps."""
    x = as_finite_matrices("matrix_rank", x)
    return _rank(spectra.svdvals(x), _tolerance(x, rtol))


def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """The pseudo-inverse, at the rank that `matrix_rank` finds.

    Gradients hold among matrices of that rank. Forward mode gives NaN if its direction raises it.
    """
    x = as_finite_matrices("pinv", x)
    return functions.pinv(x, _tolerance(x, rtol))


@without_autocast
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> LstsqResult:
    """The shortest x that minimizes |a @ x - b|, as in NumPy but for stacks too.

    `residuals` has the squared error of each column of `b` if `a` is tall, whatever its rank,
    and is empty otherwise. `rcond` is `pinv`'s `rtol`; a negative one means eps.
    """
    a, b, form = _as_system("lstsq", a, b, square=False)
    if rcond is not None and rcond < 0:
        rcond = float(np.finfo(a.dtype).eps)
    rtol = _tolerance(as_finite_matrices("lstsq", a), rcond)
    inverse = functions.pinv(a, rtol)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # refinement wins back the digits that an explicit inverse loses
    error = b - a @ x
    residuals = pg.sum(pg.real(error * pg.conj(error)), axis=-2)
    if a.shape[-2] <= a.shape[-1]:
        residuals = residuals[..., :0]
    singular_values = spectra.svdvals(a)
    return LstsqResult(x[form], residuals, _rank(singular_values, rtol), singular_values)
