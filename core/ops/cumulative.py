"""Running sums and products along one axis. The result has the operand's dtype."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import Fused, Linear
from plugrad.engine.op import Op
from plugrad.ops.slicing import slice_axis

if TYPE_CHECKING:
    from plugrad import Tensor


def _prefix_scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Scan the neighbouring pairs, then fill in between: O(n) work in O(log n) ops."""
    size = x.shape[axis]
    if size < 2:
        return x
    half, between = size // 2, (size - 1) // 2
    pairs = combine(slice_axis(x, axis, 0, half, 2), slice_axis(x, axis, 1, half, 2))
    odd = _prefix_scan(combine, pairs, axis)
    filled = combine(slice_axis(odd, axis, 0, between), slice_axis(x, axis, 2, between, 2))
    even = pg.concat([slice_axis(x, axis, 0, 1), filled], axis)
    woven = pg.stack([slice_axis(even, axis, 0, half), odd], axis + 1).flatten(axis, axis + 1)
    return pg.concat([woven, slice_axis(even, axis, half, 1)], axis) if size % 2 else woven


cumulative_sum: Op = Linear(
    "cumulative_sum",
    lambda x, axis: x.like(),
    lambda g, x, axis: pg.flip(cumulative_sum(pg.flip(g, axis), axis=axis), axis),
    batch=lambda batched, x, axis: cumulative_sum(x, axis=axis + 1),
    decomposition=lambda x, axis: _prefix_scan(operator.add, x, axis),
)

# Differentiating the scan never divides by an element, so zeros need no special case.
cumulative_prod: Op = Fused(
    "cumulative_prod",
    lambda x, axis: _prefix_scan(operator.mul, x, axis),
    infer=lambda x, axis: x.like(),
    batch=lambda batched, x, axis: cumulative_prod(x, axis=axis + 1),
)
