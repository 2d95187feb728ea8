"""Reading and writing at positions that a tensor holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.shapes import along, replaced
from plugrad.nn.torch_import.aten.table import lowers, rows

Indices = Sequence[Tensor | None]


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def _positions(x: Tensor) -> Tensor:
    return pg.arange(math.prod(x.shape)).reshape(x.shape)


def from_start(index: Tensor, error: type[Exception] = RuntimeError) -> Tensor:
    """For the ops in which PyTorch does not count from the end. Ours check the upper bound."""
    extend.raise_if(index < 0, error, "an index is out of bounds: it is negative")
    return index


def _key(indices: Indices) -> tuple[Tensor | slice, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


rows({"index.Tensor _unsafe_index.Tensor": lambda x, indices: x[_key(indices)]}, infers=False)
rows({"masked_scatter": Tensor.masked_scatter})
rows(
    {
        "nonzero": lambda x: pg.stack(pg.nonzero(_at_least_1d(x)), axis=1)[
            :, : x.ndim
        ],  # a scalar has no axes
        "masked_select": Tensor.masked_select,
        "repeat_interleave.Tensor": lambda counts, output_size: pg.repeat(
            _positions(counts), counts
        ),
    },
    reads_values=True,
)


@lowers("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    taken = pg.take(_at_least_1d(x), from_start(index.flatten(), IndexError), axis=dim)
    return taken if x.ndim else taken.reshape(())


@lowers("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, src: Tensor, alpha: complex) -> Tensor:
    if x.ndim != src.ndim and x.ndim and src.ndim:
        raise RuntimeError(f"index_add: a source of shape {src.shape} does not fit {x.shape}")
    if alpha != 1:
        src = src * (alpha if x.dtype.kind not in "biu" else pg.asarray(alpha).astype(x.dtype))
    index = from_start(index, IndexError)
    return _at_least_1d(x).index_add(dim, index, _at_least_1d(src)).reshape(x.shape)


@lowers("index_copy")
def _index_copy(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _index_fill(x, dim, from_start(index, IndexError), src)


@lowers("index_fill.int_Scalar index_fill.int_Tensor", fills=True)
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    whole = _at_least_1d(x)
    return replaced(whole, along(whole, dim, index.flatten()), value).reshape(x.shape)


@lowers("gather")
def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if 0 in index.shape:
        return pg.zeros_like(index, x.dtype)
    return _at_least_1d(x).gather(dim, _at_least_1d(from_start(index))).reshape(index.shape)


@lowers("index_put _unsafe_index_put")
def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    key = _key(indices)
    if not accumulate:
        return replaced(x, key[0] if len(key) == 1 else key, values)  # a lone mask needs no shape
    places = _positions(x)[key]
    updates = pg.broadcast_to(values, places.shape).flatten()
    return x.flatten().index_add(0, places.flatten(), updates).reshape(x.shape)


def _writes(x: Tensor, dim: int, index: Tensor, src: Tensor | float) -> tuple[Tensor, Tensor]:
    """Where in the flattened `x` a scatter writes, and what."""
    index, places = _at_least_1d(index), _gather(_positions(x), dim, index).flatten()
    if not isinstance(src, Tensor) or not src.ndim or 0 in index.shape:
        src = src if 0 not in index.shape else 0
        return places, pg.full(places.shape, src, x.dtype)
    return places, src[tuple(map(slice, index.shape))].flatten()


@lowers("scatter.src scatter.value", fills=True)
def _scatter(x: Tensor, dim: int, index: Tensor, src: Tensor | float) -> Tensor:
    return replaced(x.flatten(), *_writes(x, dim, index, src)).reshape(x.shape)


@lowers("scatter_add")
def _scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return x.flatten().index_add(0, *_writes(x, dim, index, src)).reshape(x.shape)


def _sums(places: Tensor, values: Tensor, size: int) -> Tensor:
    return pg.zeros(size, values.dtype).index_add(0, places, values)


def _extremes(places: Tensor, values: Tensor, size: int, largest: bool) -> Tensor:
    """Of writes to one place the last wins, so write in order. Ties share the gradient."""
    fixed = values.detach()
    order = pg.argsort(fixed, descending=not largest)
    best = replaced(pg.zeros(size, values.dtype), places[order], fixed[order])
    if not pg.isdtype(values.dtype, "real floating"):
        return best
    ties = (fixed == best[places]) & pg.isfinite(fixed)
    count = pg.maximum(_sums(places, ties.astype(values.dtype), size), 1)
    return best + _sums(places, pg.where(ties, values - fixed, 0), size) / count


def _products(places: Tensor, values: Tensor, size: int) -> Tensor:
    """Sort by place, and multiply along each run in steps that double."""
    order = pg.argsort(places)
    places, values = places[order], values[order]
    for step in (2**power for power in range((len(places) - 1).bit_length())):
        earlier = pg.where(places[step:] == places[:-step], values[:-step], 1)
        values = pg.concat([values[:step], values[step:] * earlier])
    return replaced(pg.ones(size, values.dtype), places, values)


@lowers("scatter_reduce.two")
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor | float, reduce: str, include_self: bool = True
) -> Tensor:
    flat, (places, values) = x.flatten(), _writes(x, dim, index, src)
    if include_self:
        places, values = pg.concat([_positions(flat), places]), pg.concat([flat, values])
    size = len(flat)
    counts = _sums(places, pg.ones_like(places), size)
    if reduce in ("amax", "amin"):
        result = _extremes(places, values, size, largest=reduce == "amax")
    elif reduce in ("prod", "multiply"):
        result = _products(places, values, size)
    else:
        result = _sums(places, values, size)
    if reduce == "mean":
        divide = pg.floor_divide if pg.isdtype(x.dtype, "integral") else pg.divide
        result = divide(result, pg.maximum(counts, 1))
    return pg.where(counts > 0, result, flat).reshape(x.shape)


rows({"scatter.reduce scatter.value_reduce": _scatter_reduce}, fills=True)


@lowers("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    lengths = [-1 if axis == dim % src.ndim else 1 for axis in range(src.ndim)]
    spread = pg.broadcast_to(index.reshape(lengths), src.shape)
    return _scatter_reduce(x, dim, spread, src, reduce, include_self)


@lowers("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    edges: Tensor, x: Tensor, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    def search(edges: Tensor, x: Tensor) -> Tensor:
        return pg.searchsorted(edges, x, side="right" if right or side == "right" else "left")

    for _ in edges.shape[:-1]:
        search = pg.vmap(search)
    return search(edges if sorter is None else pg.take_along_axis(edges, sorter), x)


@lowers("bucketize.Tensor bucketize.Scalar")
def _bucketize(x: Tensor, edges: Tensor, out_int32: bool, right: bool) -> Tensor:
    return pg.searchsorted(edges, x, side="right" if right else "left")


@lowers("histc")
def _histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    x = x.detach().flatten()
    first, last = (pg.min(x), pg.max(x)) if low == high else (pg.asarray(low), pg.asarray(high))
    first, last = pg.where(first == last, first - 1, first), pg.where(first == last, last + 1, last)
    inside = (x >= first) & (x <= last)
    places = pg.where(inside, (x - first) * bins / (last - first), 0).astype(pg.int64)
    return _sums(pg.minimum(places, bins - 1), inside.astype(pg.int64), bins)


@lowers("one_hot", infers=False)
def _one_hot(labels: Tensor, count: int) -> Tensor:
    if labels.dtype != pg.int64:
        raise RuntimeError(f"one_hot: the labels must be int64, not {labels.dtype.name}")
    return F.one_hot(labels, count)


@lowers("embedding")
def _embedding(
    weight: Tensor, indices: Tensor, padding: int, by_freq: bool, sparse: bool = False
) -> Tensor:
    padding_idx = None if padding < 0 else padding
    return F.embedding(indices, weight, padding_idx, scale_grad_by_freq=by_freq)


@lowers("embedding_dense_backward")
def _embedding_backward(g: Tensor, indices: Tensor, count: int, *options: Any) -> Tensor:
    weight = pg.zeros((count, g.shape[-1]), g.dtype)
    return pg.vjp(lambda weight: _embedding(weight, indices, *options), weight)[1](g)[0]


@lowers("_embedding_bag _embedding_bag_forward_only", results=1)
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_freq: bool,
    mode: int,
    sparse: bool,
    scales: Tensor | None,
    include_last_offset: bool,
    padding: int,
) -> Sequence[Tensor]:
    bags = F.embedding_bag(
        indices,
        weight,
        offsets,
        scale_grad_by_freq=by_freq,
        mode=("sum", "mean", "max")[mode],
        per_sample_weights=scales,
        include_last_offset=include_last_offset,
        padding_idx=None if padding < 0 else padding,
    )
    return [bags]
