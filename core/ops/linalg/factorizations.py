"""Cholesky, QR, eigenvalue and singular value decompositions. `cholesky` and `eigh` take
Hermitian matrices, and Hermitian tangents.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.op import Tensors
from plugrad.engine.spec import Spec
from plugrad.ops.linalg.matrices import (
    MatrixOp,
    adjoint,
    as_column,
    as_row,
    diagonal_of,
    hermitian_part,
    on_diagonal,
)
from plugrad.ops.linalg.solvers import solve, solve_triangular

if TYPE_CHECKING:
    from plugrad import Tensor


def _forward_substitute(lower: Tensor, b: Tensor) -> Tensor:
    return solve_triangular(lower, b, lower=True, unit_diagonal=False)


def _cholesky_jvp(tangents: Tensors, factor: Tensor, a: Tensor) -> Tensor:
    # L⁻¹ dA L⁻ᴴ = X + Xᴴ, where X = L⁻¹ dL is lower triangular with a real diagonal.
    both = _forward_substitute(factor, adjoint(_forward_substitute(factor, tangents[0])))
    return factor @ pg.where(on_diagonal(a), both * 0.5, pg.tril(both))


cholesky = MatrixOp("cholesky", lambda a: a.like(), jvp=_cholesky_jvp)


def _with_complement(basis: Tensor, tangent: Tensor) -> Tensor:
    """Extend the tangent of the first columns of a unitary matrix to all of them.

    Only the span of the other columns is determined, so they turn no more than they must.
    """
    k = tangent.shape[-1]
    if k == basis.shape[-1]:
        return tangent
    return pg.concat([tangent, -(basis[..., :k] @ (adjoint(tangent) @ basis[..., k:]))], axis=-1)


def _infer_qr(a: Spec, complete: bool) -> tuple[Spec, Spec]:
    *stack, m, n = a.shape
    k = m if complete else min(m, n)
    return a.like((*stack, m, k)), a.like((*stack, k, n))


def _qr_jvp(tangents: Tensors, out: Tensors, a: Tensor, complete: bool) -> tuple[Tensor, Tensor]:
    (da,), k = tangents, min(a.shape[-2:])
    q, r = out[0][..., :k], out[1][..., :k, :]
    scaled = _forward_substitute(r[..., :k].mT, da[..., :k].mT).mT  # dA R⁻¹
    # Qᴴ dA R⁻¹ = Qᴴ dQ + dR R⁻¹: skew-Hermitian plus upper triangular with a real diagonal.
    both = adjoint(q) @ scaled
    below = pg.where(on_diagonal(both), both * 0.5, pg.tril(both))
    skew = below - adjoint(below)
    dq = q @ (skew - both) + scaled
    dr = pg.triu(adjoint(q) @ da - skew @ r)
    if out[1].shape != r.shape:
        dr = pg.concat([dr, pg.zeros_like(out[1][..., k:, :])], axis=-2)
    return _with_complement(out[0], dq), dr


qr = MatrixOp("qr", _infer_qr, jvp=_qr_jvp, multiple=True)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal."""
    diagonal = on_diagonal(x)
    return pg.where(diagonal, 0, x / pg.where(diagonal, 1, as_row(values) - as_column(values)))


def _eigh_jvp(tangents: Tensors, out: Tensors, a: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = out
    rotated = adjoint(vectors) @ tangents[0] @ vectors
    return pg.real(diagonal_of(rotated)), vectors @ _over_gaps(rotated, values)


eigh = MatrixOp(
    "eigh",
    lambda a: (a.like(a.shape[:-1], dtypes.real_of(a.dtype)), a.like()),
    jvp=_eigh_jvp,
    multiple=True,
)
eigvalsh = MatrixOp("eigvalsh", None, decomposition=eigh)


def _infer_eig(a: Spec) -> tuple[Spec, Spec]:
    dtype = dtypes.complex_of(a.dtype)
    return a.like(a.shape[:-1], dtype), a.like(dtype=dtype)


def _eig_jvp(tangents: Tensors, out: Tensors, a: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = out
    rotated = solve(vectors, tangents[0] @ vectors)
    turn = vectors @ _over_gaps(rotated, values)
    # As in LAPACK, each vector keeps unit length and its largest component stays real.
    stretch = pg.real(pg.sum(pg.conj(vectors) * turn, axis=-2, keepdims=True))
    if a.size:
        rows = as_column(pg.arange(a.shape[-1], device=a.device))
        largest = rows == pg.argmax(pg.abs(vectors), axis=-2, keepdims=True)
        relative = pg.where(largest, turn, 0) / pg.where(largest, vectors, 1)
        stretch = stretch + 1j * pg.imag(pg.sum(relative, axis=-2, keepdims=True))
    return diagonal_of(rotated), turn - vectors * stretch


eig = MatrixOp("eig", _infer_eig, jvp=_eig_jvp, multiple=True)


def _infer_svd(a: Spec, full_matrices: bool) -> Sequence[Spec]:
    *stack, m, n = a.shape
    k = min(m, n)
    return (
        a.like((*stack, m, m if full_matrices else k)),
        a.like((*stack, k), dtypes.real_of(a.dtype)),
        a.like((*stack, n if full_matrices else k, n)),
    )


def _svd_jvp(tangents: Tensors, out: Tensors, a: Tensor, full_matrices: bool) -> Tensors:
    (da,), (m, n), s = tangents, a.shape[-2:], out[1]
    left, right = out[0], adjoint(out[2])
    u, v = left[..., : min(m, n)], right[..., : min(m, n)]
    rotated = adjoint(u) @ da @ v
    # The Hermitian part turns U and V together, and the rest turns them against each other.
    hermitian = hermitian_part(rotated)
    sums = as_row(s) + as_column(s)
    if a._spec.kind != "c":  # a real skew matrix has no diagonal, so s = 0 is harmless there
        sums = pg.where(on_diagonal(sums), 1, sums)
    together, against = _over_gaps(hermitian, s), (rotated - hermitian) / sums
    du, dv = u @ (together + against), v @ (together - against)
    if m > n:
        du = du + (da @ v - u @ rotated) / as_row(s)
    if n > m:
        dv = dv + (adjoint(da) @ u - v @ adjoint(rotated)) / as_row(s)
    ds = pg.real(diagonal_of(rotated))
    return _with_complement(left, du), ds, adjoint(_with_complement(right, dv))


svd = MatrixOp("svd", _infer_svd, jvp=_svd_jvp, multiple=True)
svdvals = MatrixOp("svdvals", None, decomposition=lambda a: svd.apply(a, full_matrices=False)[1])
