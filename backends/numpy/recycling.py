"""Reusing large arrays that nothing holds any more.

The C library hands freed memory back to the system, and taking it again costs a page fault for
every 4 KiB: as much as an elementwise op on it. A training loop asks for the same shapes at
every step, so we keep the arrays, and tell from their reference counts when they are free.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.extend import Spec

MIN_BYTES = 64 * 1024
MAX_BYTES = 256 * 1024 * 1024  # past this, the pool forgets everything
MAX_PER_SHAPE = 64

_pool: dict[tuple[tuple[int, ...], np.dtype[Any]], list[np.ndarray]] = {}
_pooled_bytes = 0
_lock = threading.Lock()


def references(arrays: Sequence[np.ndarray]) -> list[int]:
    return list(map(sys.getrefcount, arrays))


(UNSHARED,) = references([np.empty(0)])


def allocator(spec: Spec) -> Callable[..., np.ndarray]:
    """`empty` if arrays of this size are worth pooling, and otherwise `np.empty`."""
    return empty if MIN_BYTES <= spec.size * spec.dtype.itemsize <= MAX_BYTES // 8 else np.empty


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Like `np.empty`. The array that was handed out last is the likeliest to be in cache."""
    global _pooled_bytes
    if _lock.locked():  # another thread is here, or was at a fork: do without the pool
        return np.empty(shape, dtype)
    with _lock:
        arrays = _pool.get((shape, dtype), [])
        counts = references(arrays)
        if UNSHARED in counts:
            array = arrays.pop(counts.index(UNSHARED))
            arrays.insert(0, array)
            return array
        array = np.empty(shape, dtype)
        if len(arrays) < MAX_PER_SHAPE:
            if _pooled_bytes + array.nbytes > MAX_BYTES:
                _pool.clear()
                _pooled_bytes = 0
            _pool.setdefault((shape, dtype), []).insert(0, array)
            _pooled_bytes += array.nbytes
        return array
