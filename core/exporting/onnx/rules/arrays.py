"""Moving, indexing and multiplying arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.sizes.asking import is_free, same
from plugrad.engine.spec import Shape
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Wire, constant
from plugrad.exporting.onnx.translate import Translator, rule, special_rule
from plugrad.ops.matmul import matmul
from plugrad.ops.slicing import Window, as_slices, whole
from plugrad.ops.windows import offset_windows

_BEFORE_THE_FIRST = np.iinfo(np.int64).min


@rule("iota")
def _iota(g: Translator, size: int, device: Any) -> Wire:
    return g.Range(0, size, 1)


@rule("size")
def _size(g: Translator, size: int, device: Any) -> Wire:
    return g.numbers(size)


@rule("reshape")
def _reshape(g: Translator, x: Term, shape: Shape) -> Wire:
    return g.reshape(x, shape)


@rule("transpose")
def _transpose(g: Translator, x: Term, axes: Shape) -> Term | Wire:
    return g.Transpose(x, perm=axes) if x.ndim > 1 else x


@rule("broadcast_to")
def _broadcast_to(g: Translator, x: Term, shape: Shape) -> Wire:
    return g.Expand(x, shape)


@rule("concat")
def _concat(g: Translator, *parts: Term, axis: int) -> Wire:
    return g.Concat(*(part for part in parts if part.shape[axis]), axis=axis)


@rule("slice")
def _slice(g: Translator, x: Term, window: Window) -> Term | Wire:
    cuts = [
        (cut.start, _BEFORE_THE_FIRST if cut.stop is None else cut.stop, axis, cut.step)
        for axis, cut in enumerate(as_slices(window))
        if not same(window[axis], (0, x.shape[axis], 1))
    ]
    return g.Slice(x, *zip(*cuts, strict=True)) if cuts else x


def flipped(g: Translator, x: Wire, axis: int) -> Wire:
    return g.Slice(x, [-1], [_BEFORE_THE_FIRST], [axis], [-1])


def margins(window: Window, shape: Shape) -> list[tuple[int, int]] | None:
    """How many elements lie before and after a window on each axis, if it has no gaps."""
    if any(step != 1 for _, _, step in window):
        return None
    axes = zip(window, shape, strict=True)
    return [(start, size - start - count) for (start, count, _), size in axes]


def as_pads(pairs: Any) -> list[int]:
    """ONNX lists what comes before each axis, and then what comes after."""
    return [pair[side] for side in (0, 1) for pair in pairs]


@rule("unslice")
def _unslice(g: Translator, *parts: Term, shape: Shape, windows: tuple[Window, ...]) -> Wire | None:
    pairs = margins(windows[0], shape) if len(parts) == 1 and parts[0].spec.size else None
    return g.Pad(parts[0], as_pads(pairs)) if pairs else None


@rule("update_slice")
def _update_slice(g: Translator, x: Term, update: Term, window: Window) -> Term | None:
    return update if same(window, whole(x.shape)) else None


@rule("unfold")
def _unfold(g: Translator, x: Term, size: Shape, stride: Shape, dilation: Shape) -> Wire:
    """A Gather turns each axis into offsets by positions."""
    lead, windows = x.ndim - len(size), x.wire
    first = next(offset_windows(x.shape, size, stride, dilation))[lead:]
    for axis, (_, count, step) in reversed(list(enumerate(first))):
        offsets = np.arange(size[axis], dtype=np.int64)[:, None] * dilation[axis]
        if is_free(count):
            places = g.Add(constant(offsets), g.Range(0, count * step, step))
        else:
            places = constant(offsets + np.arange(count) * step)
        windows = g.Gather(windows, places, axis=lead + axis)
    pairs = range(lead, lead + 2 * len(size))
    return g.Transpose(windows, perm=[*range(lead), *pairs[::2], *pairs[1::2]])


@rule("wrap_indices")
def _wrap_indices(g: Translator, indices: Term, size: int, message: str | None) -> Wire | None:
    """The check goes when the result does, as it may: a Gather makes its own."""
    if message is None or not size:
        return None
    outside = g.Or(g.Less(indices, -size), g.LessOrEqual(size, indices))
    return g.Add(g.Mod(indices, size), *g.fail_where(outside, message).outputs)


@rule("gather")
def _gather(g: Translator, x: Term, indices: Term) -> Wire:
    return g.Gather(x, indices)


@special_rule("gather")
def _gather_from_either_end(g: Translator, x: Term, indices: Term) -> Wire | None:
    match indices:
        case Term("wrap_indices", [given], {"size": size, "message": text}) if text and same(
            size, x.shape[0]
        ):
            return g.Gather(x, given)
    return None


@rule("scatter")
def _scatter(g: Translator, x: Term, indices: Term, updates: Term) -> Term | Wire:
    """ONNX leaves open which of repeated writes wins, so each is given the last one's value."""
    if not indices.spec.size:
        return x
    order = g.Range(0, indices.spec.size, 1)
    last = g.ScatterElements(g.full(x.shape[:1], 0, order.dtype), indices, order, reduction="max")
    return g.ScatterND(x, g.Unsqueeze(indices, [1]), g.Gather(updates, g.Gather(last, indices)))


@rule("scatter_add")
def _scatter_add(g: Translator, indices: Term, updates: Term, size: int) -> Wire:
    """Not by ScatterND, whose threads in ONNX Runtime race for a repeated row."""
    shape = (size, *updates.shape[1:])
    if not indices.spec.size:
        return g.full(shape, 0, updates.dtype)
    wide = g.cast(updates, dtypes.accumulator_of(updates.dtype))
    places = g.Expand(g.reshape(indices, (*indices.shape, *[1] * len(shape[1:]))), updates.shape)
    sums = g.ScatterElements(g.full(shape, 0, wide.dtype), places, wide, reduction="add")
    return g.cast(sums, updates.dtype)


@rule("matmul")
def _matmul(g: Translator, x: Term, y: Term) -> Wire:
    if x.shape[-1]:
        return g.MatMul(x, y)
    return g.zeros(matmul.plan([x.spec, y.spec]).outputs[0])


@rule("det")
def _det(g: Translator, a: Term) -> Wire | None:
    return g.Det(a) if a.dtype == dtypes.float32 and a.spec.size else None
