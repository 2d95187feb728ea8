"""Matrix products, factorizations, distances and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import plugrad as pg
from plugrad import Tensor, _internal, extend, fft, linalg
from plugrad._internal import without_autocast
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.table import lowers, rows

# Unlike the functions that call them, these do not raise for a bad matrix.
_factor, _invert = extend.get_op("cholesky"), extend.get_op("inv")
_substitute: Any = extend.get_op("solve_triangular")

rows(
    {
        "mm bmm mv dot matmul": pg.matmul,
        "linear": F.linear,
        "linalg_cross": lambda x, y, dim: linalg.cross(x, y, axis=dim),
        "linalg_det": linalg.det,
        "linalg_slogdet": linalg.slogdet,
        "linalg_matrix_exp": linalg.expm,
        "linalg_qr": lambda x, mode: linalg.qr(x, mode="reduced" if mode == "r" else mode),
        "linalg_eigh _linalg_eigh": lambda x, side, vectors=True: linalg.eigh(_mirrored(x, side)),
        "linalg_svd": lambda x, full, driver: linalg.svd(x, full_matrices=full),
        "linalg_svdvals": lambda x, driver: _singular_values(x),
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


def _singular_values(x: Tensor) -> Tensor:
    """As in PyTorch, one that is 0 has the slope uᴴ dx v. Ours would make a norm's gradient NaN."""
    values, (u, _, vh) = linalg.svdvals(x), linalg.svd(x.detach(), full_matrices=False)
    change = pg.sum(pg.conj(u) * ((x - x.detach()) @ pg.conj(vh.mT)), axis=-2)
    return pg.where(values == 0, pg.real(change), values)


def _is_finite(x: Tensor) -> Tensor:
    return pg.all(pg.isfinite(x), axis=(-2, -1))


def _codes(x: Tensor, failed: Tensor, exchanges_rows: bool) -> Tensor:
    """For each matrix that `failed`, the step at which elimination breaks down. For others, 0."""
    codes = pg.zeros(failed.shape, pg.int32)
    if not _internal.hides_values() and not pg.any(failed):
        return codes
    places = pg.arange(x.shape[-1])

    def eliminate(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        rest, step, codes = state
        column = pg.sum(pg.where(places == step, rest, 0), axis=-1)
        is_top = places == (pg.argmax(abs(column), -1, keepdims=True) if exchanges_rows else step)
        pivot = pg.sum(pg.where(is_top, column, 0), axis=-1)
        holds = (pivot != 0 if exchanges_rows else pg.real(pivot) > 0) & (step < places[-1])
        top = pg.sum(pg.where(is_top[..., None], rest, 0), axis=-2, keepdims=True)
        rest = rest - (column / pivot[..., None])[..., None] * top
        return rest, step + 1, pg.where(failed & (codes == 0) & ~holds, step + 1, codes)

    start = x.detach(), pg.zeros((), pg.int32), codes
    return pg.while_loop(lambda state: pg.any(failed & (state[2] == 0)), eliminate, start)[2]


def _status(x: Tensor, failed: Tensor, fault: str, check_errors: bool) -> Tensor:
    if not check_errors:
        return _codes(x, failed, exchanges_rows=fault == "singular")
    extend.raise_if(failed, torch.linalg.LinAlgError, f"the matrix is {fault}")
    return pg.zeros(failed.shape, pg.int32)


@lowers("linalg_inv_ex")
def _inverse(x: Tensor, check_errors: bool) -> Sequence[Tensor]:
    result = _invert(x)
    return result, _status(x, _is_finite(x) & ~_is_finite(result), "singular", check_errors)


@lowers("linalg_cholesky_ex")
def _cholesky(x: Tensor, upper: bool, check_errors: bool) -> Sequence[Tensor]:
    x = _mirrored(x, "U" if upper else "L")
    lower = _factor(x)
    status = _status(x, ~_is_finite(lower), "not positive-definite", check_errors)
    return pg.conj(lower.mT) if upper else lower, status


rows(
    {
        "linalg_inv": lambda x: _inverse(x, check_errors=True)[0],
        "linalg_cholesky": lambda x, upper: _cholesky(x, upper, check_errors=True)[0],
    }
)


@lowers("addmm baddbmm")
def _add_product(x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    if a.dtype.kind in "iu":
        beta, alpha = (np.array(int(n)).astype(a.dtype).item() for n in (beta, alpha))
    if a.dtype in (pg.bfloat16, pg.float16):  # the result is rounded only once
        if x.ndim == 1 and a.ndim == 2 and beta == alpha == 1:
            return F.linear(a, b.T, pg.broadcast_to(x, b.shape[1:]))
        wide = without_autocast(_add_product)(x.float(), a.float(), b.float(), beta, alpha)
        return wide.to(a.dtype)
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
    owners = pg.searchsorted(ends, pg.arange(x.shape[0], dtype=ends.dtype), side="right")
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
    return _substitute.broadcasting(a, b, lower=not upper, unit_diagonal=unitriangular)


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
@without_autocast
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """As in PyTorch, one triangle gives the value, but both get a gradient."""
    whole = pg.conj(factor.mT) if upper else factor
    lower = whole - pg.triu(whole, 1).detach()
    return linalg.solve(lower @ pg.conj(lower.mT), b)


@lowers("linalg_householder_product")
@without_autocast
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
