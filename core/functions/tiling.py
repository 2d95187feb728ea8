"""Repeating, rolling and splitting."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import overload

import numpy as np

import plugrad as pg
from plugrad.engine.cell import read
from plugrad.engine.host import download
from plugrad.functions.arguments import (
    ArrayLike,
    AxisLike,
    ShapeLike,
    as_ints,
    as_shape,
    as_tensor,
    as_tensors,
    is_sequence,
    normalize_axis,
    with_length,
)
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.tensor.tensor import Tensor


def repeat(x: ArrayLike, repeats: ArrayLike, /, axis: int | None = None) -> Tensor:
    """Each element along `axis` several times in a row: one count for all, or one for each."""
    x = as_tensor(x)
    if axis is None:
        x, axis = x.flatten(), 0
    axis = normalize_axis(axis, x.ndim, "repeat")
    size = x.shape[axis]
    is_tensor = isinstance(repeats, Tensor)
    counts = download(read(as_tensor(repeats)), "repeat") if is_tensor else np.asarray(repeats)
    if counts.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeat: counts of shape {counts.shape} do not fit an axis of {size}")
    if counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0):
        raise ValueError(f"repeat: counts must be non-negative integers, got {counts}")
    if counts.size != 1:
        return pg.take(x, np.repeat(np.arange(size), counts.astype(np.int64)), axis)
    column = pg.expand_dims(x, axis + 1)
    copies = pg.broadcast_to(column, with_length(column.shape, axis + 1, counts.item()))
    return copies.clone().reshape(with_length(x.shape, axis, size * counts.item()))


def tile(x: ArrayLike, repetitions: ShapeLike, /) -> Tensor:
    """The whole of `x`, laid side by side so many times along each axis."""
    x, counts = as_tensor(x), as_shape(repetitions, "tile")
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (ndim - len(s)) + s for s in (counts, x.shape)), strict=True))
    spaced = x.reshape([length for _, size in pairs for length in (1, size)])
    copies = pg.broadcast_to(spaced, [length for pair in pairs for length in pair])
    return copies.clone().reshape([count * size for count, size in pairs])


def meshgrid(*arrays: ArrayLike, indexing: str = "xy", copy: bool = True) -> list[Tensor]:
    """Coordinate grids from coordinate vectors. "xy" swaps the first two axes; "ij" does not.

    Without `copy` they are read-only views of the vectors.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        x.reshape(with_length((1,) * len(axes), axis, x.size))
        for x, axis in zip(as_tensors(arrays), axes, strict=True)
    ]
    return [grid.clone() if copy else grid for grid in pg.broadcast_arrays(*lines)]


def roll(
    x: ArrayLike,
    /,
    shift: ShapeLike | None = None,
    axis: AxisLike = None,
    *,
    shifts: ShapeLike | None = None,
    dims: AxisLike = None,
) -> Tensor:
    """Shift elements along `axis`, or along the flattened tensor, wrapping around."""
    result, shift, axis = as_tensor(x).clone(), axis_or_dim(shift, shifts), axis_or_dim(axis, dims)
    if shift is None:
        raise TypeError("roll: needs a shift")
    if axis is None:
        return roll(result.flatten(), shift, 0).reshape(result.shape)
    steps, axes = as_ints(shift), as_ints(axis)
    if len(steps) != len(axes) and 1 not in (len(steps), len(axes)):
        raise ValueError(f"roll: {len(steps)} shifts do not fit {len(axes)} axes")
    count = max(len(steps), len(axes)) if steps and axes else 0
    for step, along in zip((steps * count)[:count], (axes * count)[:count], strict=True):
        along = normalize_axis(along, result.ndim, "roll")
        size = result.shape[along]
        if size and step % size:
            head, tail = array_split(result, [-step % size], along)
            result = pg.concat([tail, head], along)
    return result


def array_split(x: ArrayLike, sections: int | Sequence[int], /, axis: int = 0) -> list[Tensor]:
    """Cut `x` into so many nearly equal parts, or at the given indices."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim, "split")
    cuts = as_ints(sections)
    if not is_sequence(sections):
        if cuts[0] < 1:
            raise ValueError(f"split: needs at least one part, got {sections}")
        size, longer = divmod(x.shape[axis], cuts[0])
        cuts = tuple(part * size + min(part, longer) for part in range(1, cuts[0]))
    before = [slice(None)] * axis
    return [x[(*before, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@overload
def split(
    x: ArrayLike, sections: int | Sequence[int], /, axis: int = 0, *, dim: None = None
) -> list[Tensor]: ...
@overload
def split(x: ArrayLike, sections: int | Sequence[int], /, *, dim: int) -> tuple[Tensor, ...]: ...
def split(
    x: ArrayLike, sections: int | Sequence[int], /, axis: int = 0, *, dim: int | None = None
) -> Sequence[Tensor]:
    """Cut `x` into so many equal parts, or at the given indices, as NumPy does.

    With `dim` it is PyTorch's, which takes the length of the parts, or that of each.
    """
    if dim is not None:
        return as_tensor(x).split(sections, axis_or_dim(axis, dim, 0))
    parts = array_split(x, sections, axis)
    if not is_sequence(sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"split: axis {axis} of shape {as_tensor(x).shape} does not divide into {sections} "
            "equal parts; array_split allows unequal ones"
        )
    return parts
