"""Linear algebra, by cuBLAS and cuSOLVER. A matrix that cannot be factored gives NaN.

`eig` is left to the host: its derivative relies on how LAPACK scales the eigenvectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import numpy as np

from plugrad.backends.cupy.kernels.precision import in_float32

Array = Any


def _nan_on_failure(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a function whose result is shaped like its last operand.

    Outside `errstate`, CuPy returns whatever a failed factorization left in memory.
    """

    def kernel(*operands: Array) -> Array:
        try:
            with cupyx.errstate(linalg="raise"):
                return function(*operands)
        except np.linalg.LinAlgError:
            if operands[0].ndim == 2:
                return cupy.full(operands[-1].shape, np.nan, operands[-1].dtype)
            return cupy.stack([kernel(*each) for each in zip(*operands, strict=True)])

    return kernel


def _nan_unless_finite(function: Callable[..., Array]) -> Callable[..., Array]:
    """For an iterative algorithm, which may never end on NaN and infinity."""

    def kernel(a: Array, **params: Any) -> Array:
        finite = cupy.isfinite(a).all(axis=(-2, -1))

        def choose(x: Array, otherwise: float) -> Array:
            mask = finite.reshape(finite.shape + (1,) * (x.ndim - finite.ndim))
            return cupy.where(mask, x, x.dtype.type(otherwise))

        with cupyx.errstate(linalg="raise"):  # if it does not converge
            results = function(choose(a, 0), **params)
        if isinstance(results, tuple):
            return [choose(result, np.nan) for result in results]
        return choose(results, np.nan)

    return kernel


def _matmul(x: Array, y: Array) -> Array:
    """CuPy would copy a matrix that a stride of 0 repeats, but broadcasts an axis of length 1."""

    def distinct(a: Array) -> Array:
        return a[tuple(slice(None if stride else 1) for stride in a.strides[:-2])]

    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    product = in_float32(cupy.matmul)(distinct(x), distinct(y))
    return product if product.shape == shape else cupy.broadcast_to(product, shape)


def _solve_triangular(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    import cupyx.scipy.linalg  # importing it loads cuBLAS

    return cupyx.scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)


KERNELS: dict[str, Callable[..., Array]] = {
    "matmul": _matmul,
    "cholesky": _nan_on_failure(cupy.linalg.cholesky),
    "solve": _nan_on_failure(cupy.linalg.solve),
    "solve_triangular": _solve_triangular,
    "slogdet": cupy.linalg.slogdet,
    "qr": lambda a, complete: cupy.linalg.qr(a, mode="complete" if complete else "reduced"),
    "eigh": _nan_unless_finite(cupy.linalg.eigh),
    "eigvalsh": _nan_unless_finite(cupy.linalg.eigvalsh),
    "svd": _nan_unless_finite(cupy.linalg.svd),
    "svdvals": _nan_unless_finite(lambda a: cupy.linalg.svd(a, compute_uv=False)),
}
