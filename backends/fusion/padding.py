"""Lowering `unslice`: parts added into an array of zeros, each at its window."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from plugrad._sizes import is_free, same, typical
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.strided import Shape, View
from plugrad.backends.fusion.tasks import Apply, Loop, Store
from plugrad.extend import as_slices

Window = Sequence[tuple[int, int, int]]

_WIDE_ROW = 64  # with shorter rows, clearing everything is quicker than clearing around a part
_MAX_INTERLEAVED = 16
_MAX_BORDERED = 3


def unslice(block: Block, parts: Sequence[View], shape: Shape, windows: Sequence[Window]) -> View:
    overlaps, is_covered = _coverage(shape, windows)
    is_solid = all(step == 1 for window in windows for _, _, step in window)
    distinct = len(set(parts))
    is_stencil = any(overlaps) and distinct < len(parts) and distinct <= _MAX_BORDERED
    if is_solid and (len(parts) == 1 or is_stencil):
        return _sum_of_shifts(block, parts, shape, windows)

    out = block.empty_like(shape, parts[0].buffer.dtype, parts)
    if any(overlaps) or not is_covered:
        block.clear(out)
    stores = [Store(out.window(w), part) for part, w in zip(parts, windows, strict=True)]
    if not any(overlaps) and out.buffer not in block.rotated and _interleave(stores):
        block.tasks.append(Loop(parts[0].shape, [], stores))
        return out
    for (target, part, _), adds in zip(stores, overlaps, strict=True):
        block.store(target, Apply("add", (target, part), out.buffer.dtype, {}) if adds else part)
    return out


def _coverage(shape: Shape, windows: Sequence[Window]) -> tuple[list[bool], bool]:
    """Whether each window overlaps an earlier one, and whether together they cover the array."""
    cut_axes = [
        axis for axis, n in enumerate(shape) if not all(same(w[axis][1], n) for w in windows)
    ]
    axes = [_in_miniature(shape[axis], [w[axis] for w in windows]) for axis in cut_axes]
    if None in axes:
        return [number > 0 for number in range(len(windows))], False
    covered = np.zeros([length for length, _ in filter(None, axes)], bool)
    overlaps = []
    for number in range(len(windows)):
        place = as_slices(tuple(ranges[number] for _, ranges in filter(None, axes)))
        overlaps.append(bool(covered[place].any()))
        covered[place] = True
    return overlaps, bool(covered.all())


def _in_miniature(length: int, ranges: Window) -> tuple[int, Window] | None:
    """An axis of a fixed length on which these ranges meet in the same way, if one can be found."""
    if not any(is_free(number) for numbers in ([length], *ranges) for number in numbers):
        return length, ranges
    if any(step != 1 for _, _, step in ranges):
        starts, (_, count, step) = [start for start, _, _ in ranges], ranges[0]
        is_regular = all(same(other[1:], (count, step)) for other in ranges)
        if not is_regular or any(map(is_free, (*starts, step))) or step < 0:
            return None
        few = max(starts) // step + 1  # so many that any two ranges which can meet do
        spare = 0 if length == count * step else max(starts) + step
        return few * step + spare, [(start, few, step) for start in starts]
    ends = [(start, start + count) for start, count, _ in ranges]
    place = {
        x: n for n, x in enumerate(sorted(dict.fromkeys(itertools.chain([0], *ends, [length]))))
    }
    return len(place) - 1, [(place[start], place[end] - place[start], 1) for start, end in ends]


def _interleave(stores: Sequence[Store]) -> bool:
    """Whether these are a few strided stores that one loop would turn into contiguous ones."""
    layouts = {(store.view.shape, store.view.strides) for store in stores}
    is_strided = stores[0].view.strides[-1:] != (1,)
    return len(stores) <= _MAX_INTERLEAVED and len(layouts) == 1 and is_strided


def _sum_of_shifts(
    block: Block, parts: Sequence[View], shape: Shape, windows: Sequence[Window]
) -> View:
    """Give each part a border of zeros, once. Every shift of it is then a view, and sums fuse."""
    starts = [[start for start, _, _ in window] for window in windows]
    bordered: dict[View, tuple[View, list[int]]] = {}
    for part in dict.fromkeys(parts):
        own = [start for other, start in zip(parts, starts, strict=True) if other == part]
        before = list(map(max, zip(*own, strict=True)))
        spread = [max(axis) - min(axis) for axis in zip(*own, strict=True)]
        outer = tuple(n + extra for n, extra in zip(shape, spread, strict=True))
        out = block.empty_like(outer, part.buffer.dtype, [part])
        bordered[part] = with_border(block, out, part, before), before
    total = None
    for part, start in zip(parts, starts, strict=True):
        padded, before = bordered[part]
        shifted = padded.window(
            [(b - s, n, 1) for b, s, n in zip(before, start, shape, strict=True)]
        )
        dtype = part.buffer.dtype
        total = (
            shifted if total is None else block.elementwise("add", [total, shifted], shape, dtype)
        )
    assert total is not None
    return total


def with_border(
    block: Block, out: View, part: View, before: Sequence[int], fill: View | None = None
) -> View:
    """Put `part` in `out` at the position `before`, and the scalar `fill` or zeros around it."""
    fill = fill or View.constant(np.zeros((), out.buffer.dtype))
    inner = [(start, count, 1) for start, count in zip(before, part.shape, strict=True)]
    cut_axes = [axis for axis in out.loop_order if out.shape[axis] != part.shape[axis]]
    innermost = cut_axes[-1] if cut_axes else None
    if len(cut_axes) > 2 or (
        innermost is not None
        and typical(part.shape[innermost] * out.strides[innermost]) < _WIDE_ROW
    ):
        block.store(out, fill.broadcast(out.shape))
    else:
        slab = [(0, n, 1) for n in out.shape]
        for axis in cut_axes:
            start, count, _ = inner[axis]
            for first, length in [(0, start), (start + count, out.shape[axis] - start - count)]:
                if length:
                    border = out.window([*slab[:axis], (first, length, 1), *slab[axis + 1 :]])
                    block.store(border, fill.broadcast(border.shape))
            slab[axis] = inner[axis]
    block.store(out.window(inner), part)
    return out
