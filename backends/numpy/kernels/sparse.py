"""Sparse products, by SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def _sparse_matmul(values: Array, x: Array, pattern: Any, transposed: bool) -> Array:
    return pattern.filled(np.ascontiguousarray(values), transposed) @ x


KERNELS: dict[str, Callable[..., Array]] = {"sparse_matmul": _sparse_matmul}
