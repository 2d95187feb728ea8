"""Reshaping, slicing and joining."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad._sizes import same
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.table import lowers, rows


def along(x: Tensor, dim: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis of `x`."""
    if not -x.ndim <= dim < x.ndim:
        raise IndexError(f"axis {dim} is out of range for {x.ndim} axes")
    return (*[slice(None)] * (dim % x.ndim), item)


def replaced(x: Tensor, key: Any, values: Any) -> Tensor:
    result = x.clone()
    result[key] = values
    return result


rows(
    {
        "reshape _unsafe_view": pg.reshape,
        "permute": pg.permute_dims,
        "t": Tensor.t,
        "transpose.int": lambda x, a, b: pg.swapaxes(x, a, b) if x.ndim else x[...],
        "unsqueeze": pg.expand_dims,
        "expand": lambda x, size, implicit: x.expand(size),
        "repeat": pg.tile,
        "flip": lambda x, dims: pg.flip(x, tuple(dims)) if x.ndim else x,
        "diagonal": pg.diagonal,
        "tril": pg.tril,
        "triu": pg.triu,
        "unfold": lambda x, *window: x.unfold(*window) if x.ndim else x[None][: window[1]],
        "select.int": lambda x, dim, index: x[*along(x, dim, index), ...],
        "slice.Tensor": lambda x, dim, *bounds: x[along(x, dim, slice(*bounds))],
        "select_scatter": lambda x, src, dim, index: replaced(x, along(x, dim, index), src),
        "slice_scatter": lambda x, src, dim, *at: replaced(x, along(x, dim, slice(*at)), src),
        "reflection_pad1d reflection_pad2d reflection_pad3d": functools.partial(
            F.pad, mode="reflect"
        ),
        "replication_pad1d replication_pad2d replication_pad3d": functools.partial(
            F.pad, mode="replicate"
        ),
        "sym_size.int": lambda x, dim: x.shape[dim],
        "sym_numel": lambda x: math.prod(x.shape),
    }
)
rows({"constant_pad_nd": lambda x, widths, value: F.pad(x, widths, value=value)}, fills=True)


@lowers("view")
def _view(x: Tensor, shape: Sequence[int]) -> Tensor:
    """It is never refused for its strides, which may be others than a kernel of PyTorch's gives."""
    rest, count = -math.prod(shape), math.prod(x.shape)
    return _internal.reshaped_view(x, [count // rest if same(n, -1) else n for n in shape])


@lowers("squeeze.dim squeeze.dims")
def _squeeze(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    dims, rank = [dims] if isinstance(dims, int) else dims, max(x.ndim, 1)
    asked = {range(rank)[dim] for dim in dims}
    if len(asked) < len(dims):
        raise ValueError(f"squeeze: {dims} names an axis twice")
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in asked or n != 1])


rows({"squeeze": lambda x: _squeeze(x, range(x.ndim))})


@lowers("prims.broadcast_in_dim")
def _broadcast_in_dim(x: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    lengths = dict(zip(dims, x.shape, strict=True))
    return pg.broadcast_to(x.reshape([lengths.get(axis, 1) for axis in range(len(shape))]), shape)


@lowers("resize")
def _resize(x: Tensor, shape: Sequence[int]) -> Tensor:
    count = math.prod(shape)
    kept = x.flatten()[:count]
    return pg.pad(kept, (0, count - len(kept))).reshape(shape)


@lowers("cat")
def _cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector may be joined to a tensor of any rank."""
    parts = [x for x in tensors if x.shape != (0,)]
    return pg.concat(parts, axis=dim) if parts else tensors[0]


@lowers("split_with_sizes")
def _split(x: Tensor, sizes: Sequence[int], dim: int) -> Sequence[Tensor]:
    if sum(sizes) != x.shape[dim]:
        raise ValueError(f"split: sizes {sizes} do not add up to {x.shape[dim]}")
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[along(x, dim, slice(*pair))] for pair in edges]


@lowers("split.Tensor")
def _split_evenly(x: Tensor, size: int, dim: int) -> Sequence[Tensor]:
    if size < 0:
        raise ValueError(f"split: the size must not be negative, got {size}")
    count = (x.shape[dim] + size - 1) // size if x.shape[dim] else 1
    return [x[along(x, dim, slice(i * size, (i + 1) * size))] for i in range(count)]


@lowers("unbind.int")
def _unbind(x: Tensor, dim: int) -> Sequence[Tensor]:
    return [x[*along(x, dim, index), ...] for index in range(x.shape[dim])]


@lowers("diagonal_scatter")
def _diagonal_scatter(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    places = pg.diagonal(pg.arange(math.prod(x.shape)).reshape(x.shape), offset, dim1, dim2)
    return replaced(x.flatten(), places, src).reshape(x.shape)


@lowers("as_strided")
def _as_strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: Any) -> Tensor:
    start = _internal.offset_and_strides(x)[0] if offset is None else offset
    return _internal.strided_view(x, shape, start, strides)


@lowers("as_strided_scatter", infers=False)
def _as_strided_scatter(
    x: Tensor, src: Tensor, shape: Sequence[int], strides: Sequence[int], offset: Any
) -> Tensor:
    """Write `x` and then `src` to their places in a copy of the memory."""
    if _as_strided(x, shape, strides, offset).shape != src.shape:
        raise RuntimeError(f"as_strided_scatter: the source is {src.shape}, not {tuple(shape)}")
    start, steps = _internal.offset_and_strides(x)
    places = [(x.shape, start, steps), (shape, start if offset is None else offset, strides)]
    ends = [first + sum(map(operator.mul, lengths, gaps)) for lengths, first, gaps in places]
    memory = pg.zeros(max(ends) + 1, x.dtype)
    whole, part = (_internal.strided_view(memory, *place) for place in places)
    whole.copy_(x)
    part.copy_(src)
    return whole
