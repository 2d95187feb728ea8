"""Ops that rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from plugrad.engine import dtypes
from plugrad.engine.kinds import Linear, broadcast_batch, promote_all
from plugrad.engine.op import Op
from plugrad.engine.spec import Shape, Spec, has_negative
from plugrad.ops.slicing import slice_axis

if TYPE_CHECKING:
    from plugrad import Tensor

iota: Op = Op("iota", lambda size, device: Spec((size,), dtypes.int64, device))

# A free size as a scalar. At a particular size it becomes a constant, so no plugin meets it.
size: Op = Op(
    "size",
    lambda size, device: Spec((), dtypes.int64, device),
    host=lambda size, device: size,
)


def _infer_reshape(x: Spec, shape: Shape) -> Spec:
    if math.prod(shape) != x.size or has_negative(shape):
        raise ValueError(f"cannot reshape {x.shape} into {shape}")
    return x.like(shape)


reshape: Op = Linear(
    "reshape",
    _infer_reshape,
    lambda g, x, shape: reshape(g, shape=x.shape),
    batch=lambda batched, x, shape: reshape(x, shape=(x.shape[0], *shape)),
)


def _infer_transpose(x: Spec, axes: tuple[int, ...]) -> Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"axes {axes} are not a permutation for shape {x.shape}")
    return x.like(tuple(x.shape[axis] for axis in axes))


transpose: Op = Linear(
    "transpose",
    _infer_transpose,
    lambda g, x, axes: transpose(g, axes=tuple(map(axes.index, range(len(axes))))),
    batch=lambda batched, x, axes: transpose(x, axes=(0, *(axis + 1 for axis in axes))),
)


def _infer_broadcast(x: Spec, shape: Shape) -> Spec:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or has_negative(shape) or any(a not in (1, b) for a, b in pairs):
        raise ValueError(f"cannot broadcast {x.shape} to {shape}")
    return x.like(shape)


def _batch_broadcast(batched: Sequence[bool], x: Tensor, shape: Shape) -> Tensor:
    size, *rest = x.shape
    padded = reshape(x, shape=(size, *[1] * (len(shape) - len(rest)), *rest))
    return broadcast_to(padded, shape=(size, *shape))


broadcast_to: Op = Linear(
    "broadcast_to",
    _infer_broadcast,
    lambda g, x, shape: g,  # every gradient is summed down to its input's shape anyway
    batch=_batch_broadcast,
)


def _infer_concat(*parts: Spec, axis: int) -> Spec:
    first, *others = {(x.ndim, x.shape[:axis], x.shape[axis + 1 :]): None for x in parts}
    if any(other != first for other in others):
        shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise ValueError(f"shapes {shapes} differ outside axis {axis}")
    _, before, after = first
    return parts[0].like((*before, sum(part.shape[axis] for part in parts), *after))


def _transpose_concat(g: Tensor, *parts: Tensor, axis: int) -> list[Tensor]:
    pieces, start = [], 0
    for part in parts:
        pieces.append(slice_axis(g, axis, start, part.shape[axis]))
        start += part.shape[axis]
    return pieces


concat: Op = Linear(
    "concat",
    _infer_concat,
    _transpose_concat,
    promote=promote_all,
    batch=lambda batched, *parts, axis: concat(*broadcast_batch(batched, parts), axis=axis + 1),
    selects=True,
)
