"""Where a matrix has entries. That is known while tracing, so it lives on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from plugrad.engine.forking import cached_property


class Pattern:
    """Compressed rows, in which the columns ascend. It is immutable, and compares by value."""

    def __init__(self, indptr: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> None:
        narrowest = np.int32 if max(*shape, len(columns)) < 2**31 else np.int64  # as SciPy's are
        self.indptr, self.columns = np.array(indptr, narrowest), np.array(columns, narrowest)
        self.indptr.flags.writeable = self.columns.flags.writeable = False
        self.shape, self.size = shape, len(columns)
        sample = self.columns[:: self.size // 64 + 1]
        self._hash = hash((shape, self.size, *sample.tolist()))

    @classmethod
    def holding(
        cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
    ) -> tuple[Pattern, np.ndarray]:
        """The pattern with entries at these places, and the number of the entry at each."""
        order = np.lexsort((columns, rows))
        rows, columns = rows[order], columns[order]
        is_new = (np.diff(rows, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
        entries = np.empty_like(order)
        entries[order] = np.cumsum(is_new) - 1
        indptr = np.searchsorted(rows[is_new], np.arange(shape[0] + 1))
        return cls(indptr, columns[is_new], shape), entries

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def places(self, transposed: bool) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry, in the matrix or in its transpose."""
        rows, columns = self.rows, self.columns.astype(np.int64)
        return (columns, rows) if transposed else (rows, columns)

    def filled(self, values: np.ndarray, transposed: bool) -> Any:
        """SciPy's matrix, which shares these values and this pattern's arrays."""
        blank = self._blanks[transposed]
        matrix = object.__new__(type(blank))  # the constructor costs more than a small product
        vars(matrix).update(vars(blank), data=values)
        return matrix

    @cached_property
    def _blanks(self) -> tuple[Any, Any]:
        import scipy.sparse

        arrays = np.ones(self.size, bool), self.columns, self.indptr
        matrix = scipy.sparse.csr_array(arrays, shape=self.shape)
        return matrix, matrix.T

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Pattern)
            and self.shape == other.shape
            and np.array_equal(self.indptr, other.indptr)
            and np.array_equal(self.columns, other.columns)
        )

    def __repr__(self) -> str:
        return f"<{self.size} of {self.shape[0]}x{self.shape[1]}>"
