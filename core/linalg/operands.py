"""What the matrix functions require of their operands, and the errors when data breaks them."""

from __future__ import annotations

from numpy.linalg import LinAlgError

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.functions.arguments import ArrayLike, as_tensor
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.ops.linalg.matrices import adjoint, hermitian_part


def as_matrices(caller: str, x: ArrayLike, square: bool = False) -> Tensor:
    """`x` in a dtype that LAPACK has. Like NumPy, it raises LinAlgError (a ValueError)."""
    x = as_tensor(x)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{caller}: takes {wanted} or a stack of them, got shape {x.shape}")
    return pg.asarray(x, dtypes.accumulator_of(dtypes.inexact_of(x.dtype)))


def as_finite_matrices(caller: str, x: ArrayLike, square: bool = False) -> Tensor:
    """For iterative algorithms, which answer NaN differently in every library."""
    x = as_matrices(caller, x, square)
    raise_if(~pg.isfinite(x), LinAlgError, f"{caller}: the matrix contains NaN or infinity")
    return x


def as_hermitian(caller: str, x: ArrayLike, triangle: str | None) -> Tensor:
    """The Hermitian part of `x`, or the Hermitian matrix that has one triangle of `x`."""
    x = as_matrices(caller, x, square=True)
    if triangle is None:
        return hermitian_part(x)
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"{caller}: UPLO must be 'L', 'U' or None, got {triangle!r}")
    lower = x if triangle in "Ll" else adjoint(x)
    return hermitian_part(pg.tril(lower) + pg.tril(lower, k=-1))


def all_finite(x: Tensor) -> Tensor:
    """One flag per matrix."""
    return pg.all(pg.isfinite(x), axis=(-2, -1))


def require_regular(caller: str, result: Tensor, *operands: Tensor) -> Tensor:
    """Raise if finite operands gave a result that is not. NaN in an operand just propagates."""
    failed = ~all_finite(result)
    for operand in operands:
        failed = failed & all_finite(operand)
    raise_if(failed, LinAlgError, f"{caller}: the matrix is singular")
    return result
