"""What SciPy needs of a tensor, where it offers no protocol to ask through."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import plugrad as pg
from plugrad.engine.dispatch import device_among

_COMPILED_SOLVERS = tuple(f"scipy.optimize.{name}" for name in ("_lbfgsb_py", "_slsqp_py", "_lsq"))


def solver_needs_array() -> bool:
    """Whether SciPy is calling `np.atleast_1d` or `2d` to get an ndarray for compiled code."""
    frame: FrameType | None = sys._getframe()
    for package in ("plugrad.", "scipy."):
        while frame and (module := str(frame.f_globals.get("__name__"))).startswith(package):
            if module.startswith(_COMPILED_SOLVERS):
                return True
            frame = frame.f_back
    return False


def sparse_product(x1: Any, x2: Any) -> Any:
    """x1 @ x2, where one is a sparse matrix of SciPy's or of ours."""
    from plugrad.sparse.matrix import as_sparse

    device = device_among([x1, x2])
    if pg.sparse.issparse(x1):
        return as_sparse(x1, device) @ x2
    return as_sparse(x2, device).__rmatmul__(x1)
