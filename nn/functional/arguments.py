"""Checks on the arguments that many layers share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np

import plugrad as pg
from plugrad import Tensor, extend
from plugrad._sizes import as_size, message

P = ParamSpec("P")
Ints: TypeAlias = int | Sequence[int]
"""One value for all spatial axes, or one for each."""


def per_axis(value: Ints, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """`value` as a tuple with an entry for each of `rank` axes."""
    items = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(items) not in (1, rank) or any(not hasattr(i, "__index__") or i < least for i in items):
        raise ValueError(
            f"{name} must be an integer of at least {least}, or {rank} of them, not {value!r}"
        )
    return tuple(map(as_size, items)) * (rank // len(items))


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value}")


def beside(x: Any, other: Any) -> Tensor:
    """`x` as a tensor. A plain array goes to the device of `other`, if that is a tensor."""
    if isinstance(x, Tensor):
        return x
    return pg.asarray(x, device=other.device if isinstance(other, Tensor) else None)


def floating(x: Any) -> Tensor:
    """`x` as a tensor, with integers and booleans cast to the default float."""
    x = beside(x, None)
    return x.astype(pg.get_default_dtype()) if x.dtype.kind in "biu" else x


def widened(x: Tensor) -> Tensor:
    """`x` in at least float32, for sums of squares that half precision would overflow."""
    return x.astype(pg.float32) if x.dtype.itemsize < 4 else x


def narrowed(result: Tensor, like: Tensor) -> Tensor:
    """The way back from `widened`."""
    return result if result.dtype == like.dtype else result.astype(like.dtype)


def _is_floating(argument: Any) -> bool:
    return isinstance(argument, Tensor | np.ndarray) and argument.dtype.kind not in "biu"


def _is_half(argument: Any) -> bool:
    return _is_floating(argument) and argument.dtype.itemsize < 4


def in_full_precision(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Have a function of half-precision arrays work in float32, and round its result once."""

    def widen(argument: Any) -> Any:
        return widened(argument) if _is_half(argument) else argument

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        given: tuple[Any, ...] = (*args, *kwargs.values())
        if not any(map(_is_half, given)):
            return function(*args, **kwargs)
        dtype = pg.result_type(*(x.dtype for x in given if _is_floating(x)))
        wide: Any = {name: widen(argument) for name, argument in kwargs.items()}
        return function(*map(widen, args), **wide).astype(dtype)

    return run


def written(input: Any, result: Tensor, inplace: bool) -> Tensor:
    """`result`, which with `inplace` also overwrites the tensor `input`."""
    return input.copy_(result) if inplace and isinstance(input, Tensor) else result


def checked_indices(caller: str, indices: Tensor, count: int) -> Tensor:
    """Indices as int64. A negative one is an error here, not a count from the end."""
    indices = integers(caller, "indices", indices)
    text = message(caller + ": an index is outside the range from 0 to {}", count - 1)
    extend.raise_if((indices < 0) | (indices >= count), IndexError, text)
    return indices


def integers(caller: str, name: str, values: Tensor) -> Tensor:
    if values.dtype.kind not in "iu":
        raise TypeError(f"{caller}: {name} must be integers, not {values.dtype.name}; use .long()")
    return values.astype(pg.int64)


def require_spatial(caller: str, x: Tensor, rank: int) -> None:
    """Check for channels and `rank` spatial axes, after a batch axis that may be left out."""
    if x.ndim not in (rank + 1, rank + 2):
        axes = ("C, L", "C, H, W", "C, D, H, W")[rank - 1]
        raise ValueError(f"{caller}: expected shape (N, {axes}) or ({axes}), got {x.shape}")


def per_channel(caller: str, name: str, values: Any, x: Tensor) -> Tensor:
    """A value for each channel, shaped to broadcast along axis 1 of `x`."""
    values, channels = beside(values, x), x.shape[1]
    if values.shape != (channels,):
        raise ValueError(
            f"{caller}: the {name} has shape {values.shape}, but there are {channels} channels "
            f"on axis 1 of {x.shape}"
        )
    return values.reshape((channels, *[1] * (x.ndim - 2)))


# |x| for a formula that does not smooth its kink. Its second derivative at 0 is 0 in every mode.
plain_abs = extend.get_op("plain_abs")
