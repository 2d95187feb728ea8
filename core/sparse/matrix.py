"""The sparse matrix: one tensor of values, and a pattern that says where they go."""

from __future__ import annotations

import math
import sys
from typing import Any, ClassVar, Self

import numpy as np
import optree

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType, DTypeLike
from plugrad.engine.spec import Device
from plugrad.functions.arguments import ArrayLike, as_shape, as_tensors, normalize_axis
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.indexing import gather, scatter_add
from plugrad.sparse.ops import sparse_matmul
from plugrad.sparse.pattern import Pattern
from plugrad.transforms.jit.guards import Guarded
from plugrad.transforms.trees import NAMESPACE


def _is_scipys(x: Any) -> bool:
    module = sys.modules.get("scipy.sparse")  # whoever has such a matrix has imported it
    return module is not None and module.issparse(x)


def issparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix, of plugrad's or of SciPy's."""
    return isinstance(x, Compressed) or _is_scipys(x)


def as_sparse(x: Any, device: Device | None) -> Compressed:
    """`x` as it is, if it is ours. Anything else goes to `device`."""
    if isinstance(x, Compressed):
        return x
    kind = csc_array if getattr(x, "format", None) == "csc" else csr_array
    return kind(x, device=device)


def as_matrix_shape(shape: Any, caller: str) -> tuple[int, int]:
    lengths = as_shape(shape, caller)
    if len(lengths) != 2:
        raise ValueError(f"{caller}: a sparse matrix has two axes, got shape {lengths}")
    return lengths[0], lengths[1]


def _as_indices(indices: Any, caller: str) -> np.ndarray:
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{caller}: indices must be vectors of integers, got {array!r:.60}")
    return array.astype(np.int64)


class Compressed(Guarded):
    """What `csr_array` and `csc_array` share. The second holds the pattern of its transpose."""

    format: ClassVar[str]
    data: Tensor
    _pattern: Pattern
    ndim = 2
    __array_ufunc__ = None  # arrays and tensors then leave their operators to this class

    def __init_subclass__(cls) -> None:
        kind: Any = cls  # optree's types ask for a collection
        optree.register_pytree_node(
            kind,
            lambda matrix: ([matrix.data], matrix._pattern),  # type: ignore[attr-defined]
            lambda pattern, leaves: kind._of(pattern, *leaves),
            namespace=NAMESPACE,
        )

    @classmethod
    def _of(cls, pattern: Pattern, data: Tensor) -> Self:
        matrix = object.__new__(cls)
        matrix._pattern, matrix.data = pattern, data
        return matrix

    def __init__(
        self,
        arg1: Any,
        shape: tuple[int, int] | None = None,
        dtype: DTypeLike = None,
        *,
        device: Device | str | None = None,
    ) -> None:
        name = type(self).__name__
        shape = None if shape is None else as_matrix_shape(shape, name)
        if _is_scipys(arg1):
            as_matrix_shape(arg1.shape, name)
            source = arg1.asformat(self.format)
            if not source.has_canonical_format:
                source = source.copy()
                source.sum_duplicates()
            self._pattern = Pattern(source.indptr, source.indices, self._oriented(source.shape))
            self.data = pg.asarray(source.data, device=device)
        elif isinstance(arg1, Compressed) and arg1.format == self.format:
            self._pattern, self.data = arg1._pattern, arg1.data.clone()
        elif isinstance(arg1, Compressed):
            self._assemble(arg1.data, arg1.coords, arg1.shape)
        elif isinstance(arg1, tuple):
            self._assemble(pg.asarray(arg1[0], device=device), *self._read_places(arg1, shape))
        else:
            dense = pg.asarray(arg1, device=device)
            size = as_matrix_shape(dense.shape, name)
            places = np.nonzero(dense.numpy())
            self._assemble(dense[places], places, size)
        if shape not in (None, self.shape):
            raise ValueError(f"{name}: shape is {shape}, but the matrix has shape {self.shape}")
        self.data = pg.asarray(self.data, dtype, device=device)

    def _oriented(self, pair: Any) -> Any:
        """From (row, column) to the pattern's order, or back."""
        return tuple(pair[::-1] if self.format == "csc" else pair)

    def _read_places(self, parts: tuple[Any, ...], shape: Any) -> tuple[Any, tuple[int, int]]:
        """The rows and columns in a constructor's tuple, and the matrix's shape."""
        name = type(self).__name__
        if (
            len(parts) == 2
            and isinstance(parts[1], tuple | list | np.ndarray)
            and len(parts[1]) == 2
        ):
            places = [_as_indices(indices, name) for indices in parts[1]]
            least = [int(indices.max(initial=-1)) + 1 for indices in places]
        elif len(parts) == 3:
            indices, indptr = (_as_indices(part, name) for part in parts[1:])
            counts = np.diff(indptr)
            if [*indptr[:1], *indptr[-1:]] != [0, indices.size] or (counts < 0).any():
                raise ValueError(f"{name}: indptr must ascend from 0 to the number of indices")
            places = self._oriented((np.repeat(np.arange(counts.size), counts), indices))
            least = self._oriented((counts.size, int(indices.max(initial=-1)) + 1))
        else:
            raise TypeError(f"{name}: takes (data, (rows, columns)) or (data, indices, indptr)")
        shape = shape or tuple(least)
        for indices, needed, length in zip(places, least, shape, strict=True):
            if needed > length or indices.min(initial=0) < 0:
                raise ValueError(f"{name}: an index lies outside a matrix of shape {shape}")
        return places, shape

    def _assemble(self, values: Tensor, places: Any, shape: tuple[int, int]) -> None:
        """Take these entries. Those in the same place add up."""
        if not values.shape == places[0].shape == places[1].shape:
            raise ValueError(
                f"{type(self).__name__}: needs a row and a column for each value, got shapes "
                f"{values.shape}, {places[0].shape} and {places[1].shape}"
            )
        major, minor = self._oriented(places)
        self._pattern, entries = Pattern.holding(major, minor, self._oriented(shape))
        self.data = scatter_add(entries, values, size=self._pattern.size)

    @property
    def _layout(self) -> dict[str, Any]:
        """The parameters of the sparse ops."""
        return {"pattern": self._pattern, "transposed": self.format == "csc"}

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        shape: tuple[int, int] = self._oriented(self._pattern.shape)
        return shape

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self.data.dtype

    @property
    def nnz(self) -> int:
        """The number of entries, those that happen to be zero included."""
        return self._pattern.size

    @property
    def indices(self) -> np.ndarray:
        """The column of each entry, or in a `csc_array` its row."""
        return self._pattern.columns

    @property
    def indptr(self) -> np.ndarray:
        """Where each row starts in `data`, or in a `csc_array` each column."""
        return self._pattern.indptr

    @property
    def coords(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry."""
        rows, columns = self._pattern.places(self.format == "csc")
        return rows.copy(), columns.copy()

    def with_data(self, data: ArrayLike) -> Self:
        """The matrix with the same pattern and these values, in the order of `data`."""
        values = as_tensors([data, self.data])[0]
        if values.shape != (self.nnz,):
            raise ValueError(f"with_data: expected shape {(self.nnz,)}, got {values.shape}")
        return self._of(self._pattern, values)

    def to_scipy(self) -> Any:
        """A copy as SciPy's class of the same name, with no history."""
        return self._pattern.filled(self._values().numpy(), self.format == "csc").copy()

    def toarray(self) -> Tensor:
        """The dense matrix."""
        rows, columns = self.coords
        flat = scatter_add(
            rows * self.shape[1] + columns, self._values(), size=math.prod(self.shape)
        )
        return flat.reshape(self.shape)

    def tocsr(self) -> csr_array:
        """The same matrix, stored by rows."""
        return self if isinstance(self, csr_array) else csr_array(self)

    def tocsc(self) -> csc_array:
        """The same matrix, stored by columns."""
        return self if isinstance(self, csc_array) else csc_array(self)

    @property
    def T(self) -> Compressed:
        """The transpose, in the other format, so that it shares the values."""
        other = csr_array if self.format == "csc" else csc_array
        return other._of(self._pattern, self.data[...])

    def transpose(self) -> Compressed:
        """The same as `T`."""
        return self.T

    def diagonal(self) -> Tensor:
        """The main diagonal, as a dense vector."""
        rows, columns = self.coords
        (entries,) = np.nonzero(rows == columns)
        return scatter_add(rows[entries], gather(self._values(), entries), size=min(self.shape))

    def sum(self, axis: int | None = None) -> Tensor:
        """The sum of all elements, or the dense vector of sums along an axis."""
        if axis is None:
            return self._values().sum()
        kept = 1 - normalize_axis(axis, 2, "sum")
        terms = self._values()[:, None].sum(axis=1)  # in the dtype that a dense sum has
        return scatter_add(self.coords[kept], terms, size=self.shape[kept])

    def _values(self) -> Tensor:
        """`data`, which anyone may have replaced, and which `vmap` returns with another axis."""
        if (shape := self.data.shape) != (self.nnz,):
            raise ValueError(
                f"this sparse matrix has {self.nnz} entries, but its data has shape {shape}. "
                "Use a batch of matrices through pg.vmap"
            )
        return self.data

    def _at_entries(self, dense: Any) -> Any:
        """The elements of `dense`, broadcast to this matrix, in the places of its entries."""
        if issparse(dense):
            raise TypeError("sparse matrices multiply by dense operands only; use .toarray()")
        if isinstance(dense, int | float | complex):
            return dense
        dense = as_tensors([dense, self.data])[0]
        if dense.ndim == 0:
            return dense
        lengths = (1, *dense.shape) if dense.ndim == 1 else dense.shape
        if len(lengths) != 2 or any(
            n not in (1, m) for n, m in zip(lengths, self.shape, strict=True)
        ):
            raise ValueError(f"shape {dense.shape} does not broadcast to a sparse {self.shape}")
        rows, columns = (at * (n > 1) for at, n in zip(self.coords, lengths, strict=True))
        return gather(dense.ravel(), rows * lengths[1] + columns)

    def __mul__(self, other: ArrayLike) -> Self:
        return self._of(self._pattern, self._values() * self._at_entries(other))

    __rmul__ = __mul__

    def __truediv__(self, other: ArrayLike) -> Self:
        return self._of(self._pattern, self._values() / self._at_entries(other))

    def __neg__(self) -> Self:
        return self._of(self._pattern, -self.data)

    def __add__(self, other: Any) -> Any:
        if not issparse(other):
            if isinstance(other, int) and other == 0:  # where Python's `sum` starts
                return type(self)(self)
            return self.toarray() + other
        other = as_sparse(other, self.data.device)
        if other.shape != self.shape:
            raise ValueError(f"cannot add sparse matrices of shapes {self.shape} and {other.shape}")
        if other._layout == self._layout:
            return self._of(self._pattern, self._values() + other._values())
        places = tuple(map(np.concatenate, zip(self.coords, other.coords, strict=True)))
        return type(self)((pg.concat([self._values(), other._values()]), places), self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __matmul__(self, other: ArrayLike) -> Tensor:
        if issparse(other):
            raise TypeError("sparse matrices multiply by dense operands only; use .toarray()")
        values, x = as_tensors([self._values(), other])
        if not x.ndim or x.shape[max(-2, -x.ndim)] != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {x.shape} do not align")
        if x.ndim > 2:
            stacked: Tensor = pg.vmap(self.__matmul__)(x)
            return stacked
        dtype = dtypes.promote_pair(values.dtype, x.dtype)
        wide = dtypes.int64 if dtype == dtypes.bool_ else dtypes.accumulator_of(dtype)
        if wide is dtype:
            return sparse_matmul(values, x, **self._layout)
        return sparse_matmul(values.astype(wide), x.astype(wide), **self._layout).astype(dtype)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        if issparse(other):
            return self @ other  # which refuses
        x = as_tensors([other, self.data])[0]
        if x.shape[-1:] != self.shape[:1]:
            raise ValueError(f"matmul: shapes {x.shape} and {self.shape} do not align")
        return self.T @ x if x.ndim == 1 else (self.T @ x.mT).mT

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, data={self.data!r})"


class csr_array(Compressed):
    """A sparse matrix stored by rows. It is a pytree whose only leaf is the tensor `data`.

    It has `@` with dense operands on either side, `+` and `-`, and elementwise `*` and `/` by
    dense operands that broadcast. The pattern never depends on what is computed.

    Args:
        arg1: A sparse matrix, SciPy's or ours; `(data, (rows, columns))`, where values in the
            same place add up; `(data, indices, indptr)`; or a dense matrix, whose nonzero
            elements become the entries. Indices, and a dense matrix, must not be traced.
        shape: By default, just large enough for the entries.

    >>> def total(values):
    ...     matrix = pg.sparse.csr_array((values, ([0, 1, 1], [1, 0, 0])))
    ...     return (matrix @ pg.tensor([2.0, 3.0])).sum()
    >>> pg.grad(total)(pg.ones(3)).tolist()
    [3.0, 2.0, 2.0]
    """

    format = "csr"


class csc_array(Compressed):
    """Like `csr_array`, but stored by columns. The transpose of one is the other."""

    format = "csc"
