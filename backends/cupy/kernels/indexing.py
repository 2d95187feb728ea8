"""Slices and rows. CuPy wraps an index that is out of range, but the core has checked them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from plugrad.backends.cupy.kernels.precision import widened
from plugrad.backends.fusion.block import LONGEST_FLOAT32_SUM
from plugrad.extend import as_slices

Array = Any


def _gather(x: Array, indices: Array) -> Array:
    return cupy.take(x, indices, axis=0)


def _scatter(x: Array, indices: Array, updates: Array) -> Array:
    if indices.size == 0:
        return x
    # Any of repeated writes may win on a GPU, so let every repeat write the last update.
    return _updated(x, indices, _gather(updates, _last(indices, x.shape[0])))


def _last(indices: Array, size: int) -> Array:
    """For each index, the last position that has the same."""
    last = cupy.zeros(size, np.uint64)
    cupy.maximum.at(last, indices, cupy.arange(indices.size, dtype=np.uint64))
    return _gather(last, indices).astype(np.int64)


def _scatter_add(indices: Array, updates: Array, size: int) -> Array:
    """Atomic addition has few dtypes. Sums that wrap in uint64 wrap rightly in every integer."""
    shape, dtype = (size, *updates.shape[1:]), updates.dtype
    if indices.size == 0:
        return cupy.zeros(shape, dtype)
    if dtype.kind == "c":
        result = cupy.empty(shape, dtype)
        result.real = _scatter_add(indices, updates.real, size)
        result.imag = _scatter_add(indices, updates.imag, size)
        return result
    updates = updates.astype(np.uint64) if dtype.kind in "biu" else widened(updates)
    if updates.dtype == np.float32 and indices.size > LONGEST_FLOAT32_SUM:
        # Each row's terms meet at its last occurrence, so that the wide table stays small.
        wide = _totals(_last(indices, size), updates.astype(np.float64), indices.size)
        updates = wide.astype(np.float32)
    return _totals(indices, updates, size).astype(dtype, copy=False)


def _totals(indices: Array, updates: Array, size: int) -> Array:
    result = cupy.zeros((size, *updates.shape[1:]), updates.dtype)
    cupy.add.at(result, indices, updates)
    return result


def _updated(x: Array, index: Any, update: Array) -> Array:
    result = x.copy()
    result[index] = update
    return result


def _unslice(*parts: Array, shape: tuple[int, ...], windows: Any) -> Array:
    result = cupy.zeros(shape, parts[0].dtype)
    result[as_slices(windows[0])] = parts[0]
    for part, window in zip(parts[1:], windows[1:], strict=True):
        result[as_slices(window)] += part
    return result


KERNELS: dict[str, Callable[..., Array]] = {
    "slice": lambda x, window: x[as_slices(window)],
    "unslice": _unslice,
    "update_slice": lambda x, update, window: _updated(x, as_slices(window), update),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
}
