"""Products of a tensor and a sparse matrix."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad.engine.dispatch import device_among


def sparse_product(x1: Any, x2: Any) -> Any:
    """x1 @ x2, where one is a sparse matrix of SciPy's or of ours."""
    from plugrad.sparse.matrix import as_sparse

    device = device_among([x1, x2])
    if pg.sparse.issparse(x1):
        return as_sparse(x1, device) @ x2
    return as_sparse(x2, device).__rmatmul__(x1)
