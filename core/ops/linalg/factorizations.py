"""Cholesky and QR factorizations. `cholesky` takes Hermitian matrices and tangents."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.op import Tensors
from plugrad.engine.spec import Spec
from plugrad.ops.linalg.doubts import anywhere, nan_if_moved, rounding, unknown_slope, widened
from plugrad.ops.linalg.matrices import MatrixOp, adjoint, as_row, identity_like, on_diagonal
from plugrad.ops.linalg.solvers import solve_triangular
from plugrad.ops.norm import norm

if TYPE_CHECKING:
    from plugrad import Tensor


def _forward_substitute(lower: Tensor, b: Tensor) -> Tensor:
    return solve_triangular(lower, b, lower=True, unit_diagonal=False)


def _cholesky_jvp(tangents: Tensors, factor: Tensor, a: Tensor) -> Tensor:
    # L⁻¹ dA L⁻ᴴ = X + Xᴴ, where X = L⁻¹ dL is lower triangular with a real diagonal.
    both = _forward_substitute(factor, adjoint(_forward_substitute(factor, tangents[0])))
    return factor @ pg.where(on_diagonal(a), both * 0.5, pg.tril(both))


cholesky = MatrixOp("cholesky", lambda a: a.like(), jvp=_cholesky_jvp)


def with_complement(basis: Tensor, tangent: Tensor) -> Tensor:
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


def _dependent_columns(r: Tensor, m: int) -> Tensor:
    """The first column that is within rounding of the span of those before it, and all after it."""
    sizes = norm(r, axes=(r.ndim - 2,), keepdims=True, p=2.0)
    # Row j holds the weights that make a unit vector of the columns up to j, scaled to length 1.
    weights = _forward_substitute((r / sizes).mT, identity_like(r))
    # Of the m dimensions that rounding spreads over, m - j lie outside that span.
    outside = 1 - pg.arange(r.shape[-1], dtype=sizes.dtype, device=r.device) / m
    is_clear = outside * pg.sum(abs(pg.tril(weights)) ** 2, axis=-1) < rounding(r) ** -2
    return as_row(pg.cumulative_sum(pg.where(is_clear, 0, 1), axis=-1) > 0)


def _qr_jvp(tangents: Tensors, out: Tensors, a: Tensor, complete: bool) -> tuple[Tensor, Tensor]:
    (da,), k = tangents, min(a.shape[-2:])
    lost = _dependent_columns(out[1][..., :k, :k].detach(), a.shape[-2])
    q, r = unknown_slope(out[0][..., :k], lost), out[1][..., :k, :]
    regular = pg.where(lost, identity_like(r[..., :k]), r[..., :k])
    scaled = _forward_substitute(regular.mT, da[..., :k].mT).mT  # dA R⁻¹
    # Qᴴ dA R⁻¹ = Qᴴ dQ + dR R⁻¹: skew-Hermitian plus upper triangular with a real diagonal.
    both = adjoint(q) @ scaled
    below = pg.where(on_diagonal(both), both * 0.5, pg.tril(both))
    skew = below - adjoint(below)
    dq = with_complement(out[0], q @ (skew - both) + scaled)
    dr = pg.triu(nan_if_moved(adjoint(q) @ da - skew @ r, lost.mT, da))
    if out[1].shape != r.shape:
        dr = pg.concat([dr, pg.zeros_like(out[1][..., k:, :])], axis=-2)
    return nan_if_moved(dq, widened(lost, anywhere(lost), dq), da), dr


qr = MatrixOp("qr", _infer_qr, jvp=_qr_jvp, multiple=True)
