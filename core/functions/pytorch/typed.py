"""PyTorch's names of types, for annotations, `isinstance`, `x.type` and making a tensor."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.functions.tensor.tensor import Tensor

Size = tuple
dtype = np.dtype


class _TensorType(type):
    dtype: Any

    def __call__(cls, *data: Any) -> Tensor:
        if all(isinstance(length, Integral) for length in data):
            return pg.zeros(data or (0,), cls.dtype)
        if len(data) > 1:
            raise TypeError(f"{cls.__name__} takes one list or array of data, or integer lengths")
        if isinstance(data[0], tuple) and all(isinstance(x, Integral) for x in data[0]):
            raise TypeError(
                f"{cls.__name__}: a shape is a tuple here, so {data[0]} could be a shape or data. "
                f"Write {cls.__name__}(*shape) or {cls.__name__}(list(data))"
            )
        return Tensor(data[0], cls.dtype)

    def __instancecheck__(cls, obj: object) -> bool:
        return isinstance(obj, Tensor) and obj.dtype == cls.dtype


class FloatTensor(metaclass=_TensorType):
    """Tensors of float32. Call it with data, or with lengths for zeros."""

    dtype = dtypes.float32


class DoubleTensor(metaclass=_TensorType):
    """Tensors of float64. Call it with data, or with lengths for zeros."""

    dtype = dtypes.float64


class IntTensor(metaclass=_TensorType):
    """Tensors of int32. Call it with data, or with lengths for zeros."""

    dtype = dtypes.int32


class LongTensor(metaclass=_TensorType):
    """Tensors of int64. Call it with data, or with lengths for zeros."""

    dtype = dtypes.int64


class BoolTensor(metaclass=_TensorType):
    """Tensors of bool. Call it with data, or with lengths for zeros."""

    dtype = dtypes.bool_
