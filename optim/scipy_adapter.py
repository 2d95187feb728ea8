"""Handing functions of tensors to SciPy's solvers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg


def for_scipy(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, a function of tensors, as one that takes and returns NumPy arrays.

    It serves as any callback of `scipy.optimize`: objective, Jacobian, Hessian or constraint.
    Array arguments go to the default backend, and a sparse result, such as that of
    `sparse.jacobian`, becomes SciPy's matrix.

    >>> from scipy.optimize import minimize
    >>> both = pg.optim.for_scipy(pg.value_and_grad(lambda x: ((x - 3) ** 2).sum()))
    >>> minimize(both, [0.0], jac=True, method="L-BFGS-B").x.round(6).tolist()
    [3.0]
    """

    @functools.wraps(fun, updated=())
    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        operands = (_to_tensor(x) if _is_numeric_array(x) else x for x in args)
        return _to_host(fun(*operands, **kwargs))

    return on_arrays


def _is_numeric_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "biufc"


def _to_tensor(x: np.ndarray) -> pg.Tensor:
    """SciPy always passes float64, which the default device may lack."""
    device = pg.__array_namespace_info__().default_device()
    return pg.asarray(x, pg.extend.widest_float(device) if x.dtype == np.float64 else None)


def _widened(array: Any) -> Any:
    """SciPy's compiled solvers work in double precision."""
    return array.astype(np.promote_types(array.dtype, np.float64), copy=False)


def _to_host(result: Any) -> Any:
    if isinstance(result, pg.Tensor):
        return _widened(result.numpy())[()]
    if isinstance(result, pg.sparse.csr_array | pg.sparse.csc_array):
        return _widened(result.to_scipy())
    return tuple(map(_to_host, result)) if isinstance(result, tuple | list) else result
