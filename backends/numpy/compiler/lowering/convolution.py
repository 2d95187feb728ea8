"""Convolution and its gradients as products over windows of the image, with no im2col buffer.

Results have their channels innermost, which is where a tile's vectors lie.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from plugrad._sizes import largest, rounded_up, same, typical
from plugrad.backends.fusion.block import is_long_sum
from plugrad.backends.fusion.padding import with_border
from plugrad.backends.fusion.strided import Shape, View
from plugrad.backends.fusion.tasks import Apply, Call, Product
from plugrad.backends.numpy.compiler.kernels.products import PER_CYCLE
from plugrad.backends.numpy.compiler.lowering import winograd
from plugrad.backends.numpy.compiler.lowering.images import (
    Images,
    Padding,
    channels_last,
    flipped,
    in_space,
)
from plugrad.backends.numpy.compiler.shared import MOST_LANES, TAP_AXES
from plugrad.extend import Plan

OPS = ("convolution", "convolution_input_grad", "convolution_weight_grad")
_MAX_PHASES = 8
_PER_PIXEL = 8  # taps' worth of time that a depthwise result takes besides
_LONG_ROW = 256  # pixels


class _Steps(NamedTuple):
    stride: Shape
    dilation: Shape
    groups: int
    precision: Any = None  # that its products round to

    def tiling(self, result: Shape, weight: Shape, operand: View) -> winograd.Tiling | None:
        """Winograd's, if it pays. It works in float32, also on operands that have been rounded."""
        buffer, is_paired = operand.buffer, self.precision is not None
        if {*self.stride, *self.dilation, self.groups} != {1} or (
            is_paired and not buffer.is_steady
        ):
            return None
        return winograd.tiling(result, weight, buffer.dtype, buffer.is_steady, is_paired)


def _weight_shape(plan: Plan) -> Shape:
    return (plan.outputs[0] if plan.op.name == "convolution_weight_grad" else plan.inputs[1]).shape


def is_depthwise(plan: Plan) -> bool:
    return _is_depthwise(_weight_shape(plan), plan.params["groups"])


def can_lower(plan: Plan) -> bool:
    """Whether there are channels enough to fill vectors. If not, positions do, through im2col."""
    name, params = plan.op.name, plan.params
    if name not in OPS or plan.outputs[0].kind != "f":
        return False
    groups, (outputs, inputs, *size) = params["groups"], _weight_shape(plan)
    columns = outputs // groups
    if name == "convolution_input_grad":
        if math.prod(params["stride"]) > _MAX_PHASES:
            return False
        columns = inputs
    if outputs == groups and inputs == 1:
        return groups >= MOST_LANES and len(size) <= TAP_AXES and not is_long_sum(math.prod(size))
    return columns >= MOST_LANES


def lower(images: Images, plan: Plan, operands: Sequence[View], precision: Any) -> View:
    params, shape = plan.params, plan.outputs[0].shape
    steps = _Steps(params["stride"], params["dilation"], params["groups"], precision)
    first, second = operands
    lowerings = dict(zip(OPS, (_forward, _input_grad, _weight_grad), strict=True))
    return lowerings[plan.op.name](images, first, second, shape, params["padding"], steps)


def _is_depthwise(weight: Shape, groups: int) -> bool:
    return weight[:2] == (groups, 1)


def _forward(
    images: Images, x: View, w: View, shape: Shape, padding: Padding, steps: _Steps
) -> View:
    if tiling := steps.tiling(shape, w.shape, w):
        x, w = (images.block.rounded(each, steps.precision) for each in (x, w))
        return tiling.correlate(images, x, w, shape, padding)
    out = images.empty(shape, x.buffer.dtype)
    if _is_depthwise(w.shape, steps.groups):
        _correlate_depthwise(images, out, images.padded(x, padding, by_pixel=True), w, steps)
        return out
    x = images.padded(x, padding, precision=steps.precision)
    w = _for_pairs(images, w, steps)
    if steps.groups > 1:
        x = _first_channels(x, steps.groups * w.shape[1])
    elif not same(x.shape[1], w.shape[1]):  # it has gained one, of zeros
        order = [*range(1, len(shape)), 0]
        even = View.empty_in_order((w.shape[0], x.shape[1], *w.shape[2:]), w.buffer.dtype, order)
        w = with_border(images.block, even, w, [0] * len(shape))
    _contract(images, out, x, _filters(w, steps.groups), steps)
    return out


def _first_channels(x: View, count: int) -> View:
    return x._replace(shape=(x.shape[0], count, *x.shape[2:]))


def _for_pairs(images: Images, w: View, steps: _Steps) -> View:
    """Pairs are of two channels, and a weight has its taps between those."""
    return (
        w
        if steps.precision is None or math.prod(w.shape[2:]) == 1
        else images.by_output(w, steps.precision)
    )


def _in_groups(view: View, axis: int, groups: int) -> View:
    """`view` with `axis` cut into groups, which become a new first axis."""
    own = view.shape[axis] // groups
    shape = (groups, *view.shape[:axis], own, *view.shape[axis + 1 :])
    return view._replace(shape=shape, strides=(own * view.strides[axis], *view.strides))


def _windows(x: View, size: Shape, positions: Shape, steps: _Steps) -> View:
    """(N, *positions, C, *size)"""
    rank = len(size)
    windows = x.unfold((*x.shape[:2], *size, *positions), steps.stride, steps.dilation)
    return windows.transpose([0, *range(2 + rank, 2 + 2 * rank), *range(1, 2 + rank)])


def _pixels(y: View, groups: int) -> View:
    """(groups, N, *positions, channels)"""
    return _in_groups(y.transpose(channels_last(len(y.shape))), len(y.shape) - 1, groups)


def _filters(w: View, groups: int) -> View:
    """(groups, inputs, *size, outputs)"""
    return _in_groups(w, 0, groups).transpose([0, *range(2, len(w.shape) + 1), 1])


def _contract(images: Images, out: View, x: View, filters: View, steps: _Steps) -> None:
    """`out` = the convolution of `x`, which is padded already."""
    size, positions = filters.shape[2:-1], out.shape[2:]
    windows = _in_groups(_windows(x, size, positions, steps), 1 + len(size), steps.groups)
    # The weight is packed quickest from front to back.
    filters = images.block.in_memory(filters)
    backwards = [n for n, stride in enumerate(filters.strides[2:-1]) if stride < 0]
    filters = flipped(filters, (2 + n for n in backwards))
    windows = flipped(windows, (3 + len(size) + n for n in backwards))
    if steps.precision is not None:  # the channels come last, so that they pair up
        taps, first = range(2, 2 + len(size)), 1 + len(size)
        filters = filters.transpose([0, *taps, 1, first + 1])
        windows = windows.transpose([*range(first + 1), *(first + n for n in taps), first + 1])
    target = _pixels(out, steps.groups)
    images.block.tasks.append(Product(target, windows, filters, steps.precision))


def _correlate_depthwise(images: Images, out: View, x: View, w: View, steps: _Steps) -> None:
    """A call for each row of pixels."""
    size, rank, channels = w.shape[2:], len(w.shape) - 2, w.shape[0]
    windows = _windows(x, size, out.shape[2:], steps)
    windows = windows.transpose([*range(1 + rank), *range(2 + rank, 2 + 2 * rank), 1 + rank])
    stack, spare = windows.shape[:rank], TAP_AXES - rank
    windows = windows._replace(
        shape=(*windows.shape[: 1 + rank], *[1] * spare, *windows.shape[1 + rank :]),
        strides=(*windows.strides[: 1 + rank], *[0] * spare, *windows.strides[1 + rank :]),
    )
    taps = View.empty((*size, rounded_up(channels, MOST_LANES)), w.buffer.dtype)
    taps = taps._replace(shape=(*size, channels))
    images.block.store(taps, w._replace(shape=taps.shape, strides=(*w.strides[2:], w.strides[0])))
    rows = View(taps.buffer, (math.prod(size), channels), taps.strides[-2:])
    inputs = [windows, rows.broadcast((*stack, *rows.shape))]
    cycles = out.typical_size * (typical(math.prod(size)) + _PER_PIXEL) / PER_CYCLE
    pieces = largest([1, out.shape[-1] // _LONG_ROW])
    pixels = out.transpose(channels_last(len(out.shape)))
    images.block.tasks.append(Call("depthwise", [pixels], inputs, rank, cycles, pieces))


class _Phase(NamedTuple):
    """Along one axis, the inputs that lie alike between strides, and the taps that meet them."""

    inputs: tuple[int, int, int]  # a window
    taps: tuple[int, int, int]  # another, from the last tap to the first
    first: int  # the output at which that last tap meets the first of the inputs
    gap: int  # between the outputs of one input

    @property
    def end(self) -> int:
        return self.first + self.inputs[1] + (self.taps[1] - 1) * self.gap


def _phases(length: int, size: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    phases, common = [], math.gcd(stride, dilation)
    for start in range(min(stride, length)):
        taps = [k for k in range(size) if (start + before - k * dilation) % stride == 0]
        if taps:
            inputs = start, (length - start + stride - 1) // stride, stride
            first = (start + before - taps[-1] * dilation) // stride
            window = taps[-1], len(taps), -(stride // common)
            phases.append(_Phase(inputs, window, first, dilation // common))
    return phases


def _input_grad(
    images: Images, y: View, w: View, shape: Shape, padding: Padding, steps: _Steps
) -> View:
    """For each phase, a convolution of `y` with a stride of 1."""
    dtype, befores = y.buffer.dtype, [before for before, _ in padding]
    axes = list(map(_phases, shape[2:], w.shape[2:], steps.stride, steps.dilation, befores))
    out = images.empty(shape, dtype)
    if math.prod(sum(phase.inputs[1] for phase in axis) for axis in axes) < math.prod(shape[2:]):
        images.block.clear(out)
    spans = [
        (min((p.first for p in axis), default=0), max((p.end for p in axis), default=0))
        for axis in axes
    ]
    if any(end <= 0 or first >= n for (first, end), n in zip(spans, y.shape[2:], strict=True)):
        images.block.clear(out)  # every window lies in the padding
        return out
    widths = tuple((-first, end - n) for (first, end), n in zip(spans, y.shape[2:], strict=True))
    turned = w.transpose([1, 0, *range(2, len(shape))])
    if tiling := steps.tiling(shape, turned.shape, w):
        y, turned = (images.block.rounded(each, steps.precision) for each in (y, turned))
        return tiling.correlate(images, y, flipped(turned, (2, 3)), shape, widths)

    by_channel = _is_depthwise(w.shape, steps.groups)
    padded = _first_channels(images.padded(y, widths, by_channel, steps.precision), y.shape[1])
    w = _for_pairs(images, w, steps)
    for phase in itertools.product(*axes):
        part, taps = in_space(out, (p.inputs for p in phase)), in_space(w, (p.taps for p in phase))
        pairs = zip(phase, spans, strict=True)
        source = in_space(
            padded, [(p.first - first, p.end - p.first, 1) for p, (first, _) in pairs]
        )
        unit = steps._replace(stride=(1,) * len(phase), dilation=tuple(p.gap for p in phase))
        if by_channel:
            _correlate_depthwise(images, part, source, taps, unit)
        else:
            order = [0, 1, *range(3, len(shape) + 1), 2]
            _contract(
                images, part, source, _in_groups(taps, 0, steps.groups).transpose(order), unit
            )
    return out


def _weight_grad(
    images: Images, x: View, y: View, shape: Shape, padding: Padding, steps: _Steps
) -> View:
    block, dtype, rank = images.block, x.buffer.dtype, len(shape) - 2
    if steps.precision is None and (tiling := steps.tiling(y.shape, shape, y)):
        return block.copy(tiling.weight_grad(images, x, y, padding))
    by_channel = _is_depthwise(shape, steps.groups)
    channels, x = x.shape[1], images.padded(x, padding, by_channel, steps.precision)
    x = x if steps.groups == 1 else _first_channels(x, channels)  # or its runs would be broken
    y = images.padded(y, [(0, 0)] * rank, by_pixel=True)
    windows = _windows(x, shape[2:], y.shape[2:], steps)
    if by_channel:
        return block.copy(_depthwise_weight_grad(images, windows, y, shape))
    roomy = (shape[0], x.shape[1] // steps.groups, *shape[2:])
    total = View.empty_in_order(roomy, dtype, [*range(1, rank + 2), 0])
    pixels, taps = range(1, 2 + rank), range(2, 2 + rank)
    # The rows of a tile are to be adjacent in the image.
    rows: Sequence[int] = [*taps, 1] if x.strides[1] == 1 else [1, *taps]
    left = _in_groups(windows, 1 + rank, steps.groups)
    left = left.transpose([0, *(rank + 1 + axis for axis in rows), *pixels])
    out = _filters(total, steps.groups).transpose([0, *rows, rank + 2])
    block.tasks.append(Product(out, left, _pixels(y, steps.groups), steps.precision))
    return block.copy(_first_channels(total, shape[1]))


def _depthwise_weight_grad(images: Images, windows: View, y: View, shape: Shape) -> View:
    """A sum for each row of pixels, then one over those, which keeps it accurate."""
    block, dtype, rank = images.block, y.buffer.dtype, len(shape) - 2
    windows = windows.transpose([*range(1 + rank), *range(2 + rank, 2 + 2 * rank), 1 + rank])
    pixels = y.transpose(channels_last(rank + 2))
    spread = (*pixels.strides[:-1], *[0] * rank, 1)
    factors = windows, pixels._replace(shape=windows.shape, strides=spread)
    rows = View.empty((*windows.shape[:rank], 1, *windows.shape[rank + 1 :]), dtype)
    block.add_loop(rows.broadcast(windows.shape), Apply("multiply", factors, dtype, {}), "add")
    total = block.reduce(rows, tuple(range(rank)), "add")
    return block.reshape(total, (1, *shape[2:], shape[0])).transpose([rank + 1, *range(rank + 1)])
