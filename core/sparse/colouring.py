"""Reading a whole pattern from few products (Curtis, Powell and Reid, 1974).

Columns that share no row get one colour, and one forward product gives them all. Reverse products
do the same for rows. A dense row would need a colour for every column, and a dense column one for
every row, so the matrix may be divided between the two modes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from plugrad.sparse.dependence import MOST_ENTRIES, TooDense
from plugrad.sparse.pattern import Pattern

_REVERSE_COST = 1.5  # of a product, in forward ones
_MOST_TRIALS = 3


class Colours(NamedTuple):
    """Of the columns, or of the rows. Those that take no part have -1."""

    of_each: np.ndarray
    used: int


class Colouring(NamedTuple):
    columns: Colours
    rows: Colours
    sources: np.ndarray
    """The place of each entry in the forward products followed by the reverse ones, flattened."""

    @property
    def products(self) -> int:
        return self.columns.used + self.rows.used


class _Division(NamedTuple):
    """The `long` rows go to reverse mode, or the `long` columns to forward mode."""

    least_cost: float
    is_of_rows: bool
    long: np.ndarray


def _greedy(conflicts: Any) -> Colours:
    """Colours for the rows of SciPy's matrix, such that those of one colour share no column."""
    colours = [-1] * conflicts.shape[0]
    seen = [0] * conflicts.shape[1]  # the colours in each column, as bits
    indices = memoryview(conflicts.indices)
    for row, (start, end) in enumerate(itertools.pairwise(conflicts.indptr.tolist())):
        if columns := indices[start:end].tolist():
            used = 0
            for column in columns:
                used |= seen[column]
            first_free = ~used & (used + 1)
            for column in columns:
                seen[column] |= first_free
            colours[row] = first_free.bit_length() - 1
    return Colours(np.array(colours, np.int32), max(colours, default=-1) + 1)


def _divisions(matrix: Any, is_of_rows: bool) -> Iterator[_Division]:
    """A mode needs at least as many products as its fullest line across has entries."""
    lengths = np.diff(matrix.indptr)
    costs = (1, _REVERSE_COST) if is_of_rows else (_REVERSE_COST, 1)
    for bits in np.unique(np.frexp(lengths[lengths > 0])[1]):
        long = lengths >= 2 ** int(bits)
        across = np.bincount(matrix[long].indices, minlength=1).max()
        # The one that is added pays for a second pass.
        cost = costs[0] * lengths[~long].max() + costs[1] * across + long.any()
        yield _Division(cost, is_of_rows, long)


@functools.lru_cache(maxsize=16)
def colour(pattern: Pattern, forward: bool = True, reverse: bool = True) -> Colouring:
    """The cheapest of a few colourings, in the modes that are allowed."""
    from scipy.sparse import csr_array

    (height, width), (rows, columns) = pattern.shape, pattern.places(False)
    matrix = pattern.filled(np.ones(pattern.size, bool), transposed=False)
    divisions = [_Division(0, forward, np.zeros(height if forward else width, bool))]
    if forward and reverse and pattern.size:
        divisions = [*_divisions(matrix, True), *_divisions(matrix.T.tocsr(), False)]

    best: Any = None
    least = np.inf
    for division in sorted(divisions, key=lambda it: it.least_cost)[:_MOST_TRIALS]:
        if division.least_cost >= least:
            break
        pushed = ~division.long[rows] if division.is_of_rows else division.long[columns]
        by_columns, by_rows = (
            _greedy(csr_array((matrix.data[own], (major[own], minor[own])), shape))
            for own, major, minor, shape in (
                (pushed, columns, rows, (width, height)),
                (~pushed, rows, columns, (height, width)),
            )
        )
        cost = by_columns.used + _REVERSE_COST * by_rows.used + division.long.any()
        if cost < least:
            least, best = cost, (by_columns, by_rows, pushed)

    by_columns, by_rows, pushed = best
    if (products := by_columns.used + by_rows.used) * max(height, width) > 4 * MOST_ENTRIES:
        raise TooDense(f"it would take {products:,} products")
    in_forward = by_columns.of_each[columns].astype(np.int64) * height + rows
    in_reverse = by_columns.used * height + by_rows.of_each[rows].astype(np.int64) * width + columns
    return Colouring(by_columns, by_rows, np.where(pushed, in_forward, in_reverse))
