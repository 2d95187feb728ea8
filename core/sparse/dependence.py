"""Which inputs each element of an array depends on, as the rows of a boolean matrix of SciPy's.

A column is a symbol: an input, or a name for a large set of earlier symbols. So `x - x.mean()`
costs two symbols an element, and only what reaches the result is ever spelled out.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

Sets: TypeAlias = Any
"""A row for each element, in C order."""

MOST_ENTRIES = 2**26
_LONGEST_UNNAMED = 32


class TooDense(ValueError):
    """A pattern would take too much memory."""


def relation(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Sets:
    """The matrix that is true at these places."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(rows.size, bool), (rows.ravel(), columns.ravel())), shape=shape)


def singletons(count: int) -> Sets:
    return relation(np.arange(count), np.arange(count), (count, count))


def empty(count: int) -> Sets:
    from scipy.sparse import csr_array

    return csr_array((count, 1), dtype=bool)


def _with_width(sets: Sets, width: int) -> Sets:
    if sets.shape[1] == width:
        return sets
    return type(sets)((sets.data, sets.indices, sets.indptr), shape=(sets.shape[0], width))


def _aligned(parts: Sequence[Sets]) -> list[Sets]:
    width = max(part.shape[1] for part in parts)
    return [_with_width(part, width) for part in parts]


def stacked(parts: Sequence[Sets]) -> Sets:
    from scipy.sparse import vstack

    return parts[0] if len(parts) == 1 else vstack(_aligned(parts), format="csr")


def union(parts: Iterable[Sets]) -> Sets:
    return functools.reduce(operator.add, _aligned(list(parts)))


def sizes(sets: Sets) -> np.ndarray:
    return np.diff(sets.indptr).astype(np.int64)


def require_room(entries: int, limit: int = MOST_ENTRIES) -> None:
    if entries > limit:
        raise TooDense(f"it may have {entries:,} entries or more")


def taken(sets: Sets, numbers: np.ndarray) -> Sets:
    """The rows with these numbers."""
    numbers = numbers.ravel()
    require_room(int((sets.indptr[numbers + 1] - sets.indptr[numbers]).sum()))
    return sets[numbers]


def linked(links: Sets, sets: Sets, limit: int = MOST_ENTRIES) -> Sets:
    """For each row of `links`, the union of the sets that it names."""
    require_room(int(np.minimum(links @ sizes(sets), sets.shape[1]).sum()), limit)
    return links @ sets


def merged(sets: Sets, targets: np.ndarray, count: int) -> Sets:
    """`count` sets, each the union of the rows that have it as their target."""
    return relation(targets, np.arange(targets.size), (count, targets.size)) @ sets


class Names:
    """The symbols of one analysis. The first stand for its inputs."""

    def __init__(self, inputs: int) -> None:
        self._inputs = self._count = inputs
        self._meanings = [singletons(inputs)]

    def shorten(self, sets: Sets) -> Sets:
        """`sets`, with a new name in place of each long one."""
        (long,) = np.nonzero(sizes(sets) > _LONGEST_UNNAMED)
        if not long.size:
            return sets
        self._meanings.append(sets[long])
        first, self._count = self._count, self._count + long.size
        require_room(sum(meaning.nnz for meaning in self._meanings), 2 * MOST_ENTRIES)
        order = np.arange(long.size)
        names = relation(order, first + order, (long.size, self._count))
        numbers = np.arange(sets.shape[0])
        numbers[long] = sets.shape[0] + order
        return stacked([sets, names])[numbers]

    def spell_out(self, sets: Sets, limit: int = MOST_ENTRIES) -> Sets:
        """`sets` in terms of the inputs alone."""
        meanings = stacked(self._meanings)
        while sets.indices.max(initial=-1) >= self._inputs:
            sets = linked(_with_width(sets, self._count), meanings, limit)
        require_room(sets.nnz, limit)
        return _with_width(sets, self._inputs)
