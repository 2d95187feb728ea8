"""PyTorch's arguments on NumPy's functions. A call that only PyTorch has gets PyTorch's result."""

from __future__ import annotations

from types import EllipsisType
from typing import Any, TypeVar

import numpy as np

from plugrad.functions.arguments import AxisLike, is_sequence

Axis = TypeVar("Axis")


def axis_or_dim(axis: Axis, dim: Axis, default: Any = None) -> Axis:
    """Whichever of `axis` and `dim`, its name in PyTorch, is not at its default."""
    if dim is default:
        return axis
    if axis is not default:
        raise TypeError(
            f"got one argument twice: {axis} under NumPy's name and {dim} under PyTorch's"
        )
    return dim


def reduced_axes(axis: AxisLike, dim: AxisLike) -> AxisLike:
    """`axis_or_dim` for a reduction. Empty, it means no axis in NumPy and all in PyTorch."""
    axis = axis_or_dim(axis, dim)
    return None if isinstance(dim, tuple | list) and not dim else axis


def as_flag(caller: str, name: str, value: object) -> bool:
    """A bool that PyTorch takes by position, where NumPy has `out`, `dtype` or `kind`."""
    if isinstance(value, int | np.bool_ | None):
        return bool(value)
    raise TypeError(f"{caller}: `{name}` must be True or False, not {type(value).__name__}")


def as_numpy_reduction(
    axis: AxisLike, dtype: Any, keepdims: bool, dim: AxisLike, keepdim: bool
) -> tuple[AxisLike, Any, bool]:
    """The axis, dtype and keepdims. PyTorch has `keepdim` where NumPy has the dtype."""
    if dtype is True or dtype is False:
        dtype, keepdim = None, dtype
    return axis if dim is None else reduced_axes(axis, dim), dtype, keepdims or keepdim


def shape_and_dtype(first: Any, more: tuple[Any, ...], dtype: Any) -> tuple[Any, Any]:
    """Tell NumPy's `zeros(shape, dtype)` from PyTorch's `zeros(rows, columns)`."""
    if not is_sequence(first) and not isinstance(more[0], type) and hasattr(more[0], "__index__"):
        return (first, *more), dtype
    if len(more) > 1 or dtype is not None:
        raise TypeError("give one shape and one dtype, as in zeros((2, 3), pg.float32)")
    return first, more[0]


def as_numpy_spread(
    caller: str,
    axis: AxisLike,
    correction: float | None,
    dim: AxisLike | EllipsisType,
    unbiased: bool | None,
    keepdim: bool | None,
) -> tuple[AxisLike, float]:
    """The axis of `var` or `std`, and what it takes from N: 0 in NumPy, and 1 in PyTorch."""
    if isinstance(axis, bool) and unbiased is None:
        axis, unbiased = None, axis
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"{caller}: give either correction or unbiased, not both")
        correction = int(as_flag(caller, "unbiased", unbiased))
    if correction is None:
        correction = 0 if dim is ... and keepdim is None else 1
    return axis if dim is ... else reduced_axes(axis, dim), correction
