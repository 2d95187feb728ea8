"""NumPy's indexing, spelled in slices, gathers and scatters."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.cell import read
from plugrad.engine.host import download
from plugrad.engine.spec import Shape
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors, normalize_axis
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.functions.tensor import views, writes
from plugrad.functions.tensor.places import Steps
from plugrad.ops import indexing as ops
from plugrad.ops.conversion import identity
from plugrad.ops.shape import reshape
from plugrad.ops.slicing import Window, take_slice, update_slice, whole

if TYPE_CHECKING:
    from plugrad import Tensor


class _Index(NamedTuple):
    """A parsed index: a window, reshaped to `shape`, of which `arrays` pick along `axes`."""

    window: Window
    shape: Shape
    axes: tuple[int, ...]
    arrays: list[Tensor]
    position: int  # where the picked axes go in the result
    rest: Shape  # the result's other axes
    trim: Window | None = None  # what is left to cut from each row that was picked


def _classify(item: Any) -> Any:
    """One item of an index as None, ..., a slice, an int, a NumPy mask or an integer array."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, pg.Tensor):
        kind = item._spec.kind
        if kind == "b":
            return download(read(item), "indexing with a boolean mask")
    else:
        if isinstance(item, np.integer) or (
            hasattr(item, "__index__") and not hasattr(item, "dtype") and not isinstance(item, bool)
        ):
            return operator.index(item)
        if isinstance(item, list | tuple) and any(isinstance(part, pg.Tensor) for part in item):
            return _classify(pg.stack(item))
        is_empty_list = isinstance(item, list | tuple) and np.size(item) == 0
        item = np.asarray(item, dtype=np.int64 if is_empty_list else None)
        kind = item.dtype.kind
    if kind not in "biu":
        raise IndexError(
            "an index must be an integer, a slice, ..., None, or an integer or boolean array, "
            f"not {item.dtype.name}"
        )
    return item


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == np.bool_


def _is_position(item: Any) -> bool:
    return isinstance(item, pg.Tensor) and not item.shape and item._spec.kind in "iu"


def _is_known(position: Tensor) -> bool:
    return read(position).level is None and context.current().trace is None


def _parse(x: Tensor, key: Any) -> _Index:
    shape = x.shape
    items = [_classify(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(
        item.ndim if _is_mask(item) else item is not None and item is not ... for item in items
    )
    ellipses = sum(item is ... for item in items)
    if used > len(shape) or ellipses > 1:
        raise IndexError(
            f"too many indices for shape {shape}"
            if ellipses < 2
            else "an index can have one ... at most"
        )
    if not ellipses:
        items.append(...)

    window: list[tuple[int, int, int]] = []
    kept: list[int] = []
    picks: dict[int, Tensor] = {}
    spans: list[range] = []  # the axes of `x` that each pick covers
    advanced: list[tuple[int, int]] = []  # ints count as well: their place in the key and result
    for place, item in enumerate(items):
        axis = len(window)
        if item is None:
            kept.append(1)
        elif item is ...:
            skipped = shape[axis : axis + len(shape) - used]
            window += whole(skipped)
            kept += skipped
        elif isinstance(item, slice):
            chosen = range(*item.indices(shape[axis]))
            count = len(chosen)
            window.append((chosen.start if count else 0, count, chosen.step if count > 1 else 1))
            kept.append(count)
        elif isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"index {item} is out of range for axis {axis} of size {shape[axis]}"
                )
            advanced.append((place, len(kept)))
            window.append((item % shape[axis], 1, 1))
        else:
            covered = shape[axis : axis + (item.ndim if _is_mask(item) else 1)]
            if _is_mask(item):
                if any(
                    size not in (0, length)
                    for size, length in zip(item.shape, covered, strict=True)
                ):
                    raise IndexError(f"a mask of shape {item.shape} does not fit axes of {covered}")
                picks[len(kept)] = pg.asarray(np.flatnonzero(item), device=x.device)
            else:
                picks[len(kept)] = checked_indices(item, x, axis)
            advanced.append((place, len(kept)))
            spans.append(range(axis, axis + len(covered)))
            window += whole(covered)
            kept.append(math.prod(covered))
    adjacent = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    position = advanced[0][1] if adjacent else 0
    rest = tuple([size for axis, size in enumerate(kept) if axis not in picks])
    index = _Index(tuple(window), tuple(kept), tuple(picks), list(picks.values()), position, rest)
    return _picking_first(index, shape, spans) if picks and all(spans) else index


def _picking_first(index: _Index, shape: Shape, spans: list[range]) -> _Index:
    """Pick whole rows and trim them after, if they hold less than the window does."""
    others = [axis for axis in range(len(shape)) if not any(axis in span for span in spans)]
    rows = math.prod(array.size for array in index.arrays)
    in_rows = rows * math.prod(shape[axis] for axis in others)
    if index.window == whole(shape) or not 0 < in_rows < math.prod(index.shape):
        return index
    groups = sorted([*spans, *(range(axis, axis + 1) for axis in others)], key=min)
    return index._replace(
        window=whole(shape),
        shape=tuple([math.prod(shape[axis] for axis in group) for group in groups]),
        axes=tuple(map(groups.index, spans)),
        trim=tuple([index.window[axis] for axis in others]),
    )


def checked_indices(indices: ArrayLike, x: Tensor, axis: int) -> Tensor:
    """Indices into an axis of `x` as non-negative int64, with IndexError for any out of range."""
    if not isinstance(indices, pg.Tensor):
        indices = pg.asarray(indices, device=x.device)
    if indices._spec.kind not in "iu" and indices.size:
        raise IndexError(f"indices must be integers, not {indices.dtype.name}")
    size = x.shape[axis]
    message = f"an index is out of range for axis {axis} of size {size}"
    if size == 0 and indices.size:
        raise IndexError(message)
    wide = pg.asarray(indices, dtypes.int64)
    if indices.dtype == dtypes.uint64:
        wide = pg.where(wide < 0, size, wide)
    checked = dtypes.Defaults.check_indices
    return ops.wrap_indices(wide, size=size, message=message if checked else None)


def _steps(shape: Shape, window: Window, kept: Shape) -> Steps:
    """The ops that take `window` of `shape` and give it the shape `kept`."""
    steps: Steps = () if window == whole(shape) else ((take_slice, (("window", window),)),)
    if kept != tuple([count for _, count, _ in window]):
        steps += ((reshape, (("shape", kept),)),)
    return steps


def _windowed(x: Tensor, index: _Index) -> Tensor:
    for op, params in _steps(x.shape, index.window, index.shape):
        x = op(x, **dict(params))
    return x


def get_item(x: Tensor, key: Any) -> Tensor:
    """x[key]."""
    shape = x.shape
    if type(key) is int and shape and -shape[0] <= key < shape[0]:  # as iteration does
        window = ((key % shape[0], 1, 1), *whole(shape[1:]))
        return views.cut(x, _steps(shape, window, shape[1:]), only_in_torch=len(shape) == 1)
    items = key if isinstance(key, tuple) else (key,)
    if views.views_are_on():
        items = tuple([int(i) if _is_position(i) and _is_known(i) else i for i in items])
    index = _parse(x, items)
    if not index.arrays:
        is_element = not index.shape and not any(item is ... for item in items)
        return views.cut(
            x, _steps(shape, index.window, index.shape) or ((identity, ()),), is_element
        )
    part = _windowed(x, index)
    rows, flat = ops.as_rows(part, index.axes, index.arrays)
    picked = ops.gather(rows, flat)
    if index.trim is not None:
        picked = take_slice(picked, window=whole(flat.shape) + index.trim)
        picked = picked.reshape(flat.shape + index.rest)
    if flat.ndim == 0 and any(map(_is_position, items)):  # NumPy would give a view
        like = _parse(x, tuple([0 if _is_position(item) else item for item in items]))
        if not like.arrays:
            views.note_origin(picked, x, _steps(shape, like.window, like.shape))
    if index.position == 0:
        return picked
    return pg.moveaxis(picked, range(flat.ndim), range(index.position, index.position + flat.ndim))


def _fit(value: Tensor, shape: Shape) -> Tensor:
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value.reshape(value.shape[extra:])
    try:
        return pg.broadcast_to(value, shape)
    except ValueError:
        raise ValueError(f"cannot assign shape {value.shape} to a selection of {shape}") from None


def set_item(x: Tensor, key: Any, value: ArrayLike) -> None:
    """x[key] = value."""
    value = pg.asarray(value, x.dtype, device=None if isinstance(value, pg.Tensor) else x.device)
    is_mask = isinstance(key, pg.Tensor) and key.dtype == dtypes.bool_
    if is_mask and key.shape == x.shape[: key.ndim] and value.ndim <= x.ndim - key.ndim:
        # No shape depends on the mask here, so this form works under jit and vmap.
        mask = key.reshape(key.shape + (1,) * (x.ndim - key.ndim))
        x._update(pg.where(mask, _fit(value, x.shape[key.ndim :]), x))
        return

    index = _parse(x, key)
    if not index.arrays:
        value = _fit(value, index.shape)
    else:
        part = _windowed(x, index)
        rows, flat = ops.as_rows(part, index.axes, index.arrays)
        picked, rest = range(index.position, index.position + flat.ndim), index.rest
        value = _fit(value, (*rest[: index.position], *flat.shape, *rest[index.position :]))
        updates = pg.moveaxis(value, picked, range(flat.ndim)).reshape((flat.size, *rest))
        if index.trim is not None:
            window = whole((flat.size,)) + index.trim
            updates = updates.reshape([count for _, count, _ in window])
            updates = update_slice(ops.gather(rows, flat.flatten()), updates, window=window)
        if rows is x:
            del part, rows
            writes.apply(x, ops.scatter, flat.flatten(), updates)
            return
        value = ops.scatter(rows, flat.flatten(), updates)
        value = value.reshape((*(part.shape[axis] for axis in index.axes), *rows.shape[1:]))
        value = pg.moveaxis(value, range(len(index.axes)), index.axes)
    update = value.reshape([count for _, count, _ in index.window])
    if index.arrays and index.window == whole(x.shape):
        x._update(update)
    else:
        writes.apply(x, update_slice, update, window=index.window)


def take(
    x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, **unused: Unpack[Out]
) -> Tensor:
    """The elements at `indices` along `axis`, or in the flattened tensor."""
    if unused:
        check_unused("take", unused, Out)
    x, indices = as_tensors([x, indices])
    if axis is None:
        x, axis = x.flatten(), 0
    before = [slice(None)] * normalize_axis(axis, x.ndim, "take")
    indices = pg.asarray(indices, dtypes.int64) if indices._spec.kind == "b" else indices
    taken = get_item(x, (*before, indices))
    return taken if indices.shape else taken.clone()  # one position would give a view


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Tensor:
    """For each position off `axis`, the elements at its own `indices` along it."""
    x, indices = as_tensors([x, indices])
    if axis is None:
        x, axis = as_tensor(x).flatten(), 0
    axis = normalize_axis(axis, x.ndim, "take_along_axis")
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {indices.shape} differ in rank")
    return ops.pick_along_axis(x, checked_indices(indices, x, axis), axis)
