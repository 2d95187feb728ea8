"""Determinants and the pseudo-inverse.

Their rules avoid differentiating a factorization, which fails where singular values repeat
although these functions are smooth there.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.spec import Spec
from plugrad.ops.linalg.doubts import anywhere, is_singular, rounding, unknown_slope
from plugrad.ops.linalg.matrices import (
    MatrixOp,
    adjoint,
    as_column,
    as_row,
    on_diagonal,
    transposed,
)
from plugrad.ops.linalg.solvers import inv
from plugrad.ops.linalg.spectra import svd

if TYPE_CHECKING:
    from plugrad import Tensor


def _infer_slogdet(a: Spec) -> tuple[Spec, Spec]:
    return a.like(a.shape[:-2]), a.like(a.shape[:-2], dtypes.real_of(a.dtype))


def _slogdet_jvp(tangents: Tensors, out: Tensors, a: Tensor) -> tuple[Tensor | None, Tensor]:
    inverse = inv(a)
    inverse = inverse + pg.where(is_singular(a, inverse), math.nan, pg.zeros_like(a))
    change = pg.sum(tangents[0] * inverse.mT, axis=(-2, -1))  # of log det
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


def _kept(s: Tensor, rtol: Tensor) -> Tensor:
    return s > rtol[..., None] * s[..., :1]


def _pinv_from_svd(a: Tensor, rtol: Tensor) -> Tensor:
    u, s, vh = svd.apply(a, full_matrices=False)
    return (adjoint(vh) * as_row(pg.where(_kept(s, rtol), 1 / s, 0))) @ adjoint(u)


def _pinv_tangent(da: Tensor, p: Tensor, a: Tensor, rtol: Tensor) -> Tensor:
    """Golub and Pereyra's formula, bracketed so that no product is square in the long side."""
    if a.shape[-2] < a.shape[-1]:
        return _pinv_tangent(da.mT, p.mT, a.mT, rtol).mT
    u, s, vh = svd.apply(a.detach(), full_matrices=False)
    kept, s = as_row(_kept(s, rtol.detach())), as_row(s)
    # It takes the values that are cut off for 0. Larger ones add a term, known to first order.
    cut = ~kept & (s > _noise(a) * s[..., :1])
    across = (kept & cut.mT) | (cut & kept.mT)
    large, rotated = pg.maximum(s, s.mT), adjoint(u) @ da @ adjoint(vh)
    ratio = pg.minimum(s, s.mT) / large
    term = (rotated + ratio * adjoint(rotated)) / large * (ratio / (1 - ratio * ratio)) / large
    truncation = adjoint(vh) @ pg.where(across, term, 0) @ adjoint(u)

    p = unknown_slope(p, anywhere(across))
    left = (p @ adjoint(p)) @ adjoint(da)
    right = adjoint(p @ da) @ p
    return left - (left @ a + p @ da) @ p + right - (p @ a) @ right + truncation


def _noise(a: Tensor) -> float:
    """The most that rounding makes of a singular value of 0, relative to the largest."""
    return 8 * rounding(a)


def _raises_rank(da: Tensor, a: Tensor, rtol: Tensor) -> Tensor:
    """Whether any step along `da` that rounding does not swallow takes a value past the cut."""
    u, s, vh = svd.apply(a, full_matrices=False)
    kept = _kept(s, rtol)
    u, vh = u * as_row(kept), vh * as_column(kept)
    outside = da - u @ (adjoint(u) @ da)
    outside = outside - (outside @ adjoint(vh)) @ vh
    size, eps = pg.sum(abs(da), axis=(-2, -1), keepdims=True), pg.finfo(a.dtype).eps
    is_sharp = (rtol <= max(a.shape[-2:]) * _noise(a)) | ~pg.any(kept, axis=-1)
    is_deficient = ~pg.all(kept, axis=-1)
    leaves = pg.sum(abs(outside), axis=(-2, -1), keepdims=True) > eps ** (1 / 3) * size
    return leaves & (is_sharp & is_deficient)[..., None, None]


def _pinv_jvp(tangents: Tensors, p: Tensor, a: Tensor, rtol: Tensor) -> Tensor | None:
    if (da := tangents[0]) is None:
        return None
    jumps = _raises_rank(da.detach(), a.detach(), rtol.detach())
    return _pinv_tangent(da, p, a, rtol) + pg.where(jumps, math.nan, pg.zeros_like(p))


def _pinv_vjp(g: Tensor, p: Tensor, a: Tensor, rtol: Tensor) -> MaybeTensors:
    """Reverse mode sees no direction, so it gives the gradient among matrices of this rank."""
    return [transposed(lambda da: [_pinv_tangent(da, p, a, rtol)], a, [g]), None]


pinv = MatrixOp("pinv", None, decomposition=_pinv_from_svd, jvp=_pinv_jvp, vjp=_pinv_vjp)
