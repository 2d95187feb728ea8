"""Checking a sampler's parameters, and finding the shape, dtype and device of its sample."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import device_among
from plugrad.engine.dtypes import DType
from plugrad.engine.plugins.selection import resolve_device
from plugrad.engine.sizes.asking import as_size
from plugrad.engine.spec import SCALAR_SPECS, Device, Shape, broadcast_shapes
from plugrad.functions.arguments import ArrayLike, as_shape
from plugrad.functions.creation import DeviceLike
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if


def layout(
    caller: str, parameters: list[Any], size: Any, device: DeviceLike, backend: str | None
) -> tuple[Shape, Device]:
    """The shape and device of a sample."""
    shapes = [
        x.shape if isinstance(x, Tensor) else () if isinstance(x, int | float) else np.shape(x)
        for x in parameters
    ]
    least = broadcast_shapes(*shapes)
    shape = least if size is None else as_shape(size, caller)
    if broadcast_shapes(shape, least) != shape:  # several elements would share one draw
        raise ValueError(f"{caller}: parameters of shape {least} do not fit size {shape}")
    return shape, resolve_device(backend, device, device_among(parameters))


def float_layout(
    caller: str, parameters: list[Any], size: Any, dtype: Any, device: DeviceLike, backend: Any
) -> tuple[Shape, DType, Device]:
    shape, target = layout(caller, parameters, size, device, backend)
    dtype = dtypes.as_dtype(
        pg.result_type(*placed(parameters, target), 1.0) if dtype is None else dtype
    )
    if dtypes.KINDS[dtype] != "f":
        raise TypeError(f"{caller}: samples have a real floating dtype, not {dtype.name}")
    return shape, dtype, target


def placed(parameters: list[Any], device: Device) -> list[Any]:
    """The parameters on `device`. Python numbers stay as they are, so that they stay weak."""
    return [x if type(x) in SCALAR_SPECS else pg.asarray(x, device=device) for x in parameters]


def reject(invalid: Tensor | bool, message: str) -> None:
    if isinstance(invalid, Tensor):
        raise_if(invalid, ValueError, message)
    elif invalid:
        raise ValueError(message)


def population(caller: str, x: ArrayLike, device: Device) -> Tensor:
    if isinstance(x, int | np.integer):
        return pg.arange(as_shape(as_size(x), caller)[0], device=device)
    items = pg.asarray(x, device=device)
    if not items.ndim:
        raise ValueError(f"{caller}: needs a Python int or an array with at least one axis")
    return items


def per_category(caller: str, x: ArrayLike) -> Tensor:
    """In the widest float, so that a running sum over many categories resolves the rare ones."""
    (values,) = widened([x], resolve_device(None, None, device_among([x])))
    if not values.ndim:
        raise ValueError(f"{caller}: needs one value for each category, not a scalar")
    return values.detach()


def widened(parameters: list[Any], device: Device) -> list[Tensor]:
    """Rejection runs in the widest float, so that every dtype accepts the same proposals."""
    return [pg.asarray(x, widest_float(device), device=device) for x in parameters]


def count_digits(device: Device) -> int:
    """The bits of a count for which the widest float also holds the halves, and twice the count."""
    return int(np.finfo(widest_float(device)).nmant)


def require_count(x: Tensor, name: str, whole: bool = False) -> None:
    digits = count_digits(x.device)
    is_valid = (x >= 0) & (x <= 2.0**digits)
    kind = "a whole number " if whole else ""
    message = f"{name} must be {kind}between 0 and 2 ** {digits}"
    reject(~(is_valid & (x == pg.floor(x)) if whole else is_valid), message)


def require_positive(x: Tensor, name: str) -> None:
    reject(~((x > 0) & (x < math.inf)), f"{name} must be positive and finite")
