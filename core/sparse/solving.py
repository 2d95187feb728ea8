"""Sparse linear systems."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import device_among
from plugrad.functions.arguments import ArrayLike, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.sparse.dependence import relation
from plugrad.sparse.jacobians import Map, jacobian_entries, pattern_if_sparse
from plugrad.sparse.matrix import as_sparse, issparse
from plugrad.sparse.ops import sparse_solve
from plugrad.sparse.pattern import Pattern
from plugrad.transforms.jit.guards import while_tracing

_WIDEST_FRONT = 1000  # a grid of 1,000² or of 36³ points


def spsolve(A: Any, b: ArrayLike) -> Tensor:
    """The x with A @ x = b, for a dense vector or matrix `b`, whose shape it has.

    SciPy's SuperLU factors `A` on the host, and derivatives reuse the factors. Unlike SciPy's,
    it raises LinAlgError if `A` is singular, be it only up to the rounding of its entries.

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


def sparse_solver(
    f: Map, x: Tensor, caller: str, if_cheap: bool
) -> Callable[[Map, Tensor], Tensor] | None:
    """`(linear, b) -> x` for the linearizations of `f`, or None if they are not sparse.

    `if_cheap` asks that their factors be sparse too.
    """
    pattern = pattern_if_sparse(f, x, caller)
    if pattern is None or (if_cheap and while_tracing(_front_width, pattern) > _WIDEST_FRONT):
        return None

    def solve(linear: Map, b: Tensor) -> Tensor:
        values = jacobian_entries(linear, pg.zeros_like(b), pattern)
        return sparse_solve(values, b, pattern=pattern, transposed=False)

    return solve


@functools.lru_cache(maxsize=16)
def _front_width(pattern: Pattern) -> int:
    """How many unknowns divide the others in two. The factors have a dense block that wide."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size, (rows, columns) = pattern.shape[0], pattern.places(False)
    graph = relation(np.r_[rows, columns], np.r_[columns, rows], pattern.shape)
    is_local = np.diff(graph.indptr) <= 10 * size**0.5  # as in COLAMD, the others go last
    if not is_local.any():
        return size
    graph = graph[is_local][:, is_local]
    place = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    rows, columns = graph.nonzero()
    first_met = place.copy()
    np.minimum.at(first_met, rows, place[columns])
    fronts = np.cumsum(np.bincount(first_met, minlength=place.size) - 1)
    return int(fronts.max()) + size - place.size
