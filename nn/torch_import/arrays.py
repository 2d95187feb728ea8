"""Tensors and dtypes, between PyTorch and NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import optree
import torch

import plugrad as pg
from plugrad import extend

THEIR_DTYPES = {dtype: getattr(torch, dtype.name) for dtype in extend.DTYPES}
OUR_DTYPES = {theirs: ours for ours, theirs in THEIR_DTYPES.items()}


def our_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in OUR_DTYPES:
        raise TypeError(f"plugrad has no dtype like {dtype}. Cast the model, as with .float()")
    return OUR_DTYPES[dtype]


def as_array(x: torch.Tensor) -> np.ndarray:
    """The elements of `x`, in the same memory if that is the CPU's."""
    if x.layout != torch.strided:
        raise TypeError(f"plugrad has no tensors like those of {x.layout}. Use .to_dense()")
    if our_dtype(x.dtype) == pg.bfloat16:  # PyTorch knows no NumPy dtype for it
        return x.detach().resolve_neg().view(torch.int16).numpy(force=True).view(pg.bfloat16)
    return x.numpy(force=True)


def as_torch(array: np.ndarray) -> torch.Tensor:
    """A tensor in the memory of `array`."""
    if array.dtype == pg.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def register_pytree(cls: Any, split: Any, join: Any) -> None:
    optree.register_pytree_node(cls, split, join, namespace="plugrad")


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """An op's arguments or results, with `function` applied to their leaves."""
    kind = type(item)
    if kind is list or kind is tuple:
        return kind([mapped(function, part) for part in item])
    return function(item)


def flat(items: Any) -> list[Any]:
    """The leaves of an op's arguments or results."""
    if type(items) not in (list, tuple):
        return [items]
    return [leaf for item in items for leaf in flat(item)]
