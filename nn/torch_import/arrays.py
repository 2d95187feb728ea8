"""Tensors and dtypes, between PyTorch and NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import plugrad as pg
from plugrad import extend

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in extend.DTYPES}


def our_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise TypeError(f"plugrad has no dtype like {dtype}. Cast the model, as with .float()")
    return _DTYPES[dtype]


def as_array(x: torch.Tensor) -> np.ndarray:
    """The elements of `x`, in the same memory if that is the CPU's."""
    if x.dtype == torch.bfloat16:  # PyTorch knows no NumPy dtype for it
        return x.detach().view(torch.int16).numpy(force=True).view(pg.bfloat16)
    return x.numpy(force=True)


def as_torch(array: np.ndarray) -> torch.Tensor:
    """A tensor in the memory of `array`."""
    if array.dtype == pg.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> torch.Tensor:
    """A tensor to trace with. The system gives it no memory while nothing reads or writes it."""
    return as_torch(np.zeros(shape, dtype))
