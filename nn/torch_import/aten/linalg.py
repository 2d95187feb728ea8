"""Matrix products, factorizations, distances and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor, fft, linalg
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.table import lowers, rows


def _with_status(result: Tensor) -> Sequence[Tensor]:
    """PyTorch returns a code for each matrix. Ours raise instead, so all the codes mean success."""
    return result, pg.zeros(result.shape[:-2], pg.int32)


rows(
    {
        "mm bmm mv dot matmul": pg.matmul,
        "linear": F.linear,
        "linalg_cross": lambda x, y, dim: linalg.cross(x, y, axis=dim),
        "linalg_det": linalg.det,
        "linalg_slogdet": linalg.slogdet,
        "linalg_inv": linalg.inv,
        "linalg_inv_ex": lambda x, check_errors: _with_status(linalg.inv(x)),
        "linalg_cholesky": linalg.cholesky,
        "linalg_cholesky_ex": lambda x, upper, check_errors: _with_status(
            linalg.cholesky(x, upper=upper)
        ),
        "linalg_matrix_exp": linalg.expm,
        "linalg_qr": lambda x, mode: linalg.qr(x, mode="reduced" if mode == "r" else mode),
        "linalg_eigh _linalg_eigh": lambda x, side, vectors=True: linalg.eigh(_mirrored(x, side)),
        "linalg_svd": lambda x, full, driver: linalg.svd(x, full_matrices=full),
        "linalg_svdvals": lambda x, driver: linalg.svdvals(x),
        "_linalg_svd": lambda x, full, vectors, driver: linalg.svd(x, full_matrices=full),
        "_pdist_forward": F.pdist,
        "cosine_similarity": F.cosine_similarity,
        "bilinear": F.bilinear,
    }
)
rows({"_linalg_det": lambda x: [linalg.det(x)]}, results=1)
rows({"_linalg_slogdet": linalg.slogdet}, results=2)


def _mirrored(x: Tensor, side: str) -> Tensor:
    """`x` as the triangle on this side gives it. As in PyTorch, the gradient is symmetric."""
    lower = pg.tril(x if side == "L" else pg.conj(x.mT)).detach()
    change = x - x.detach()
    return lower + pg.conj(pg.tril(lower, -1).mT) + (change + pg.conj(change.mT)) / 2


@lowers("addmm baddbmm")
def _add_product(x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product if beta == 0 else product + (x if beta == 1 else beta * x)


@lowers("addbmm")
def _add_products(x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    return _add_product(x, pg.swapaxes(a, 0, 1).flatten(1), b.flatten(0, 1), beta, alpha)


@lowers("transformers.grouped_mm_fallback")
def _grouped_product(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Each run of rows times its own matrix, as in a mixture of experts.

    No shape may depend on `ends`, so every matrix meets every row.
    """
    owners = pg.searchsorted(ends, pg.arange(len(x), dtype=ends.dtype), side="right")
    is_own = (owners == pg.arange(len(weights))[:, None])[..., None]
    return pg.sum(pg.where(is_own, x, 0) @ weights, axis=0)


@lowers("transformers.grouped_mm_fallback_backward")
def _grouped_backward(x: Tensor, weights: Tensor, ends: Tensor, g: Tensor) -> Sequence[Tensor]:
    return pg.vjp(lambda x, weights: _grouped_product(x, weights, ends), x, weights)[1](g)


@lowers("linalg_solve")
def _solve(a: Tensor, b: Tensor, left: bool) -> Tensor:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return linalg.solve(a, b[..., None])[..., 0]
    return linalg.solve(a, b) if left else linalg.solve(a.mT, b.mT).mT


@lowers("linalg_solve_triangular")
def _solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    if not left:
        return _solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    return linalg.solve_triangular(a, b, lower=not upper, unit_diagonal=unitriangular)


@lowers("linalg_pinv.atol_rtol_tensor")
def _pinv(x: Tensor, atol: Tensor | None, rtol: Tensor | None, hermitian: bool) -> Tensor:
    if hermitian:  # only the value is mirrored: PyTorch's gradient is that of any matrix
        x = x + (_mirrored(x, "L") - x).detach()
    if atol is not None:
        largest = linalg.matrix_norm(x.detach(), ord=2)
        default = pg.where(atol > 0, 0, pg.finfo(x.dtype).eps * max(x.shape[-2:]))
        share = pg.where(largest > 0, atol / largest, 0)
        rtol = pg.maximum(share, default if rtol is None else rtol)
    return linalg.pinv(x, rtol=rtol)


@lowers("cholesky_solve")
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """As in PyTorch, one triangle gives the value, but both get a gradient."""
    whole = pg.conj(factor.mT) if upper else factor
    lower = whole - pg.triu(whole, 1).detach()
    return linalg.solve(lower @ pg.conj(lower.mT), b)


@lowers("linalg_householder_product")
def _householder_product(x: Tensor, scales: Tensor) -> Tensor:
    """The first columns of the product of every I - τ v vᴴ, with each v below `x`'s diagonal."""
    identity = pg.eye(x.shape[-2], x.shape[-1], dtype=x.dtype)
    vectors, result = pg.tril(x, -1) + identity, pg.broadcast_to(identity, x.shape)
    for i in reversed(range(scales.shape[-1])):
        v = vectors[..., i, None]
        result = result - scales[..., i, None, None] * v * (pg.conj(v.mT) @ result)
    return result


@lowers("cdist _cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], axis=-1, ord=p)


def _scaling(normalization: int, forward: bool) -> Any:
    """PyTorch's 0, 1 and 2 divide by 1, √n and n, whichever way the transform goes."""
    return ("backward", "ortho", "forward")[normalization if forward else 2 - normalization]


@lowers("_fft_c2c")
def _complex_transform(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    transform = fft.fftn if forward else fft.ifftn
    return transform(x, axes=dims, norm=_scaling(normalization, forward))


@lowers("_fft_r2c")
def _from_real(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    return (fft.rfftn if onesided else fft.fftn)(x, axes=dims, norm=_scaling(normalization, True))


@lowers("_fft_c2r")
def _to_real(x: Tensor, dims: Sequence[int], normalization: int, last: int) -> Tensor:
    lengths = [*(x.shape[dim] for dim in dims[:-1]), last]
    return fft.irfftn(x, s=lengths, axes=dims, norm=_scaling(normalization, False))
