"""The maximum of each sliding window. Of equal elements the first alone gets the gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import Fused, total
from plugrad.engine.spec import Shape
from plugrad.ops.slicing import Window, take_slice, unslice
from plugrad.ops.windows import fold, offset_windows, unfold

if TYPE_CHECKING:
    from plugrad import Tensor

# Up to this many elements, a pass over a strided slice for each beats copying the windows out.
_SMALL_WINDOW = 9


def _flat_windows(x: Tensor, size: Shape, **steps: Shape) -> tuple[Tensor, int]:
    """The windows, with their elements along one axis, and that axis."""
    axis = x.ndim - len(size)
    return unfold(x, size=size, **steps).flatten(axis, x.ndim - 1), axis


def _decompose(x: Tensor, **params: Any) -> Tensor:
    if math.prod(params["size"]) > _SMALL_WINDOW:
        return pg.max(*_flat_windows(x, **params))
    parts = (take_slice(x, window=window) for window in offset_windows(x.shape, **params))
    return functools.reduce(pg.maximum, parts)


def _wins_by_offset(x: Tensor, out: Tensor, **params: Any) -> Iterator[tuple[Window, Tensor]]:
    decided = None
    for window in offset_windows(x.shape, **params):
        part = take_slice(x, window=window)
        hit = (part == out) | (part != part)
        yield window, hit if decided is None else hit & ~decided
        decided = hit if decided is None else hit | decided


def _wins(x: Tensor, **params: Any) -> Tensor:
    """A mask of the winners among `_flat_windows`."""
    windows, axis = _flat_windows(x, **params)
    offsets = pg.arange(windows.shape[axis], device=x.device).reshape((-1, *[1] * (x.ndim - axis)))
    return offsets == pg.argmax(windows, axis, keepdims=True)


def _jvp(tangents: Sequence[Tensor], out: Tensor, x: Tensor, **params: Any) -> Tensor | None:
    if math.prod(params["size"]) > _SMALL_WINDOW:
        windows, axis = _flat_windows(tangents[0], **params)
        return pg.sum(pg.where(_wins(x, **params), windows, 0), axis)
    return total(
        pg.where(wins, take_slice(tangents[0], window=window), 0)
        for window, wins in _wins_by_offset(x, out, **params)
    )


def _vjp(g: Tensor, out: Tensor, x: Tensor, **params: Any) -> Tensor:
    size = params["size"]
    if math.prod(size) > _SMALL_WINDOW:
        axis = x.ndim - len(size)
        spread = pg.where(_wins(x, **params), pg.expand_dims(g, axis=axis), 0)
        spread = spread.reshape((*g.shape[:axis], *size, *g.shape[axis:]))
        return fold(spread, shape=x.shape, **params)
    windows, masks = zip(*_wins_by_offset(x, out, **params), strict=True)
    return unslice(*(pg.where(wins, g, 0) for wins in masks), shape=x.shape, windows=windows)


# Takes `size`, `stride` and `dilation`, as `unfold` does.
max_pool: Fused = Fused(
    "max_pool",
    _decompose,
    jvp=_jvp,
    vjp=_vjp,
    batch=lambda batched, x, **params: max_pool(x, **params),
)
