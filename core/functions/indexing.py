"""NumPy's indexing, spelled in slices, gathers and scatters."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.aliasing import copies, cuts, views, writes
from plugrad.engine.cell import Cell, read, wrap
from plugrad.engine.dispatch import apply_binary, apply_unary
from plugrad.engine.host import download, literal
from plugrad.engine.plan import Params
from plugrad.engine.sizes.asking import as_size, is_free, message, same
from plugrad.engine.spec import SCALAR_SPECS, Shape, Spec
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors, normalize_axis
from plugrad.functions.pytorch.unused import Out, check_unused
from plugrad.ops import indexing as ops
from plugrad.ops.slicing import Window, take_slice, update_slice, whole

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.value import Value


class _Index(NamedTuple):
    """A parsed index: a window, reshaped to `shape`, of which `arrays` pick along `axes`."""

    window: Window
    shape: Shape
    axes: tuple[int, ...]
    arrays: list[Tensor]
    position: int  # where the picked axes go in the result
    rest: Shape  # the result's other axes
    spans: list[range]  # the axes of the whole that each of `arrays` covers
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
            return as_size(item)
        if isinstance(item, list | tuple) and any(isinstance(part, pg.Tensor) for part in item):
            return _classify(pg.stack(item))
        if isinstance(item, list | tuple) and any(map(is_free, item)):
            return pg.asarray(item)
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


def _chosen(item: slice, length: int) -> tuple[int, int, int]:
    """The start, the count and the step. `slice.indices` would fix a free size."""
    step = 1 if item.step is None else as_size(item.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    first, last = (0, length) if step > 0 else (-1, length - 1)

    def place(bound: Any, default: int) -> int:
        if bound is None:
            return default
        bound = as_size(bound)
        if bound < 0:
            return max(bound + length, first)
        return min(last, bound) if is_free(last) else min(bound, last)  # a tie goes to the free one

    begins, ends = (first, last) if step > 0 else (last, first)
    start, stop = place(item.start, begins), place(item.stop, ends)
    return start, max(-((start - stop) // step), 0), step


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
            start, count, step = _chosen(item, shape[axis])
            window.append((start if count else 0, count, step if count > 1 else 1))
            kept.append(count)
        elif isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"index {item} is out of range for axis {axis} of size {shape[axis]}"
                )
            advanced.append((place, len(kept)))
            window.append((item if item >= 0 else item + shape[axis], 1, 1))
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
    arrays = list(picks.values())
    return _Index(tuple(window), tuple(kept), tuple(picks), arrays, position, rest, spans)


def _picking_first(index: _Index, shape: Shape) -> _Index:
    """Pick whole rows and trim them after, if they hold less than the window does."""
    if not all(spans := index.spans):
        return index
    others = [axis for axis in range(len(shape)) if not any(axis in span for span in spans)]
    rows = math.prod(array.size for array in index.arrays)
    in_rows = rows * math.prod(shape[axis] for axis in others)
    if same(index.window, whole(shape)) or not 0 < in_rows < math.prod(index.shape):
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
    spec, size = read(indices).spec, read(x).spec.shape[axis]
    if spec.kind not in "iu" and spec.size:
        raise IndexError(f"indices must be integers, not {spec.dtype.name}")
    if size == 0 and spec.size:
        raise IndexError(_out_of_range(axis, 0))
    if spec.dtype is not dtypes.int64 or spec.weak:
        indices = pg.asarray(indices, dtypes.int64)
        if spec.dtype == dtypes.uint64:
            indices = pg.where(indices < 0, size, indices)
    return apply_unary(
        ops.wrap_indices, indices, _wrapping(axis, size, dtypes.Defaults.check_indices)
    )


def _out_of_range(axis: int, size: int) -> str:
    return message("an index is out of range for axis {} of size {}", axis, size)


@functools.lru_cache(maxsize=256)
def _wrapping(axis: int, size: int, is_checked: bool) -> Params:
    return ("size", size), ("message", _out_of_range(axis, size) if is_checked else None)


_BOUNDS = frozenset([int, type(None)])


def _name_of(key: Any) -> Hashable:
    """A key of ints, slices, None and ... in a form that can be looked up. Otherwise False."""
    name: list[Hashable] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            start, stop, step = item = item.start, item.stop, item.step
            if not (type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS):
                return False
        elif type(item) is not int and item is not None and item is not ...:
            return False
        name.append(item)
    return tuple(name)


def _steps(index: _Index) -> list[cuts.Step]:
    return [cuts.sliced(index.window), cuts.reshaped(index.shape)]


def _basic_cut(x: Tensor, key: Any) -> cuts.Cut | None:
    """What `key` takes of `x`, if it has nothing but Python's own ints, slices, None and ..."""
    if (name := (key,) if type(key) is int else _name_of(key)) is False:
        return None
    spec = read(x).spec
    return cuts.known.get((spec, name)) or cuts.remember((spec, name), spec, _steps(_parse(x, key)))


def _with_known_positions(key: Any) -> tuple[Any, ...]:
    items = key if isinstance(key, tuple) else (key,)
    return tuple([int(item) if _is_position(item) and _is_known(item) else item for item in items])


def _windowed(x: Tensor, index: _Index) -> Tensor:
    cut = cuts.Cut(x._spec, _steps(index))
    return wrap(cut.take(read(x))) if cut.steps else x


def get_item(x: Any, key: Any) -> Tensor:
    """x[key]."""
    if type(key) is int and (cut := cuts.known.get((read(x).spec, (key,)))) and cut.spec.ndim:
        return views.view_of(x, cut)
    if isinstance(key, Cell):
        rows = read(key).spec
        if rows.ndim and rows.kind == "i" and read(x).spec.ndim:  # as in an embedding
            return apply_binary(ops.gather, x, checked_indices(key, x, 0))  # type: ignore[arg-type]
    elif (cut := _basic_cut(x, key)) is not None:
        return views.view_of(x, cut) if cut.spec.ndim and cut.whole.ndim else _cut(x, cut, key)
    key = _with_known_positions(key)
    index = _parse(x, key)
    if not index.arrays:
        return _cut(x, cuts.Cut(x._spec, _steps(index)), key)
    picked, flat = _picked(x, _picking_first(index, x.shape))
    if flat.ndim == 0 and sum(map(_is_position, key)) == len(index.arrays):
        # A traced position gives a view, as an int does.
        others = [axis for axis in range(len(index.shape)) if axis not in index.axes]
        count = math.prod(index.shape[axis] for axis in index.axes)
        as_rows = cuts.transposed([*index.axes, *others]), cuts.reshaped((count, *index.rest))
        steps = [*_steps(index), *as_rows, cuts.Step("gather", (), (read(flat),))]
        return _cut(x, cuts.Cut(x._spec, steps), key, read(picked))
    if index.position == 0:
        return picked
    return pg.moveaxis(picked, range(flat.ndim), range(index.position, index.position + flat.ndim))


def _cut(x: Tensor, cut: cuts.Cut, key: Any, value: Value | None = None) -> Tensor:
    """A view, or else a scalar. Only `...` makes a view with no axes."""
    has_ellipsis = key is ... or (type(key) is tuple and id(...) in map(id, key))
    if cut.spec.ndim or has_ellipsis:
        return copies.as_array(
            views.view_of(x, cut, value) if cut.whole.ndim else copies.part_of(x, cut)
        )
    return copies.linked_copy(x, cut, value=value)


def _picked(x: Tensor, index: _Index) -> tuple[Tensor, Tensor]:
    """What the arrays of `index` pick, with their axes first, and those arrays as one."""
    rows, flat = ops.as_rows(_windowed(x, index), index.axes, index.arrays)
    picked = ops.gather(rows, flat)
    if index.trim is not None:
        picked = take_slice(picked, window=whole(flat.shape) + index.trim)
        picked = picked.reshape(flat.shape + index.rest)
    return picked, flat


def _fit(value: Tensor, shape: Shape) -> Tensor:
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value.reshape(value.shape[extra:])
    try:
        return pg.broadcast_to(value, shape)
    except ValueError:
        raise ValueError(f"cannot assign shape {value.shape} to a selection of {shape}") from None


def _set_basic(x: Tensor, cut: cuts.Cut, value: Any) -> bool:
    """Write a number, or a tensor that fits `cut` as it is, in place. Say whether it did."""
    if type(value) in SCALAR_SPECS:
        new = literal(value, Spec((), cut.spec.dtype, cut.spec.device))
        return writes.write_in_place(x, cut, new)
    if not isinstance(value, Cell) or value._value.spec.dtype is not cut.spec.dtype:
        return False
    if _is_that_part(value, x, cut):  # the second half of `x[i] += v`
        return True
    if value._value.spec.shape not in ((), cut.spec.shape):
        return False
    return writes.write_in_place(x, cut, writes.apart_from(x, value))


def _is_that_part(value: Cell, x: Cell, cut: cuts.Cut) -> bool:
    view = value._scope
    if (
        type(view) is not views.View
        or not view.is_simple
        or view.stopped > context.current().stopped
    ):
        return False
    if view.base is not x and type(outer := x._scope) is views.View and outer.is_simple:
        x, cut = outer.base, outer.cut.then(cut)
    return view.base is x and view.cut is cut


def set_item(x: Tensor, key: Any, value: ArrayLike) -> None:
    """x[key] = value. It must be the turn of the writer of `x`."""
    if x._scope is not context.ROOT:
        views.settle(x)
    if (cut := _basic_cut(x, key)) is not None and _set_basic(x, cut, value):
        return
    value = pg.asarray(value, x.dtype, device=None if isinstance(value, pg.Tensor) else x.device)
    is_mask = isinstance(key, pg.Tensor) and key.dtype == dtypes.bool_
    if is_mask and key.shape == x.shape[: key.ndim] and value.ndim <= x.ndim - key.ndim:
        # No shape depends on the mask here, so this form works under jit and vmap.
        mask = key.reshape(key.shape + (1,) * (x.ndim - key.ndim))
        writes.store(x, read(pg.where(mask, _fit(value, x.shape[key.ndim :]), x)))
        return

    index = _parse(x, _with_known_positions(key))
    if not index.arrays:
        value = _fit(value, index.shape)
    else:
        index = _picking_first(index, x.shape)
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
            writes.store_op(x, ops.scatter, [read(flat.flatten()), read(updates)])
            return
        value = ops.scatter(rows, flat.flatten(), updates)
        value = value.reshape((*(part.shape[axis] for axis in index.axes), *rows.shape[1:]))
        value = pg.moveaxis(value, range(len(index.axes)), index.axes)
    if not index.arrays:
        cut = cut or cuts.Cut(x._spec, _steps(index))
        if writes.write_in_place(x, cut, writes.apart_from(x, value)):
            return
    value = value.reshape([count for _, count, _ in index.window])
    if same(index.window, whole(x.shape)) and value.device is x.device:
        writes.store(x, views.own_elements(value))
    else:
        writes.store_op(x, update_slice, [read(value)], (("window", index.window),))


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
    return wrap(views.own_elements(get_item(x, (*before, indices))))


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Tensor:
    """For each position off `axis`, the elements at its own `indices` along it."""
    x, indices = as_tensors([x, indices])
    if axis is None:
        x, axis = as_tensor(x).flatten(), 0
    axis = normalize_axis(axis, x.ndim, "take_along_axis")
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {indices.shape} differ in rank")
    return ops.pick_along_axis(x, checked_indices(indices, x, axis), axis)
