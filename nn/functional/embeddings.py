"""Look-up tables."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad import Tensor, extend
from plugrad._sizes import message
from plugrad.nn.functional.arguments import (
    beside,
    checked_indices,
    integers,
    narrowed,
    require_choice,
    widened,
)

_scatter_add = extend.get_op("scatter_add")


def padding_row(padding_idx: int, count: int) -> int:
    if not -count <= padding_idx < count:
        raise ValueError(f"padding_idx {padding_idx} is not one of the {count} rows")
    return padding_idx % count


def _shorten(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    with pg.no_grad():
        rows = pg.take(weight, indices, axis=0).detach()
        norms = pg.linalg.vector_norm(rows, axis=-1, keepdims=True, ord=norm_type)
        weight[indices] = pg.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names.

    Args:
        padding_idx: A row that gets no gradient.
        max_norm: Longer rows, by the `norm_type` norm, are first shortened in `weight` itself.
        scale_grad_by_freq: Whether a row's gradient is divided by how often it is named.
        sparse: Has no effect: the gradient is dense.

    >>> nn.functional.embedding([1, 1, 0], pg.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]
    """
    weight = beside(weight, input)
    if weight.ndim != 2:
        raise ValueError(f"embedding: the weight must be a matrix, not of shape {weight.shape}")
    count = weight.shape[0]
    indices = checked_indices("embedding", beside(input, weight), count)
    if max_norm is not None:
        _shorten(weight, indices, max_norm, norm_type)
    rows = pg.take(weight, indices, axis=0)
    if scale_grad_by_freq:
        uses = _scatter_add(indices.flatten(), pg.ones_like(indices).flatten(), size=count)
        rows = rows.detach() + (rows - rows.detach()) / pg.take(uses, indices)[..., None]
    if padding_idx is None:
        return rows
    return pg.where((indices == padding_row(padding_idx, count))[..., None], rows.detach(), rows)


def _bag_starts(indices: Tensor, offsets: Tensor | None) -> Tensor:
    if indices.ndim == 2 and offsets is None:
        return pg.arange(indices.shape[0], device=indices.device) * indices.shape[1]
    starts = None if offsets is None else beside(offsets, indices)
    if starts is None or indices.ndim != 1 or starts.ndim != 1:
        raise ValueError(
            "embedding_bag: give a matrix of indices, or a vector of them and a vector of offsets"
        )
    starts = integers("embedding_bag", "offsets", starts)
    disordered = pg.any(pg.diff(starts, append=indices.size) < 0) | pg.any(starts[:1] != 0)
    text = message("embedding_bag: offsets must rise from 0 to at most {}", indices.shape[0])
    extend.raise_if(disordered, ValueError, text)
    return starts


def _bag_maxima(rows: Tensor, kept: Tensor, bags: Tensor, starts: Tensor) -> Tensor:
    """Sorting by value and then by bag brings each bag's first maximum to its start."""
    keys = pg.where(kept, pg.where(pg.isnan(rows), -math.inf, -rows.detach()), math.nan)
    order = pg.argsort(keys, axis=0)
    order = pg.take_along_axis(order, pg.argsort(pg.take(bags, order), axis=0), axis=0)
    winners = pg.take(order, pg.minimum(starts, rows.shape[0] - 1), axis=0)
    return pg.take_along_axis(rows, winners, axis=0)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of `embedding` over each bag of indices. An empty bag gives 0.

    The bags are the rows of `input`, or the stretches of it that start at `offsets`.
    """
    require_choice("mode", mode, ("sum", "mean", "max"))
    given = beside(input, weight)
    starts, indices = _bag_starts(given, offsets), given.flatten()
    count = starts.shape[0] - bool(include_last_offset and offsets is not None)
    found = embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq)
    rows, kept = widened(found), pg.ones_like(indices, pg.bool)
    if padding_idx is not None:
        kept = indices != padding_row(padding_idx, weight.shape[0])
    if per_sample_weights is not None:
        shares = beside(per_sample_weights, rows)
        if mode != "sum" or shares.shape != given.shape:
            raise ValueError(
                f"embedding_bag: per_sample_weights need mode 'sum' and shape {given.shape}, "
                f"not {mode!r} and {shares.shape}"
            )
        rows = rows * shares.flatten()[:, None]
    if not (count and indices.size):
        return pg.zeros((count, rows.shape[1]), found.dtype, device=rows.device) + pg.sum(found[:0])
    bags = pg.searchsorted(starts, pg.arange(indices.size, device=rows.device), side="right") - 1
    sizes = _scatter_add(bags, kept.astype(pg.int64), size=starts.shape[0])[:, None]
    if mode == "max":
        result = pg.where(sizes > 0, _bag_maxima(rows, kept[:, None], bags, starts), 0)
    else:
        result = _scatter_add(bags, pg.where(kept[:, None], rows, 0), size=starts.shape[0])
        result = result / pg.maximum(sizes, 1) if mode == "mean" else result
    return narrowed(result[:count], found)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Class indices as int64 rows of 0 and 1. Under `jit`, `num_classes` must be given."""
    tensor = beside(tensor, None)
    count = int(pg.max(tensor)) + 1 if num_classes == -1 else num_classes
    indices = checked_indices("one_hot", tensor, count)
    return (indices[..., None] == pg.arange(count, device=tensor.device)).astype(pg.int64)
