"""Sliding windows and their adjoint, from which convolution and pooling are made.

Windows slide over the last `len(size)` axes. `(..., H, W)` becomes
`(..., size[0], size[1], positions along H, positions along W)`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import Linear
from plugrad.engine.op import Op
from plugrad.engine.spec import Shape, Spec
from plugrad.ops.precision import in_full_precision
from plugrad.ops.slicing import Window, take_slice, unslice, whole

if TYPE_CHECKING:
    from plugrad import Tensor


def _positions(shape: Shape, size: Shape, stride: Shape, dilation: Shape) -> Shape:
    spatial = shape[len(shape) - len(size) :]
    counts = tuple(
        (length - gap * (extent - 1) - 1) // step + 1
        for length, extent, step, gap in zip(spatial, size, stride, dilation, strict=True)
    )
    if any(count < 1 for count in counts):
        raise ValueError(f"a window of {size} with dilation {dilation} does not fit in {spatial}")
    return counts


def offset_windows(shape: Shape, size: Shape, stride: Shape, dilation: Shape) -> Iterator[Window]:
    """For each offset in the sliding window, in order, the elements of `shape` that it meets."""
    counts = _positions(shape, size, stride, dilation)
    for offset in itertools.product(*map(range, size)):
        starts = [index * gap for index, gap in zip(offset, dilation, strict=True)]
        yield (*whole(shape[: -len(size)]), *zip(starts, counts, stride, strict=True))


def _infer_unfold(x: Spec, size: Shape, **steps: Shape) -> Spec:
    return x.like((*x.shape[: -len(size)], *size, *_positions(x.shape, size, **steps)))


def _decompose_unfold(x: Tensor, size: Shape, **steps: Shape) -> Tensor:
    parts = [take_slice(x, window=window) for window in offset_windows(x.shape, size, **steps)]
    stacked = pg.stack(parts, axis=x.ndim - len(size))
    return stacked.reshape(_infer_unfold(x._spec, size, **steps).shape)


unfold: Op = Linear(
    "unfold",
    _infer_unfold,
    lambda g, x, **params: fold(g, shape=x.shape, **params),
    batch=lambda batched, x, **params: unfold(x, **params),
    decomposition=_decompose_unfold,
)


@in_full_precision
def _decompose_fold(x: Tensor, shape: Shape, **params: Any) -> Tensor:
    parts = [
        x[(..., *offset, *[slice(None)] * len(offset))]
        for offset in itertools.product(*map(range, params["size"]))
    ]
    return unslice(*parts, shape=shape, windows=tuple(offset_windows(shape, **params)))


# Adds overlapping windows back into zeros of `shape`.
fold: Op = Linear(
    "fold",
    lambda x, shape, **params: x.like(shape),
    lambda g, x, shape, **params: unfold(g, **params),
    batch=lambda batched, x, shape, **params: fold(x, shape=(x.shape[0], *shape), **params),
    decomposition=_decompose_fold,
    selects=True,
)
