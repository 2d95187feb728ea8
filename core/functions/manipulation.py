"""Changing shapes, reordering axes, joining and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

import plugrad as pg
from plugrad.engine.aliasing import cuts
from plugrad.engine.aliasing.copies import part_of
from plugrad.engine.aliasing.views import View, strided_path, view_of
from plugrad.engine.cell import read, wrap
from plugrad.engine.dispatch import apply, apply_binary, apply_unary
from plugrad.engine.sizes.asking import is_free, is_one
from plugrad.engine.spec import Shape, broadcast_shapes
from plugrad.functions.arguments import (
    ArrayLike,
    AxisLike,
    ShapeLike,
    as_ints,
    as_tensor,
    as_tensors,
    normalize_axes,
    normalize_axis,
    with_length,
)
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import shape as shape_ops, slicing


def reshape(x: ArrayLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, one length of which may be -1."""
    x = x if isinstance(x, Tensor) else pg.asarray(x)
    shape = as_ints(shape)
    if copy:
        x = x.clone()
    key = (spec := read(x).spec, "reshape", shape)
    if (cut := cuts.known.get(key)) is None:
        if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and spec.size % rest == 0:
            shape = tuple([spec.size // rest if size == -1 else size for size in shape])
        cut = cuts.remember(key, spec, [cuts.reshaped(shape)])
    if x._place is None and type(x._scope) is not View and spec.ndim:
        return view_of(x, cut)
    path = strided_path(x)
    if path is not None and path.then(cut).layout is None and _merges_axes(cut):
        if copy is False:
            raise ValueError(f"reshape: this view cannot have shape {shape} without a copy")
        return wrap(cut.take(read(x)))
    return part_of(x, cut)


def _merges_axes(cut: cuts.Cut) -> bool:
    """Whether a reshape does more than add and remove axes of length 1."""
    return _longer_axes(cut.whole.shape) != _longer_axes(cut.spec.shape)


def _longer_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def ravel(x: ArrayLike, /) -> Tensor:
    """The elements in one axis, in row-major order."""
    return reshape(as_tensor(x).contiguous(), -1)


def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Insert axes of length 1."""
    x, axes = as_tensor(x), as_ints(axis)
    ndim = x.ndim + len(axes)
    axes, sizes = normalize_axes(axes, ndim, "expand_dims"), iter(x.shape)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(ndim)])


def squeeze(x: ArrayLike, /, axis: AxisLike = None, *, dim: AxisLike = None) -> Tensor:
    """Remove axes of length 1: those given, or all. PyTorch's `dim` may name longer ones too."""
    shape = as_tensor(x).shape
    axes = normalize_axes(axis_or_dim(axis, dim), len(shape), "squeeze")
    if axis is not None and any(shape[axis] != 1 for axis in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {shape} does not have length 1")
    return reshape(
        x, [size for axis, size in enumerate(shape) if axis not in axes or not is_one(size)]
    )


def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """Reorder the axes."""
    x = as_tensor(x)
    key = (spec := x._spec, "transpose", as_ints(axes))
    if (cut := cuts.known.get(key)) is None:
        order = normalize_axes(axes, spec.ndim, "transpose")
        cut = cuts.remember(key, spec, [cuts.transposed(order)])
    return part_of(x, cut)


def transpose(
    x: ArrayLike, /, axes: Sequence[int] | int | None = None, dim1: int | None = None
) -> Tensor:
    """Reorder the axes; by default, reverse them. Two bare integers swap, as in PyTorch."""
    x = as_tensor(x)
    if dim1 is not None:
        return swapaxes(x, *as_ints([axes, dim1]))
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else as_ints(axes))


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    x = as_tensor(x)
    axes = list(range(x.ndim))
    first, second = (normalize_axis(axis, x.ndim, "swapaxes") for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return permute_dims(x, axes)


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """Exchange the last two axes."""
    return swapaxes(x, -2, -1)


def moveaxis(
    x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int], /
) -> Tensor:
    """Move axes to new positions, keeping the order of the others."""
    x = as_tensor(x)
    sources, targets = (normalize_axes(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(targets):
        raise ValueError(f"moveaxis: {len(sources)} sources but {len(targets)} destinations")
    moved = dict(zip(targets, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return permute_dims(x, [moved[i] if i in moved else next(others) for i in range(x.ndim)])


def flip(x: ArrayLike, /, axis: AxisLike = None, *, dims: AxisLike = None) -> Tensor:
    """Reverse the order of the elements along `axis`, in a view. PyTorch's `dims` gives a copy."""
    x = as_tensor(x)
    axes = normalize_axes(axis_or_dim(axis, dims), x.ndim, "flip")
    result: Tensor = x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]
    return result if dims is None else result.clone()


def broadcast_to(x: ArrayLike, /, shape: ShapeLike) -> Tensor:
    """Repeat `x` along new and unit axes to fill `shape`. It is a read-only view."""
    x, shape = as_tensor(x), as_ints(shape)
    key = (spec := x._spec, "broadcast", shape)
    if (cut := cuts.known.get(key)) is None:
        cut = cuts.Cut(spec, [cuts.Step("broadcast_to", (("shape", shape),))])
        repeats = cut.spec.size != spec.size or not spec.size
        cut = cuts.remember(key, spec, cut.steps if repeats else [cuts.reshaped(shape)])
    return part_of(x, cut)


def broadcast_arrays(*arrays: ArrayLike) -> list[Tensor]:
    """The arrays, broadcast to their common shape."""
    tensors = as_tensors(arrays)
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return [broadcast_to(x, shape) for x in tensors]


def concat(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    *,
    dim: int | None = 0,
    **unused: Unpack[Out],
) -> Tensor:
    """Join along an existing axis; with None, flatten first."""
    if unused:
        check_unused("concat", unused, Out)
    parts, axis = as_tensors(arrays), axis if dim == 0 else axis_or_dim(axis, dim, 0)
    if not parts:
        raise ValueError("concat: needs at least one array")
    if axis is None:
        parts, axis = [part.flatten() for part in parts], 0
    params = (("axis", normalize_axis(axis, read(parts[0]).spec.ndim, "concat")),)
    if len(parts) == 2:
        return apply_binary(shape_ops.concat, parts[0], parts[1], params)
    return parts[0].clone() if len(parts) == 1 else apply(shape_ops.concat, parts, params)


def stack(
    arrays: Sequence[ArrayLike], /, axis: int = 0, *, dim: int = 0, **unused: Unpack[Out]
) -> Tensor:
    """Join along a new axis."""
    if unused:
        check_unused("stack", unused, Out)
    arrays, axis = list(arrays), axis if dim == 0 else axis_or_dim(axis, dim, 0)
    parts = as_tensors(arrays)
    shapes: dict[Shape, None] = {}
    for part in parts:
        shapes[read(part).spec.shape] = None
    shape = next(iter(shapes), None)
    if shape is None or (len(shapes) > 1 and any(other != shape for other in shapes)):
        raise ValueError(f"stack: needs one or more arrays of one shape, got shapes {[*shapes]}")
    if not shape and any(isinstance(x, int | float | complex) for x in arrays):  # they stay weak
        dtype = pg.result_type(
            *(x if np.isscalar(x) else p for x, p in zip(arrays, parts, strict=True))
        )
        parts = [pg.asarray(x, dtype, device=parts[0].device) for x in arrays]
    axis = normalize_axis(axis, len(shape) + 1, "stack")
    if axis == len(shape) or len(parts) == 1:
        widened = (*shape[:axis], 1, *shape[axis:])
        return concat([shape_ops.reshape(part, shape=widened) for part in parts], axis)
    params = (("axis", axis),)
    if len(parts) == 2:
        joined = apply_binary(shape_ops.concat, parts[0], parts[1], params)
    else:
        joined = apply(shape_ops.concat, parts, params)
    stacked = (*shape[:axis], len(parts), *shape[axis:])
    return apply_unary(shape_ops.reshape, joined, (("shape", stacked),))


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`."""
    x = as_tensor(x)
    before = [slice(None)] * normalize_axis(axis, x.ndim, "unstack")
    return tuple(x[(*before, index)] for index in range(x.shape[axis]))


def _as_widths(widths: Any) -> np.ndarray:
    """An array of Python's own numbers, in which a free size stays free."""
    if not isinstance(widths, list | tuple) or not widths:
        alone = np.fromiter([widths], object, 1).reshape(())
        return alone if is_free(widths) else np.asarray(widths).astype(object)
    return np.stack([_as_widths(width) for width in widths])


def _pad_widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if not ndim:
        return []
    widths = _as_widths(pad_width)
    fits = widths.ndim <= 2 and all(
        size in (1, full) for size, full in zip(widths.shape[::-1], (2, ndim), strict=False)
    )
    if not fits or not all(
        type(width) is not bool and isinstance(width, int) and width >= 0 for width in widths.flat
    ):
        raise ValueError(
            f"pad: widths must be non-negative integer pairs for {ndim} axes, got {pad_width}"
        )
    pairs: list[list[int]] = np.broadcast_to(widths, (ndim, 2)).tolist()
    return pairs


def _pad_constant(x: Tensor, pairs: list[list[int]], values: ArrayLike) -> Tensor:
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True))
    window = tuple((pair[0], size, 1) for size, pair in zip(x.shape, pairs, strict=True))
    if isinstance(values, int) and values == 0:
        return slicing.unslice(x, shape=shape, windows=(window,))
    fill = pg.asarray(values, x.dtype, device=x.device)
    if not fill.ndim:
        return slicing.update_slice(broadcast_to(fill, shape), x, window=window)
    fill = broadcast_to(fill, (x.ndim, 2))
    for axis, pair in enumerate(pairs):  # later axes win the corners
        before, after = (
            broadcast_to(fill[axis, side], with_length(x.shape, axis, pair[side]))
            for side in (0, 1)
        )
        x = concat([before, x, after], axis)
    return x


def _pad_sources(x: Tensor, axis: int, pair: list[int], mode: Any) -> Any:
    """For each place along a padded axis, the one that it repeats."""
    length = x.shape[axis]
    if length < 2 or not any(map(is_free, (length, *pair))):
        return np.pad(np.arange(length), pair, mode)
    places = pg.arange(-pair[0], length + pair[1], device=x.device)
    if mode in ("edge", "wrap"):
        return places.clip(0, length - 1) if mode == "edge" else places % length
    is_symmetric = mode == "symmetric"
    period = 2 * length - (0 if is_symmetric else 2)
    return pg.minimum(places % period, period - is_symmetric - places % period)


def pad(
    x: ArrayLike, /, pad_width: Any, mode: str = "constant", *, constant_values: ArrayLike = 0
) -> Tensor:
    """Add `(before, after)` elements to each axis, as `numpy.pad` does.

    The modes are "constant", "edge", "reflect", "symmetric" and "wrap".
    """
    x = as_tensor(x)
    pairs = _pad_widths(pad_width, x.ndim)
    if mode == "constant":
        return _pad_constant(x, pairs, constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise ValueError(
            f"pad: mode must be constant, edge, reflect, symmetric or wrap, not {mode!r}"
        )
    result: Tensor = x.clone()
    for axis, pair in enumerate(pairs):
        if any(pair):
            result = pg.take(result, _pad_sources(x, axis, pair, mode), axis=axis)
    return result
