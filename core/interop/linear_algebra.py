"""NumPy's products, `numpy.linalg` and `numpy.fft`."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.tensor import Tensor
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors
from plugrad.interop.functions import Function, forward, implements
from plugrad.interop.refusals import unsupported
from plugrad.interop.shapes import array, diagonal

forward("tensordot")
forward(
    """
    cross det diagonal eig eigvals inv matmul matrix_norm matrix_power matrix_transpose
    norm outer slogdet solve svdvals tensordot trace vecdot vector_norm
    """,
    within="linalg",
)
forward("fft fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftn", within="fft")


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    a, b = as_tensors([a, b])
    if not a.ndim or not b.ndim:
        return pg.multiply(a, b)
    return pg.matmul(a, b) if b.ndim <= 2 else pg.tensordot(a, b, axes=([-1], [-2]))


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike) -> Tensor:
    a, b = as_tensors([a, b])
    return pg.tensordot(a, b, axes=([-1], [-1])) if a.ndim and b.ndim else pg.multiply(a, b)


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    return as_tensor(a).flatten()[:, None] * as_tensor(b).flatten()


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike) -> Tensor:
    return as_tensor(a).flatten().conj() @ as_tensor(b).flatten()


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    ndim = max(np.ndim(a), np.ndim(b))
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


@implements(np.trace)
def trace(
    a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
) -> Tensor:
    return pg.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: DTypeLike = None) -> Tensor:
    """`optimize` has nothing to choose: the order of contraction is always planned."""
    if isinstance(operands[0], str):
        subscripts, *arrays = operands
    else:  # each array is followed by its labels, and the result's may come last
        pairs = len(operands) // 2 * 2
        arrays = list(operands[:pairs:2])
        terms = ",".join(map(_spell, operands[1::2]))
        subscripts = "->".join([terms, *map(_spell, operands[pairs:])])
    return pg.einsum(subscripts, *(pg.asarray(x, dtype) for x in arrays))


def _spell(labels: Sequence[Any]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase  # in the order that they sort
    return "".join("..." if label is ... else letters[label] for label in labels)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike]) -> Any:
    return functools.reduce(dot, arrays)


def _hermitian(a: Tensor, triangle: str) -> Tensor:
    """The matrix that NumPy sees: it reads one triangle, so the other has no gradient."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    lower = pg.tril(a if triangle.upper() == "L" else a.mT.conj(), k=-1)
    on_diagonal = pg.eye(*a.shape[-2:], dtype=pg.bool)
    return pg.where(on_diagonal, a.real, lower + lower.mT.conj())


@implements(np.linalg.cholesky)
def cholesky(a: Tensor, upper: bool = False) -> Any:
    return pg.linalg.cholesky(_hermitian(a, "U" if upper else "L"), upper=upper)


implements(np.linalg.eigh)(lambda a, UPLO="L": pg.linalg.eigh(_hermitian(a, UPLO)))
implements(np.linalg.eigvalsh)(lambda a, UPLO="L": pg.linalg.eigvalsh(_hermitian(a, UPLO)))


@implements(np.linalg.svd)
def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return pg.linalg.svd(a, full_matrices=full_matrices) if compute_uv else pg.linalg.svdvals(a)


@implements(np.linalg.qr)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise unsupported("qr with mode='raw'")
    return pg.linalg.qr(a)[1] if mode == "r" else pg.linalg.qr(a, mode=mode)


@implements(np.linalg.pinv)
def pinv(a: Tensor, rcond: Any = None, rtol: Any = 1e-15) -> Any:
    return pg.linalg.pinv(a, rtol=rtol if rcond is None else rcond)


@implements(np.linalg.matrix_rank)
def matrix_rank(a: Tensor, rtol: Any = None) -> Any:
    return pg.linalg.matrix_rank(a, rtol=rtol)


def _two_dimensional(name: str) -> Function:
    return lambda a, s=None, axes=(-2, -1), norm=None: getattr(pg.fft, name)(
        a, s=s, axes=axes, norm=norm
    )


for _stem in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, f"{_stem}2"))(_two_dimensional(f"{_stem}n"))
