"""The tensors that a module owns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor


class Parameter(Tensor):
    """A tensor that a module lists among its parameters once it is set as an attribute.

    It shares the elements of a tensor, as in PyTorch, and copies other data. It requires a gradient
    even if it is made under `no_grad`.
    """

    def __init__(self, data: pg.ArrayLike, requires_grad: bool = True) -> None:
        _take_over(self, data)
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module lists among its buffers once it is set as an attribute.

    It shares its elements as a `Parameter` does. If `persistent`, it is saved with the module.
    """

    def __init__(self, data: pg.ArrayLike, *, persistent: bool = True) -> None:
        _take_over(self, data)
        self.persistent = persistent


class UncastBuffer(Buffer):
    """One that keeps its dtype when its module is cast, as a scale that float16 could not hold."""


def _take_over(tensor: Tensor, data: pg.ArrayLike) -> None:
    source = pg.asarray(data)
    Tensor.__init__(tensor, 0, source.dtype, device=source.device)
    tensor.data = source


def filled(shape: Sequence[int], value: float, device: Any, dtype: Any) -> Tensor:
    """A tensor for a layer to own: float32 unless asked otherwise."""
    return pg.full(tuple(shape), value, pg.float32 if dtype is None else dtype, device=device)


def new_parameter(shape: Sequence[int], device: Any, dtype: Any, value: float = 0) -> Parameter:
    return Parameter(filled(shape, value, device, dtype))


def cast_like(x: Any, parameter: Tensor | None) -> Tensor:
    """A layer's input as a tensor, in the dtype of `parameter` unless it is complex."""
    if not isinstance(x, Tensor):
        # Cast on the way in, as the parameter's device may lack float64.
        is_wide = isinstance(x, np.ndarray) and x.dtype == np.float64
        dtype = parameter.dtype if parameter is not None and is_wide else None
        x = pg.asarray(x, dtype, device=None if parameter is None else parameter.device)
    if parameter is None or x.dtype == parameter.dtype or x.dtype.kind == "c":
        return x
    return x.astype(parameter.dtype)
