"""What PyTorch's C++ asks about the sizes and strides of a tensor of ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import plugrad as pg
from plugrad import Tensor, _internal

aten = torch.ops.aten


def _is_contiguous(x: Tensor, memory_format: Any = torch.contiguous_format) -> bool:
    axes = list(range(x.ndim))
    if memory_format != torch.contiguous_format:
        if x.ndim != (4 if memory_format == torch.channels_last else 5):
            return False
        axes.append(axes.pop(1))
    elif _internal.odd_strides(x) is None:
        return True
    dense, shape, (_, strides) = 1, x.shape, _internal.offset_and_strides(x)
    for axis in reversed(axes):
        if strides[axis] != dense and shape[axis] != 1:
            return 0 in shape
        dense *= shape[axis]
    return True


def _is_dense(x: Tensor) -> bool:
    strides = _internal.offset_and_strides(x)[1]
    return _is_contiguous(pg.permute_dims(x, sorted(range(x.ndim), key=lambda n: -strides[n])))


QUESTIONS: dict[Any, Callable[..., Any]] = {
    aten.dim.default: lambda x: x.ndim,
    aten.size.default: lambda x: list(map(int, x.shape)),
    aten.sym_size.default: lambda x: list(x.shape),
    aten.numel.default: lambda x: int(_internal.read(x).spec.size),
    aten.sym_numel.default: lambda x: _internal.read(x).spec.size,
    aten.stride.default: lambda x: list(map(int, _internal.offset_and_strides(x)[1])),
    aten.sym_stride.default: lambda x: list(_internal.offset_and_strides(x)[1]),
    aten.storage_offset.default: lambda x: int(_internal.offset_and_strides(x)[0]),
    aten.sym_storage_offset.default: lambda x: _internal.offset_and_strides(x)[0],
    aten.is_contiguous.default: _is_contiguous,
    aten.is_contiguous.memory_format: _is_contiguous,
    aten.sym_is_contiguous.default: _is_contiguous,
    aten.is_strides_like_format.default: lambda x, form: (
        _is_contiguous(x, form) and not _is_contiguous(x)
    ),
    aten.is_non_overlapping_and_dense.default: _is_dense,
}
