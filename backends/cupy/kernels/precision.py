"""Half precision, which most of CuPy has only in its ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg

Array = Any
HALVES = (pg.float16, pg.bfloat16)


def widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype in HALVES else x


def in_float32(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """For a kernel whose result has the dtype of its last operand."""

    def run(*operands: Array, **params: Any) -> Array:
        return kernel(*map(widened, operands), **params).astype(operands[-1].dtype, copy=False)

    return run
