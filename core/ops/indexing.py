"""Reading and writing rows chosen by an integer array.

Every kernel here indexes axis 0 with int64 indices that are already in range.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.cell import read, wrap
from plugrad.engine.kinds import Fused, Linear, broadcast_batch
from plugrad.engine.op import Op
from plugrad.engine.spec import Spec, broadcast_shapes
from plugrad.ops.checks import raise_if

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.plan import Plan
    from plugrad.engine.value import Value


def _decompose_wrap(indices: Tensor, size: int, message: str | None) -> Tensor:
    if message is not None:
        raise_if((indices < -size) | (indices >= size), IndexError, message)
    wrapped = pg.where(indices < 0, indices + size, indices)
    return pg.minimum(pg.maximum(wrapped, 0), size - 1)


# Counts negative indices from the end, and clamps, so that a failed check cannot read wild.
wrap_indices: Op = Fused(
    "wrap_indices",
    _decompose_wrap,
    batch=lambda batched, indices, **params: wrap_indices(indices, **params),
    effect=True,
)


def _offset_by_example(indices: Tensor, rows: int) -> Tensor:
    """Indices into one array that holds the `rows` rows of every example in turn."""
    starts = pg.arange(indices.shape[0], device=indices.device) * rows
    return indices + starts.reshape((indices.shape[0], *[1] * (indices.ndim - 1)))


def _batch_gather(batched: Sequence[bool], x: Tensor, indices: Tensor) -> Tensor:
    if not batched[0]:
        return gather(x, indices)
    if not batched[1]:
        return pg.moveaxis(gather(pg.swapaxes(x, 0, 1), indices), indices.ndim, 0)
    return gather(x.flatten(0, 1), _offset_by_example(indices, x.shape[1]))


def _flat_updates(indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    return indices.flatten(), updates.reshape((indices.size, *updates.shape[indices.ndim :]))


def _merge_gathers(spec: Spec, reads: Sequence[tuple[Plan, Value, Sequence[Value]]]) -> Value:
    pairs = [_flat_updates(wrap(saved[0]), wrap(g)) for _, g, saved in reads]
    indices, updates = (pg.concat(column) for column in zip(*pairs, strict=True))
    return read(scatter_add(indices, updates, size=spec.shape[0]))


gather: Op = Linear(
    "gather",
    lambda x, indices: x.like((*indices.shape, *x.shape[1:])),
    lambda g, x, indices: (scatter_add(*_flat_updates(indices, g), size=x.shape[0]), None),
    batch=_batch_gather,
    merge_gradients=_merge_gathers,
    selects=True,
)


def _batch_scatter_add(
    batched: Sequence[bool], indices: Tensor, updates: Tensor, size: int
) -> Tensor:
    if not batched[0]:
        return pg.swapaxes(scatter_add(indices, pg.swapaxes(updates, 0, 1), size=size), 0, 1)
    indices, updates = broadcast_batch(batched, [indices, updates])
    count = indices.shape[0]
    rows = scatter_add(
        *_flat_updates(_offset_by_example(indices, size), updates), size=count * size
    )
    return rows.reshape((count, size, *updates.shape[2:]))


# `size` rows of zeros, with `updates[i]` added to row `indices[i]`. The indices are 1-d.
scatter_add: Op = Linear(
    "scatter_add",
    lambda indices, updates, size: updates.like((size, *updates.shape[1:])),
    lambda g, indices, updates, size: (None, gather(g, indices)),
    batch=_batch_scatter_add,
    selects=True,
)


def _transpose_scatter(
    g: Tensor, x: Tensor, indices: Tensor, updates: Tensor
) -> tuple[Tensor, None, Tensor]:
    written = gather(g, indices)
    if indices.size > 1:  # of repeated writes, only the last counts
        order = pg.arange(indices.size, device=x.device)
        last = scatter(pg.zeros(x.shape[:1], dtype=pg.int64, device=x.device), indices, order)
        wins = (gather(last, indices) == order).reshape((indices.size, *[1] * (x.ndim - 1)))
        written = pg.where(wins, written, 0)
    return scatter(g, indices, pg.zeros_like(updates)), None, written


def _batch_scatter(batched: Sequence[bool], *inputs: Tensor) -> Tensor:
    x, indices, updates = broadcast_batch(batched, inputs)
    rows = _flat_updates(_offset_by_example(indices, x.shape[1]), updates)
    return scatter(x.flatten(0, 1), *rows).reshape(x.shape)


# `x` with row `indices[i]` set to `updates[i]`. The indices are 1-d; the last repeat wins.
scatter: Op = Linear(
    "scatter",
    lambda x, indices, updates: x.like(),
    _transpose_scatter,
    batch=_batch_scatter,
    selects=True,
)


def as_rows(x: Tensor, axes: Sequence[int], arrays: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """`x` with `axes` merged into its first axis, and the arrays merged into indices of that."""
    try:
        broadcast_shapes(*(array.shape for array in arrays))
    except ValueError as error:
        raise IndexError(f"index arrays: {error}") from None
    flat = arrays[0]
    for axis, array in zip(axes[1:], arrays[1:], strict=True):
        flat = flat * x.shape[axis] + array
    if tuple(axes) != (0,):
        x = pg.moveaxis(x, axes, range(len(axes))).flatten(0, len(axes) - 1)
    return x, flat


def pick_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` for int64 indices that are known to be in range."""
    arrays = [
        indices
        if other == axis
        else pg.arange(size, device=x.device).reshape((size, *[1] * (x.ndim - other - 1)))
        for other, size in enumerate(x.shape)
    ]
    return gather(*as_rows(x, range(x.ndim), arrays))
