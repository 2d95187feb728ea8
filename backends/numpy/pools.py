"""Where large results get their memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from plugrad.extend import ArrayPool, Spec

STEPS = ArrayPool()
"""For compiled steps. All their traces share it, so a new shape does not hold the state again."""
EAGER = ArrayPool(max_bytes=256 * 2**20)
"""Nothing says when eager mode is done with its arrays, so this one has a limit."""

_eager_allocators = itertools.count()
_MANY = 1000  # more than a model of fixed sizes needs


def allocator(pool: ArrayPool, spec: Spec) -> Callable[[], np.ndarray]:
    """A function like `np.empty` for one spec."""
    if pool is EAGER and next(_eager_allocators) == _MANY:
        # No pool helps when sizes keep changing. Once glibc has freed a block this large, it keeps
        # twice as much for reuse, where it would give each step's pages back to be faulted in anew.
        np.empty(16 * 2**20, np.uint8)
    if pool.suits(spec):
        return functools.partial(_reused, pool, spec)
    return functools.partial(np.empty, spec.shape, spec.dtype)


def _reused(pool: ArrayPool, spec: Spec) -> np.ndarray:
    idle = pool.take(spec)
    array: np.ndarray = pool.keep(spec, np.empty(spec.shape, spec.dtype) if idle is None else idle)
    return array
