"""The dtypes, which are NumPy's own objects, and how they promote."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = np.dtype[Any] | type[Any] | str | None
"""A dtype, its name, or a scalar type such as `float`. None leaves the choice to the function."""

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")

# NumPy's letters. It files bfloat16 under "V", so `dtype.kind` will not do.
KINDS: dict[DType, str] = {
    bool_: "b",
    **dict.fromkeys([int8, int16, int32, int64], "i"),
    **dict.fromkeys([uint8, uint16, uint32, uint64], "u"),
    **dict.fromkeys([float16, bfloat16, float32, float64], "f"),
    **dict.fromkeys([complex64, complex128], "c"),
}
DTYPES = tuple(KINDS)
"""Every dtype that a tensor can have."""
RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
CANONICAL = {dtype: dtype for dtype in KINDS}
"""NumPy has dtypes that are equal without being the same, such as long and long long."""
_BY_NAME = {dtype.name: dtype for dtype in KINDS}


class Defaults:
    """Process-wide settings that change what a program computes. `jit` guards on them."""

    float_dtype: DType = float64
    check_indices: bool = True


def as_dtype(dtype: DTypeLike) -> DType:
    """The dtype that a name, a NumPy type or a Python type stands for."""
    if dtype is float:
        return Defaults.float_dtype
    if dtype is complex:
        return complex_of(Defaults.float_dtype)
    if type(dtype) is int:
        raise TypeError(f"{dtype} is not a dtype. Give a shape as one tuple, as in zeros((2, 3))")
    resolved = np.dtype(dtype)
    if resolved in KINDS:
        return resolved
    if resolved.name in _BY_NAME:  # another byte order
        return _BY_NAME[resolved.name]
    raise TypeError(f"dtype {resolved} is not supported; use one of {', '.join(_BY_NAME)}")


def complex_of(dtype: DType) -> DType:
    """The narrowest complex dtype that holds this floating dtype."""
    return complex128 if dtype in (float64, complex128) else complex64


def real_of(dtype: DType) -> DType:
    """The dtype of one component of `dtype`."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def inexact_of(dtype: DType) -> DType:
    """`dtype` if it is floating or complex, otherwise the default float."""
    return dtype if KINDS[dtype] in "fc" else Defaults.float_dtype


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which to add up many values: half precision is too coarse."""
    return float32 if dtype in (float16, bfloat16) else dtype


def promote_pair(first: DType, second: DType) -> DType:
    """NumPy's promotion, except that an integer never widens a float."""
    if first == second:
        return first
    low, high = sorted((first, second), key=lambda dtype: RANK[KINDS[dtype]])
    if KINDS[low] in "biu" and KINDS[high] in "fc":
        return high
    if bfloat16 in (low, high):
        low, high = accumulator_of(low), accumulator_of(high)
    return np.promote_types(low, high)


def promote(strong: Iterable[DType], weak: Iterable[DType] = ()) -> DType:
    """The common dtype of arrays (`strong`) and Python scalars (`weak`).

    A scalar can raise the kind of the result, never its width.
    """
    strong, weak = list(strong), list(weak)
    if not strong:
        return functools.reduce(promote_pair, weak)
    result = functools.reduce(promote_pair, strong)
    for scalar in weak:
        if RANK[KINDS[scalar]] > RANK[KINDS[result]]:
            if KINDS[scalar] == "c":
                result = complex_of(inexact_of(result))
            else:
                result = Defaults.float_dtype if KINDS[scalar] == "f" else int64
    return result
