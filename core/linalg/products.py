"""Products, powers and diagonals, in the forms that the Array API gives them."""

from __future__ import annotations

import operator

import plugrad as pg
from plugrad.engine.autocast import without_autocast
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors, normalize_axis
from plugrad.functions.tensor.tensor import Tensor
from plugrad.linalg.operands import as_matrices
from plugrad.linalg.solvers import inv
from plugrad.ops.linalg.matrices import identity_like


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A diagonal of the last two axes; `offset` counts upwards from the main one."""
    return pg.diagonal(x, offset=offset, axis1=-2, axis2=-1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """The sum of `diagonal`."""
    return pg.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The outer product of two vectors."""
    x1, x2 = as_tensors([x1, x2])
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: takes two vectors, got shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `axis`."""
    x1, x2 = as_tensors([x1, x2])
    if any(x.shape[normalize_axis(axis, x.ndim, "cross")] != 3 for x in (x1, x2)):
        raise ValueError(f"cross: axis {axis} of shapes {x1.shape} and {x2.shape} must be 3 long")
    a, b = pg.unstack(x1, axis=axis), pg.unstack(x2, axis=axis)
    return pg.stack([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis=axis)


@without_autocast
def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """`x` multiplied by itself `n` times; its inverse if `n` is negative."""
    x, n = as_tensor(x), operator.index(n)
    as_matrices("matrix_power", x, square=True)  # only the check: integers stay integers
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return +x if n else identity_like(x).clone()
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half
