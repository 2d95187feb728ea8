"""PyTorch's ways to write at chosen places. Each returns a new tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.operands import ArrayLike
from plugrad.engine.sizes.asking import as_size
from plugrad.functions.arguments import as_tensors, normalize_axis, with_length
from plugrad.functions.indexing import checked_indices
from plugrad.ops import indexing as ops
from plugrad.ops.checks import raise_if

if TYPE_CHECKING:
    from plugrad import Tensor


def _fitted(x: Tensor, values: ArrayLike) -> Tensor:
    return pg.asarray(values, x.dtype, device=None if isinstance(values, pg.Tensor) else x.device)


def masked_fill(x: Tensor, mask: ArrayLike, value: ArrayLike) -> Tensor:
    return pg.where(mask, pg.asarray(value, x.dtype, device=x.device), x)


def masked_scatter(x: Tensor, mask: ArrayLike, source: ArrayLike) -> Tensor:
    x, mask = pg.broadcast_arrays(x, mask)
    if mask.dtype != dtypes.bool_:
        raise TypeError(f"masked_scatter: the mask must be boolean, not {mask.dtype.name}")
    supply = _fitted(x, source).flatten()
    message = f"masked_scatter: the mask selects more than the source's {supply.size} elements"
    raise_if(mask.sum() > supply.size, ValueError, message)
    if not supply.size:
        return x
    turns = pg.clip(mask.cumsum().reshape(x.shape) - 1, 0, supply.size - 1)
    return pg.where(mask, ops.gather(supply, turns), x)


def _places(
    caller: str, x: Tensor, dim: int, index: ArrayLike, src: ArrayLike
) -> tuple[Tensor, Tensor]:
    """Where in the flattened `x` each element of `src` goes, and those elements."""
    dim, index, src = (
        normalize_axis(dim, x.ndim, caller),
        as_tensors([x, index])[1],
        _fitted(x, src),
    )
    src = src if src.ndim else pg.broadcast_to(src, index.shape)
    if not index.ndim == x.ndim == src.ndim or any(
        size > src.shape[axis] or (size > x.shape[axis] and axis != dim)
        for axis, size in enumerate(index.shape)
    ):
        raise ValueError(
            f"{caller}: an index of shape {index.shape} does not fit a source of {src.shape} "
            f"and a target of {x.shape} along axis {dim}"
        )
    coordinates = [
        checked_indices(index, x, dim)
        if axis == dim
        else pg.arange(size, device=x.device).reshape(with_length((1,) * x.ndim, axis, size))
        for axis, size in enumerate(index.shape)
    ]
    _, places = ops.as_rows(x, range(x.ndim), coordinates)
    return places.flatten(), src[tuple(map(slice, index.shape))].flatten()


def scatter(x: Tensor, dim: int, index: ArrayLike, src: ArrayLike) -> Tensor:
    return ops.scatter(x.flatten(), *_places("scatter", x, dim, index, src)).reshape(x.shape)


def scatter_add(x: Tensor, dim: int, index: ArrayLike, src: ArrayLike) -> Tensor:
    added = ops.scatter_add(*_places("scatter_add", x, dim, index, src), size=as_size(x.size))
    return x + added.reshape(x.shape)


def index_add(x: Tensor, dim: int, index: ArrayLike, source: ArrayLike, alpha: complex) -> Tensor:
    dim = normalize_axis(dim, x.ndim, "index_add")
    rows, source = checked_indices(index, x, dim), _fitted(x, source)
    if rows.ndim > 1 or source.shape != with_length(x.shape, dim, rows.size):
        raise ValueError(
            f"index_add: an index of shape {rows.shape} and a source of {source.shape} do not "
            f"fit axis {dim} of {x.shape}"
        )
    terms = source if alpha == 1 else _fitted(x, source * alpha)
    rows, terms = rows if rows.ndim else rows[None], pg.moveaxis(terms, dim, 0) if dim else terms
    added = ops.scatter_add(rows, terms, size=x.shape[dim])
    return x + (pg.moveaxis(added, 0, dim) if dim else added)
