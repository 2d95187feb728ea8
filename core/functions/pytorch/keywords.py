"""PyTorch's keywords on NumPy's functions, and warnings where the two mean different things."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

from plugrad.engine.caller import users_line
from plugrad.functions.arguments import is_sequence

Axis = TypeVar("Axis")

_WARNED: dict[str, dict[Any, Any]] = {}  # by file, so that each line warns once


def axis_or_dim(axis: Axis, dim: Axis, default: Any = None) -> Axis:
    """Whichever of `axis` and `dim`, its name in PyTorch, is not at its default."""
    if dim is default:
        return axis
    if axis is not default:
        raise TypeError(
            f"got one argument twice: {axis} under NumPy's name and {dim} under PyTorch's"
        )
    return dim


def as_numpy_reduction(
    axis: Axis, dtype: Any, keepdims: bool, dim: Axis, keepdim: bool
) -> tuple[Axis, Any, bool]:
    """The axis, dtype and keepdims. PyTorch has `keepdim` where NumPy has the dtype."""
    if dtype is True or dtype is False:
        dtype, keepdim = None, dtype
    return axis if dim is None else axis_or_dim(axis, dim), dtype, keepdims or keepdim


def shape_and_dtype(first: Any, more: tuple[Any, ...], dtype: Any) -> tuple[Any, Any]:
    """Tell NumPy's `zeros(shape, dtype)` from PyTorch's `zeros(rows, columns)`."""
    if not is_sequence(first) and not isinstance(more[0], type) and hasattr(more[0], "__index__"):
        return (first, *more), dtype
    if len(more) > 1 or dtype is not None:
        raise TypeError("give one shape and one dtype, as in zeros((2, 3), pg.float32)")
    return first, more[0]


def warn_of_collision(message: str) -> None:
    """Warn at the user's line, whether a function or a method led here."""
    line = users_line()
    warnings.warn_explicit(message, UserWarning, *line, registry=_WARNED.setdefault(line.file, {}))


def extreme_axis(name: str, axis: Axis, dim: Axis) -> Axis:
    """The axis of `max` or `min`, which given `dim` PyTorch would pair with the indices."""
    if dim is not None:
        warn_of_collision(
            f"{name}(dim=...) returns only the values, as in NumPy, and not PyTorch's (values, "
            f"indices). Write {name}(axis=...) for the values and arg{name} for the indices"
        )
    return axis_or_dim(axis, dim)


def spread_correction(
    name: str,
    axis: Any,
    is_pytorchs: bool,
    correction: float | None,
    ddof: float | None,
    unbiased: bool | None,
) -> float:
    """What `var` or `std` takes from N. By default NumPy takes 0, and PyTorch 1."""
    correction = correction if ddof is None else correction or ddof
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"{name}: give either correction or unbiased, not both")
        return int(unbiased)
    if isinstance(axis, bool):
        warn_of_collision(
            f"{name}({axis}) means axis {int(axis)}, as in NumPy. For PyTorch's unbiased={axis}, "
            f"write {name}(correction={int(axis)})"
        )
    elif correction is None and is_pytorchs:
        warn_of_collision(
            f"{name} divides by N, as in NumPy, and not by N - 1. Pass correction=1 for "
            "PyTorch's result, or correction=0 for this one"
        )
    return correction or 0
