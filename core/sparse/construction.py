"""Banded matrices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.functions.arguments import as_ints, as_tensors, is_sequence
from plugrad.sparse.matrix import as_matrix_shape, csr_array


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: int | Sequence[int] = 0,
    shape: tuple[int, int] | None = None,
    dtype: DTypeLike = None,
) -> csr_array:
    """The `csr_array` with these diagonals at these offsets. A scalar fills its diagonal.

    >>> pg.sparse.diags_array([2, [3]], offsets=[0, 1], shape=(2, 2)).toarray().tolist()
    [[2, 3], [0, 2]]
    """
    bands = as_tensors(diagonals if is_sequence(offsets) else [diagonals])
    offsets = as_ints(offsets)
    if not bands or not len(bands) == len(offsets) == len(set(offsets)):
        raise ValueError(f"diags_array: needs a different offset for each diagonal, got {offsets}")
    if shape is None:
        shape = (bands[0].size + abs(offsets[0]),) * 2
    height, width = as_matrix_shape(shape, "diags_array")
    rows = [np.arange(max(0, -k), min(height, width - k)) for k in offsets]
    for band, offset, row in zip(bands, offsets, rows, strict=True):
        if band.shape not in ((), (1,), row.shape):
            raise ValueError(
                f"diags_array: diagonal {offset} of a matrix of shape {shape} has {row.size} "
                f"elements, but got shape {band.shape}"
            )
    values = [pg.broadcast_to(band, row.shape) for band, row in zip(bands, rows, strict=True)]
    places = np.concatenate(rows), np.concatenate(list(map(operator.add, rows, offsets)))
    return csr_array((pg.concat(values), places), shape, dtype)


def eye_array(m: int, n: int | None = None, *, k: int = 0, dtype: DTypeLike = None) -> csr_array:
    """The `csr_array` with ones on diagonal `k`."""
    return diags_array(1.0, offsets=k, shape=(m, m if n is None else n), dtype=dtype)
