"""Linear algebra, by LAPACK. A matrix that cannot be factored gives NaN; the core raises."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def _nan_on_failure(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a function whose result is shaped like its last operand."""

    def kernel(*operands: Array) -> Array:
        try:
            return function(*operands)
        except np.linalg.LinAlgError:
            if operands[0].ndim == 2:
                return np.full_like(operands[-1], np.nan)
            return np.stack([kernel(*each) for each in zip(*operands, strict=True)])

    return kernel


def _nan_unless_finite(function: Callable[..., Array]) -> Callable[..., Array]:
    """For an iterative algorithm, which may raise or never end on NaN and infinity."""

    def kernel(a: Array, **params: Any) -> Array:
        finite = np.isfinite(a).all(axis=(-2, -1))
        if finite.all():
            return function(a, **params)
        results = function(np.where(finite[..., None, None], a, 0), **params)
        for result in results if isinstance(results, tuple) else [results]:
            result[~finite] = np.nan
        return results

    return kernel


def _eig(a: Array) -> tuple[Array, ...]:
    dtype = np.result_type(a.dtype, np.complex64)
    return tuple(result.astype(dtype, copy=False) for result in np.linalg.eig(a))


def _solve_triangular(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    n, stack = a.shape[-1], a.shape[:-2]
    if b.size == 0 or math.prod(stack) > 4 * n:  # many small systems: loop over rows instead
        x = np.array(b)
        for i in range(n) if lower else reversed(range(n)):
            row, known = slice(i, i + 1), slice(0, i) if lower else slice(i + 1, n)
            x[..., row, :] -= a[..., row, known] @ x[..., known, :]
            if not unit_diagonal:
                x[..., row, :] /= a[..., row, row]
        return x
    from scipy.linalg import get_blas_funcs

    trsm = get_blas_funcs("trsm", (a, b))
    x = np.empty(b.shape, b.dtype)
    for index in np.ndindex(stack):
        # BLAS is column-major, so xᵀ aᵀ = bᵀ needs no copy of `a`.
        x[index] = trsm(1, a[index].T, b[index].T, side=1, lower=not lower, diag=unit_diagonal).T
    return x


def _expm(a: Array) -> Array:
    from scipy.linalg import expm

    wide = a.astype(np.promote_types(a.dtype, np.float64))  # in float32, a stiff matrix gives NaN
    return expm(wide).astype(a.dtype) if a.size else a


KERNELS: dict[str, Callable[..., Array]] = {
    "cholesky": _nan_on_failure(np.linalg.cholesky),
    "inv": _nan_on_failure(np.linalg.inv),
    "solve": _nan_on_failure(np.linalg.solve),
    "solve_triangular": _solve_triangular,
    "det": np.linalg.det,
    "slogdet": np.linalg.slogdet,
    "qr": lambda a, complete: np.linalg.qr(a, "complete" if complete else "reduced"),
    "eig": _nan_unless_finite(_eig),
    "eigh": _nan_unless_finite(np.linalg.eigh),
    "eigvalsh": _nan_unless_finite(np.linalg.eigvalsh),
    "svd": _nan_unless_finite(np.linalg.svd),
    "svdvals": _nan_unless_finite(np.linalg.svdvals),
    "expm": _nan_unless_finite(_expm),
}
