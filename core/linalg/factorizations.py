"""Factorizations and determinants."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.linalg import LinAlgError

from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.operands import all_finite, as_finite_matrices, as_hermitian, as_matrices
from plugrad.ops.checks import raise_if
from plugrad.ops.linalg import factorizations as ops, functions, spectra
from plugrad.ops.linalg.doubts import tilt
from plugrad.ops.linalg.matrices import adjoint


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def cholesky(x: ArrayLike, /, *, upper: bool = False, UPLO: str | None = None) -> Tensor:
    """The lower triangular L with L Lᴴ = x, or with `upper` its adjoint.

    It factors the Hermitian part of `x`, so the gradient is Hermitian. `UPLO="L"` or `"U"` reads
    one triangle instead. Raises LinAlgError unless the matrix is positive definite.
    """
    factor = ops.cholesky(as_hermitian("cholesky", x, UPLO))
    raise_if(~all_finite(factor), LinAlgError, "cholesky: the matrix is not positive definite")
    return adjoint(factor) if upper else factor


def qr(x: ArrayLike, /, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and upper triangular R. Derivatives need full rank, or are NaN.

    `mode="complete"` makes Q square, and `mode="r"` returns R alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    q, r = ops.qr.apply(as_matrices("qr", x), complete=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def eigh(x: ArrayLike, /, UPLO: str | None = None) -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    It takes the Hermitian part of `x`. `UPLO="L"` or `"U"` reads one triangle instead. The vectors
    of a repeated eigenvalue have derivative NaN; `sqrtm`, `logm` and `polar` are smooth there.
    """
    values, vectors = spectra.eigh.apply(as_finite_matrices("eigh", as_hermitian("eigh", x, UPLO)))
    return EigResult(values, tilt(vectors, values))


def eigvalsh(x: ArrayLike, /, UPLO: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return spectra.eigvalsh(as_finite_matrices("eigvalsh", as_hermitian("eigvalsh", x, UPLO)))


def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues and unit eigenvectors of any square matrix. Both are always complex."""
    values, vectors = spectra.eig.apply(as_finite_matrices("eig", x, square=True))
    return EigResult(values, tilt(vectors, values))


def eigvals(x: ArrayLike, /) -> Tensor:
    """The eigenvalues of `eig`."""
    return spectra.eig(as_finite_matrices("eigvals", x, square=True))


def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """U, descending S and Vh with U diag(S) Vh = x. Without `compute_uv`, S alone."""
    x = as_finite_matrices("svd", x)
    if not compute_uv:
        return spectra.svdvals(x)
    u, s, vh = spectra.svd.apply(x, full_matrices=bool(full_matrices))
    return SVDResult(tilt(u, s), s, vh)


def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values, in descending order."""
    return spectra.svdvals(as_finite_matrices("svdvals", x))


def det(x: ArrayLike, /) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices too."""
    return functions.det(as_matrices("det", x, square=True))


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its size: 0 and -inf if it is singular."""
    return SlogdetResult(*functions.slogdet.apply(as_matrices("slogdet", x, square=True)))
