"""`x.size`, which NumPy reads and PyTorch calls."""

from __future__ import annotations

import functools
import math
from typing import Any, overload

import numpy as np

from plugrad.engine.sizes.size import FreeSize, unhashed
from plugrad.engine.spec import SCALAR_SPECS, Shape
from plugrad.functions.arguments import normalize_axis


class Size(int):
    """The number of elements. Called, it gives the shape, or the length of one axis."""

    _shape: Shape

    @overload
    def __call__(self, dim: None = None) -> Shape: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Shape | int:
        shape = self._shape
        return unhashed(shape) if dim is None else shape[normalize_axis(dim, len(shape), "size")]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """NumPy takes a subclass of int for an int64, which would widen a float32 array."""
        plain = [int(x) if type(x) is Size else x for x in inputs]
        return getattr(ufunc, method)(*plain, **kwargs)


class FreeCount(FreeSize):
    """The same, where a length is free."""

    __slots__ = ("_shape",)
    __class__ = int
    __call__ = Size.__call__


SCALAR_SPECS[Size] = SCALAR_SPECS[FreeCount] = SCALAR_SPECS[int]


@functools.lru_cache(maxsize=256)
def size_of(shape: Shape) -> Size:
    count: Any = math.prod(shape)
    is_free = isinstance(count, FreeSize)
    size: Any = FreeCount(count.terms, count.example, count.symbols) if is_free else Size(count)
    size._shape = shape
    return size
