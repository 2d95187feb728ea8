"""Reading and writing regular windows of an array.

A window has one `(start, count, step)` per axis, all in range. The step may be negative.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import plugrad as pg
from plugrad.engine.dispatch import bind
from plugrad.engine.kinds import Linear, broadcast_batch
from plugrad.engine.op import Op
from plugrad.engine.sizes.asking import is_free, same
from plugrad.engine.spec import Shape, Spec
from plugrad.ops.indexing import scatter_add

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.plan import Plan
    from plugrad.engine.value import Value

Window: TypeAlias = tuple[tuple[int, int, int], ...]


def whole(shape: Shape) -> Window:
    return tuple((0, size, 1) for size in shape)


def as_slices(window: Window) -> tuple[slice, ...]:
    """The window as a Python index.

    Args:
        window: A `(start, count, step)` for each axis, as the op `slice` is given.

    >>> np.arange(6)[pg.extend.as_slices(((4, 3, -2),))]
    array([4, 2, 0])
    """
    return tuple(
        slice(
            start,
            stop if (stop := start + (count - 1) * step + (1 if step > 0 else -1)) >= 0 else None,
            step,
        )
        if count
        else slice(0, 0, 1)
        for start, count, step in window
    )


def slice_axis(x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
    """A window of one axis."""
    window = list(whole(x.shape))
    window[axis] = (start if count else 0, count, step)
    return take_slice(x, window=tuple(window))


def _with_batch(x: Tensor, window: Window) -> Window:
    return ((0, x.shape[0], 1), *window)


def _merge_slices(spec: Spec, reads: Sequence[tuple[Plan, Value, object]]) -> Value:
    windows = tuple(plan.params["window"] for plan, _, _ in reads)
    return bind(unslice, [g for _, g, _ in reads], (("shape", spec.shape), ("windows", windows)))[0]


take_slice: Op = Linear(
    "slice",
    lambda x, window: x.like(tuple(count for _, count, _ in window)),
    lambda g, x, window: unslice(g, shape=x.shape, windows=(window,)),
    batch=lambda batched, x, window: take_slice(x, window=_with_batch(x, window)),
    merge_gradients=_merge_slices,
    selects=True,
)


def _embed(part: Tensor, shape: Shape, window: Window) -> Tensor:
    """`part` at `window` in an array of zeros, by padding one axis at a time."""
    if part.size == 0:
        return pg.zeros(shape, dtype=part.dtype, device=part.device)

    def zeros(like: Tensor, axis: int, size: int) -> Tensor:
        shape = (*like.shape[:axis], size, *like.shape[axis + 1 :])
        return pg.zeros(shape, dtype=like.dtype, device=like.device)

    for axis, (start, count, step) in enumerate(window):
        if step < 0:
            part = slice_axis(part, axis, count - 1, count, -1)
            start, step = start + (count - 1) * step, -step
        if step > 1 and count > 1:
            column = pg.expand_dims(part, axis=axis + 1)
            spaced = pg.concat([column, zeros(column, axis + 1, step - 1)], axis=axis + 1)
            part = slice_axis(spaced.flatten(axis, axis + 1), axis, 0, (count - 1) * step + 1)
        after = shape[axis] - start - part.shape[axis]
        if start or after:
            part = pg.concat([zeros(part, axis, start), part, zeros(part, axis, after)], axis=axis)
    return part


def _decompose_unslice(*parts: Tensor, shape: Shape, windows: tuple[Window, ...]) -> Tensor:
    cut = (
        n for w in windows for n, (_, count, _) in zip(shape, w, strict=True) if not same(n, count)
    )
    if len(parts) <= 8 and not any(map(is_free, cut)):
        embedded = map(_embed, parts, [shape] * len(parts), windows)
        return sum(embedded, start=next(embedded))
    # Padding each of many parts would cost the whole array each time. And along a free axis,
    # whether there is any padding would be a condition.
    size = Spec(shape, parts[0].dtype, parts[0].device).size
    positions = pg.arange(size, device=parts[0].device).reshape(shape)
    indices = pg.concat([take_slice(positions, window=window) for window in windows], axis=None)
    flat = scatter_add(indices, pg.concat(parts, axis=None), size=size)
    return flat.reshape(shape)


def _batch_unslice(
    batched: Sequence[bool], *parts: Tensor, shape: Shape, windows: tuple[Window, ...]
) -> Tensor:
    first, *rest = broadcast_batch(batched, parts)
    windows = tuple(_with_batch(first, window) for window in windows)
    return unslice(first, *rest, shape=(first.shape[0], *shape), windows=windows)


# Zeros of `shape`, with each part added at its window. With one part, this is padding.
unslice: Op = Linear(
    "unslice",
    lambda *parts, shape, windows: parts[0].like(shape),
    lambda g, *parts, shape, windows: [take_slice(g, window=window) for window in windows],
    batch=_batch_unslice,
    decomposition=_decompose_unslice,
    selects=True,
)


def _decompose_update(x: Tensor, update: Tensor, window: Window) -> Tensor:
    inside = _embed(pg.ones_like(update, dtype=pg.bool), x.shape, window)
    return pg.where(inside, _embed(update, x.shape, window), x)


def _batch_update(batched: Sequence[bool], x: Tensor, update: Tensor, window: Window) -> Tensor:
    x, update = broadcast_batch(batched, [x, update])
    return update_slice(x, update, window=_with_batch(x, window))


update_slice: Op = Linear(
    "update_slice",
    lambda x, update, window: x.like(),
    lambda g, x, update, window: (
        update_slice(g, pg.zeros_like(update), window=window),
        take_slice(g, window=window),
    ),
    batch=_batch_update,
    decomposition=_decompose_update,
    selects=True,
)
