"""NumPy's products, `numpy.linalg` and `numpy.fft`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.functions import forward, implements
from plugrad.interop.shapes import array

forward("dot einsum outer tensordot trace")
forward(
    """
    cond cross det diagonal eig eigvals inv lstsq matmul matrix_norm matrix_power matrix_rank
    matrix_transpose norm outer qr slogdet solve svd svdvals tensordot trace vecdot vector_norm
    """,
    within="linalg",
)
forward(
    """
    fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2
    rfftn
    """,
    within="fft",
)


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike) -> Tensor:
    a, b = as_tensors([a, b])
    return pg.tensordot(a, b, axes=([-1], [-1])) if a.ndim and b.ndim else pg.multiply(a, b)


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike) -> Tensor:
    return as_tensor(a).flatten().conj() @ as_tensor(b).flatten()


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    ndim = max(x.ndim for x in as_tensors([a, b]))
    a, b = array(a, ndmin=ndim), array(b, ndmin=ndim)
    blocks = pg.expand_dims(a, range(1, 2 * ndim, 2)) * pg.expand_dims(b, range(0, 2 * ndim, 2))
    return pg.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.cross)
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = pg.moveaxis(a, axisa, -1), pg.moveaxis(b, axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return pg.subtract(a[..., 0] * b[..., 1], a[..., 1] * b[..., 0])
    a, b = (pg.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, int(x.shape[-1] == 2))]) for x in (a, b))
    return pg.moveaxis(pg.linalg.cross(a, b), -1, axisc)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike]) -> Any:
    return functools.reduce(pg.dot, arrays)


# NumPy reads one triangle of a Hermitian matrix, so the other has no gradient.


@implements(np.linalg.cholesky)
def cholesky(a: Tensor, upper: bool = False) -> Any:
    return pg.linalg.cholesky(a, upper=upper, UPLO="U" if upper else "L")


@implements(np.linalg.eigh)
def eigh(a: Tensor, UPLO: str = "L") -> Any:
    return pg.linalg.eigh(a, UPLO)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Tensor, UPLO: str = "L") -> Any:
    return pg.linalg.eigvalsh(a, UPLO)


@implements(np.linalg.pinv)
def pinv(a: Tensor, rcond: Any = None, rtol: Any = 1e-15) -> Any:
    return pg.linalg.pinv(a, rtol=rtol if rcond is None else rcond)
