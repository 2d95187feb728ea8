"""Determinants and the pseudo-inverse.

Their rules avoid differentiating a factorization, which fails where singular values repeat
although these functions are smooth there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.op import Tensors
from plugrad.engine.spec import Spec
from plugrad.ops.linalg.factorizations import svd
from plugrad.ops.linalg.matrices import MatrixOp, adjoint, as_row, on_diagonal
from plugrad.ops.linalg.solvers import inv

if TYPE_CHECKING:
    from plugrad import Tensor


def _infer_slogdet(a: Spec) -> tuple[Spec, Spec]:
    return a.like(a.shape[:-2]), a.like(a.shape[:-2], dtypes.real_of(a.dtype))


def _slogdet_jvp(tangents: Tensors, out: Tensors, a: Tensor) -> tuple[Tensor | None, Tensor]:
    change = pg.sum(tangents[0] * inv(a).mT, axis=(-2, -1))  # of log det
    if a._spec.kind != "c":
        return None, change
    return pg.imag(change) * (1j * out[0]), pg.real(change)


slogdet = MatrixOp("slogdet", _infer_slogdet, jvp=_slogdet_jvp, multiple=True)


def _det_from_logarithm(a: Tensor) -> Tensor:
    sign, logarithm = slogdet.apply(a)
    return sign * pg.exp(logarithm)


det = MatrixOp(
    "det",
    None,
    decomposition=_det_from_logarithm,
    jvp=lambda tangents, out, a: pg.sum(tangents[0] * cofactors(a), axis=(-2, -1)),
)


def _cofactors_from_svd(a: Tensor) -> Tensor:
    """det(a) a⁻ᵀ without the division, so that it holds for singular matrices too."""
    u, s, vh = svd.apply(a, full_matrices=False)
    others = pg.prod(pg.where(on_diagonal(a), 1, as_row(s)), axis=-1)
    phase = slogdet(u @ vh)
    return phase[..., None, None] * pg.conj((u * as_row(others)) @ vh)


def _cofactors_jvp(tangents: Tensors, out: Tensor, a: Tensor) -> Tensor | None:
    """Cofactors are signed minors, so every further derivative is that of a smaller `det`."""
    n = a.shape[-1]
    if n < 2:
        return None
    index = pg.arange(n, device=a.device)
    kept = index[:-1] + (index[:-1] >= index[:, None])  # row i lists every index but i
    minors = (..., kept[:, None, :, None], kept[None, :, None, :])
    change = pg.sum(tangents[0][minors] * cofactors(a[minors]), axis=(-2, -1))
    return change * (1 - (index + index[:, None]) % 2 * 2)


cofactors: MatrixOp = MatrixOp(
    "cofactors", None, decomposition=_cofactors_from_svd, jvp=_cofactors_jvp
)


def _pinv_from_svd(a: Tensor, rtol: Tensor) -> Tensor:
    u, s, vh = svd.apply(a, full_matrices=False)
    reciprocals = pg.where(s > rtol[..., None] * s[..., :1], 1 / s, 0)
    return (adjoint(vh) * as_row(reciprocals)) @ adjoint(u)


def _pinv_jvp(tangents: Tensors, p: Tensor, a: Tensor, rtol: Tensor) -> Tensor | None:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    if (da := tangents[0]) is None:
        return None
    if a.shape[-2] < a.shape[-1]:
        return _tall_pinv_tangent(da.mT, p.mT, a.mT).mT
    return _tall_pinv_tangent(da, p, a)


def _tall_pinv_tangent(da: Tensor, p: Tensor, a: Tensor) -> Tensor:
    """Bracketed so that no product is square in the long side."""
    left = (p @ adjoint(p)) @ adjoint(da)
    right = adjoint(p @ da) @ p
    return left - (left @ a + p @ da) @ p + right - (p @ a) @ right


pinv = MatrixOp("pinv", None, decomposition=_pinv_from_svd, jvp=_pinv_jvp)
