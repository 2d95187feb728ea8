"""Functions whose result has a shape that depends on the data.

They find their indices on the host, so `jit` and `vmap` cannot run them.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Unpack, overload

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import read
from plugrad.engine.host import download
from plugrad.functions.arguments import ArrayLike, as_tensor
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor.tensor import Tensor


class UniqueAll(NamedTuple):
    """What `unique_all` returns."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

    values: Tensor
    inverse_indices: Tensor


@overload
def nonzero(
    x: ArrayLike, /, *, as_tuple: Literal[True] = True, **unused: Unpack[Out]
) -> tuple[Tensor, ...]: ...
@overload
def nonzero(x: ArrayLike, /, *, as_tuple: Literal[False], **unused: Unpack[Out]) -> Tensor: ...
def nonzero(x: ArrayLike, /, *, as_tuple: bool = True, **unused: Unpack[Out]) -> Any:
    """The indices of the non-zero elements: a tensor for each axis, or else a row each."""
    if unused:
        check_unused("nonzero", unused, Out)
    x = as_tensor(x)
    if not x.ndim:
        raise ValueError("nonzero: a 0-d tensor has no indices; reshape it to 1-d first")
    found = np.nonzero(download(read(x), "nonzero"))
    columns = tuple(pg.asarray(indices, dtypes.int64, device=x.device) for indices in found)
    return columns if as_tuple else pg.stack(columns, 1)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """The sorted distinct values, where each first occurs, how to rebuild `x`, and the counts.

    Each NaN is distinct. The gradient of a value goes to its first occurrence.
    """
    x = as_tensor(x)
    host = download(read(x), "unique").astype(dtypes.accumulator_of(x.dtype)).reshape(-1)
    _, *found = np.unique(host, True, True, True, equal_nan=False)
    first, inverse, counts = (pg.asarray(part, dtypes.int64, device=x.device) for part in found)
    return UniqueAll(pg.take(x, first), first, inverse.reshape(x.shape), counts)


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The sorted distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The sorted distinct values, and the indices into them that rebuild `x`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> Tensor:
    """The sorted distinct values."""
    return unique_all(x).values
