"""NumPy's kernels for sorting, running totals and the parts of a float."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from plugrad.backends.numpy.kernels.basic import adding_dtype

Array = Any


def _comparable(x: Array) -> Array:
    """NumPy's sorts do not know where a bfloat16 NaN goes."""
    return x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x


def _sort(x: Array) -> Array:
    # The fast, unstable sort will do unless equal elements can differ, as 0.0 and -0.0 do.
    keys = _comparable(x)
    has_negative_zero = keys.dtype.kind == "f" and np.signbit(keys[keys == 0]).any()
    return np.sort(keys, stable=bool(has_negative_zero)).astype(x.dtype, copy=False)


def _searchsorted(rows: Array, values: Array, side: Any) -> Array:
    rows, values = _comparable(rows), _comparable(values)
    result = np.empty(values.shape, np.int64)
    for row in np.ndindex(rows.shape[:-1]):
        result[row] = np.searchsorted(rows[row], values[row], side)
    return result


def _cumulative_sum(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis, adding_dtype(x.dtype, x.shape[axis])).astype(x.dtype, copy=False)


KERNELS: dict[str, Callable[..., Array]] = {
    "argsort": lambda x: np.argsort(_comparable(x), stable=True).astype(np.int64, copy=False),
    "sort": _sort,
    "searchsorted": _searchsorted,
    "cumulative_sum": _cumulative_sum,
    "cumulative_prod": lambda x, axis: np.cumprod(x, axis, x.dtype),
    "copysign": np.copysign,
    "hypot": np.hypot,
    "logaddexp": np.logaddexp,
    "nextafter": np.nextafter,
    "signbit": np.signbit,
}
