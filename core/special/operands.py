"""Bringing the operands of a formula to one floating dtype, and its result back."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import device_among
from plugrad.engine.dtypes import DType
from plugrad.engine.spec import SCALAR_SPECS
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor


def is_number(x: ArrayLike) -> bool:
    """Whether `x` is a Python number, or the tensor that a transform has made of one."""
    return x._spec.weak if isinstance(x, Tensor) else type(x) in SCALAR_SPECS


def placed_together(operands: Collection[ArrayLike]) -> list[Any]:
    """Lists and arrays as tensors, beside the tensors among them. Python numbers stay numbers."""
    device = device_among(operands)
    return [
        x if isinstance(x, Tensor) or is_number(x) else pg.asarray(x, device=device)
        for x in operands
    ]


def as_floats(caller: str, *operands: ArrayLike) -> list[Tensor]:
    """The operands as tensors of their common floating dtype. Python numbers adapt to the rest."""
    placed = placed_together(operands)
    dtype = pg.result_type(*placed, 1.0)
    if dtypes.KINDS[dtype] != "f":
        raise TypeError(f"{caller}: is not defined for {dtype.name}; it takes real numbers")
    device = device_among(placed)
    return [pg.asarray(x, dtype, device=device if is_number(x) else None) for x in placed]


def evaluated(
    caller: str,
    formula: Callable[..., Tensor],
    *operands: ArrayLike,
    at_least: DType = dtypes.float64,
) -> Tensor:
    """`formula(*operands)`, worked out in a wide dtype and rounded to that of the operands."""
    tensors = as_floats(caller, *operands)
    dtype = tensors[0].dtype
    if at_least == dtypes.float64:
        at_least = widest_float(tensors[0].device)
    if dtype.itemsize >= at_least.itemsize:
        return formula(*tensors)
    # From the operands as given: a Python number or a large count has digits that `dtype` lacks.
    wide = [
        pg.asarray(x, at_least, device=y.device) for x, y in zip(operands, tensors, strict=True)
    ]
    return formula(*wide).astype(dtype)
