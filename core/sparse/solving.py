"""Sparse linear systems."""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import device_among
from plugrad.functions.arguments import ArrayLike, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.sparse.matrix import as_sparse, issparse
from plugrad.sparse.ops import sparse_solve


def spsolve(A: Any, b: ArrayLike) -> Tensor:
    """The x with A @ x = b, for a dense vector or matrix `b`, whose shape it has.

    SciPy's SuperLU factors `A` on the host, and derivatives reuse the factors. Unlike SciPy's,
    it raises LinAlgError if `A` is singular.

    >>> pg.sparse.spsolve(pg.sparse.diags_array([2.0, 4.0]), pg.ones(2)).tolist()
    [0.5, 0.25]
    """
    if issparse(b):
        raise TypeError("spsolve: b must be dense; pass b.toarray()")
    A = as_sparse(A, device_among([b]))
    values, b = as_tensors([A.data, b])
    if A.shape[0] != A.shape[1] or b.ndim not in (1, 2) or b.shape[0] != A.shape[0]:
        raise ValueError(
            "spsolve: takes a square matrix, and a vector or matrix with as many rows; "
            f"got shapes {A.shape} and {b.shape}"
        )
    dtype = dtypes.accumulator_of(dtypes.inexact_of(dtypes.promote_pair(A.dtype, b.dtype)))
    x = sparse_solve(values.astype(dtype), b.astype(dtype), **A._layout)
    was_finite = pg.isfinite(values).all() & pg.isfinite(b).all()
    raise_if(was_finite & ~pg.isfinite(x).all(), LinAlgError, "spsolve: the matrix is singular")
    return x
