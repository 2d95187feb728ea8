"""The strides that a tensor would have in PyTorch, for running code that depends on them.

No backend is told of them. They decide only which results share their elements.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from plugrad.engine.aliasing import cuts
from plugrad.engine.aliasing.copies import as_array
from plugrad.engine.aliasing.views import own_elements, place_of, root_of, strided_path, view_of
from plugrad.engine.cell import Cell, read, wrap
from plugrad.engine.host import upload

if TYPE_CHECKING:
    from plugrad import Tensor


class _Strided(cuts.Step):
    """A gather of elements that lie evenly in memory."""

    layout: cuts.Layout | None = None


def _placed(path: cuts.Cut) -> cuts.Layout | None:
    """`path.layout`, or what follows from the last step that knows where its elements lie."""
    if path.is_fixed:
        return path.layout
    layout, spec = cuts.all_of(path.whole).layout, path.whole
    for step in path.steps:
        before, spec = spec, cuts.Cut(spec, [step]).spec
        known = step.layout if type(step) is _Strided else None
        layout = known or (layout and cuts.located(step, before, spec, layout))
    return layout


def _layout(x: Cell) -> tuple[int, tuple[int, ...]] | None:
    """In elements. None if `x` is dense in an array of its own, or if no strides describe it."""
    path = strided_path(x)
    if path is None or (layout := _placed(path)) is None or layout.offset is None:
        return None
    offset, strides = layout.offset, layout.strides
    if path.spec.kind == "c":
        return offset // 2, tuple([stride // 2 for stride in strides])
    return offset, strides


def odd_strides(x: Cell) -> tuple[int, ...] | None:
    """None for most of the tensors that are dense and row-major."""
    layout = _layout(x)
    return layout and layout[1]


def offset_and_strides(x: Cell) -> tuple[int, tuple[int, ...]]:
    if layout := _layout(x):
        return layout
    shape = read(x).spec.shape
    return 0, tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def laid_out(x: Cell, order: Sequence[int] | None = None) -> Tensor:
    """A copy of `x` whose axes lie in this order, the slowest first. It costs nothing."""
    value = own_elements(x)
    copy = as_array(wrap(value))
    if order is not None:
        spec, key = value.spec, (value.spec, "laid out", order)
        if (outer := cuts.known.get(key)) is None:
            whole = spec.like(tuple([spec.shape[axis] for axis in order]))
            outer = cuts.remember(key, whole, [cuts.transposed(map(order.index, range(spec.ndim)))])
        place_of(copy).outer = outer
    return copy


def reshaped_view(x: Cell, shape: Sequence[int]) -> Tensor:
    """A view, whatever the strides."""
    spec, shape = read(x).spec, tuple(shape)
    key = spec, "reshape", shape
    return view_of(x, cuts.known.get(key) or cuts.remember(key, spec, [cuts.reshaped(shape)]))


def _addresses(shape: Sequence[int], offset: int, strides: Sequence[int]) -> np.ndarray:
    steps = [np.arange(count) * int(step) for count, step in zip(shape, strides, strict=True)]
    return np.asarray(sum(np.ix_(*steps), int(offset)), np.int64)


def strided_view(x: Cell, shape: Sequence[int], offset: int, strides: Sequence[int]) -> Tensor:
    """The elements at these places in the memory that `x` is a part of."""
    root = root_of(x) if _layout(x) else x
    spec = read(root).spec
    held, wanted = (
        _addresses(spec.shape, *offset_and_strides(root)),
        _addresses(shape, offset, strides),
    )
    if offset < 0 or any(stride < 0 for stride in strides):
        raise RuntimeError("as_strided: neither the offset nor a stride may be negative")
    positions = np.full(max(held.max(initial=0), wanted.max(initial=0)) + 1, -1)
    positions[held] = np.arange(spec.size).reshape(held.shape)
    if (root is not x and spec.dtype != read(x).spec.dtype) or (positions[wanted] < 0).any():
        raise RuntimeError("as_strided: these strides lead out of bounds of the tensor's elements")
    gather = _Strided("gather", (), (upload(positions[wanted], spec.device),))
    width = 2 if spec.kind == "c" else 1
    gather.layout = cuts.Layout(width * int(offset), tuple([width * int(n) for n in strides]))
    return view_of(root, cuts.Cut(spec, [cuts.reshaped((spec.size,)), gather]))


def read_only(x: Cell) -> Tensor:
    """A copy that refuses writes, for what would be a view in PyTorch and cannot be one here."""
    copy = laid_out(x)
    cut = cuts.Cut(read(copy).spec, [cuts.Step("identity")])
    cut.is_read_only = True
    return view_of(copy, cut)
