"""Normalizing the arguments that array functions share: operands, axes and shapes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.exceptions import AxisError

import plugrad as pg
from plugrad.engine.cell import Cell
from plugrad.engine.dispatch import device_among
from plugrad.engine.operands import ArrayLike
from plugrad.engine.sizes.asking import as_size
from plugrad.engine.spec import has_negative

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.spec import Shape

AxisLike: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]


def as_tensor(x: ArrayLike) -> Tensor:
    return x if isinstance(x, Cell) else pg.asarray(x)  # type: ignore[return-value]


def as_tensors(operands: Iterable[ArrayLike]) -> list[Tensor]:
    """The operands as tensors; plain ones go to the device of the first that has one."""
    operands = list(operands)
    for x in operands:
        if not isinstance(x, Cell):
            break
    else:
        return operands  # type: ignore[return-value]
    device = device_among(operands)
    return [x if isinstance(x, pg.Tensor) else pg.asarray(x, device=device) for x in operands]


def normalize_axis(axis: int, ndim: int, caller: str) -> int:
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim, caller)
    return axis % ndim


def normalize_axes(axes: AxisLike, ndim: int, caller: str) -> tuple[int, ...]:
    """Non-negative axes in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple([normalize_axis(axis, ndim, caller) for axis in as_ints(axes)])
    if len(set(result)) < len(result):
        raise ValueError(f"{caller}: an axis is repeated in {axes}")
    return result


def is_sequence(values: Any) -> bool:
    """Whether this is several integers rather than one."""
    ndim: int = getattr(values, "ndim", 0)
    return ndim > 0 or isinstance(values, tuple | list | range)


def as_ints(values: Any) -> tuple[int, ...]:
    if type(values) is tuple or is_sequence(values):
        return tuple([value if type(value) is int else as_size(value) for value in values])
    return (as_size(values),)


def gather_ints(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """Integers that were passed one by one, or as one sequence."""
    return as_ints(arguments[0] if len(arguments) == 1 else arguments)


def as_shape(shape: ShapeLike, caller: str) -> Shape:
    result = as_ints(shape)
    if has_negative(result):
        raise ValueError(f"{caller}: shape {result} has a negative length")
    return result


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    """`shape` with another length along `axis`."""
    return (*shape[:axis], length, *shape[axis + 1 :])
