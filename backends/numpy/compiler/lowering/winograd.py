"""A 3 x 3 convolution in fewer multiplications (Winograd, 1980; Lavin and Gray, 2016).

Tiles of the image and the filters are evaluated as polynomials at a few points. For each pair of
points, one matrix product sums over the channels. Interpolation then gives a tile of the result,
and sums directly those of its elements that rounding may have swamped.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from plugrad._sizes import rounded_up, typical
from plugrad.backends.fusion.padding import with_border
from plugrad.backends.fusion.strided import Buffer, Shape, View
from plugrad.backends.fusion.tasks import Call, Product
from plugrad.backends.numpy.compiler.kernels.products import PER_CYCLE
from plugrad.backends.numpy.compiler.lowering.images import Images, Padding, in_space
from plugrad.backends.numpy.compiler.shared import MOST_LANES

_MIN_CHANNELS = 64
_PER_PIXEL, _PER_WEIGHT = 0.35, 2.5  # cycles for each transformed element
_PER_KEPT_WEIGHT = 0.6  # one that is transformed ahead of the call, and only read
_PAIRED_SPEED = 2.4  # of direct sums in bfloat16, whose tiles are also busier than these


class _Direct(NamedTuple):
    """The plain sums for squares of results. The axes before these are those of the squares."""

    factors: View  # (rows, columns, *three summed axes)
    vectors: View  # (*three summed axes, channels)
    wanted: View  # (rows, columns)


class Tiling:
    """Tiles of `size` x `size` results, from the given points and infinity."""

    def __init__(self, *points: float) -> None:
        self.span = len(points) + 1  # of a tile of the image
        self.size = self.span - 2
        others = [np.delete(points, n) for n in range(len(points))]
        scales = [[np.prod(point - rest)] for point, rest in zip(points, others, strict=True)]
        self.of_image = np.array(
            [*([*np.poly(rest)[::-1], 0] for rest in others), np.poly(points)[::-1]]
        )
        self.of_filter = np.vstack([np.vander(points, 3, True) / scales, np.eye(3)[-1]])
        self.of_result = np.vstack([np.vander(points, self.size, True), np.eye(self.size)[-1]])

    def counts(self, result: Shape) -> Shape:
        return tuple((length + self.size - 1) // self.size for length in result[2:])

    def _spare(self, length: int) -> int:
        """How far the last tile reaches beyond it."""
        return rounded_up(length, self.size) - length

    def cycles(self, result: Shape, weight: Shape, is_steady: bool) -> float:
        tiles, (outputs, inputs) = result[0] * math.prod(self.counts(result)), weight[:2]
        per_weight = tiles / PER_CYCLE + (_PER_KEPT_WEIGHT if is_steady else _PER_WEIGHT)
        return self.span**2 * (
            outputs * inputs * per_weight + tiles * (outputs + inputs) * _PER_PIXEL
        )

    def correlate(self, images: Images, x: View, w: View, shape: Shape, padding: Padding) -> View:
        (outputs, inputs), dtype = w.shape[:2], x.buffer.dtype
        filters = self._filter_room(inputs, outputs, dtype)
        weight = _by_output(images, w)
        _transform(images, self.of_filter, filters, weight)
        padded = self._padded(images, x, shape, padding)
        tiles = self._image_tiles(images, padded)
        products = View.empty((*tiles.shape[:-1], outputs), dtype)
        images.block.tasks.append(
            Product(_by_point(products), _by_point(tiles), _by_point(filters))
        )
        whole = [count * self.size for count in self.counts(shape)]
        out, stack = images.empty((*shape[:2], *whole), dtype), tiles.shape[:3]
        inside = _ones((1, 1, *shape[2:]), dtype)
        wanted = with_border(images.block, View.empty((1, 1, *whole), dtype), inside, [0] * 4)
        corners = self._tiles(wanted, self.size)
        batch, *between, down, across, channel = self._tiles(padded, self.span).strides
        direct = _Direct(
            padded._replace(
                shape=(*stack, self.size, self.size, 3, 3, inputs),
                strides=(batch, *between, down, across, down, across, channel),
            ),
            weight.transpose([1, 2, 0, 3]).broadcast((*stack, 3, 3, inputs, outputs)),
            corners._replace(
                shape=(*stack, *corners.shape[3:5]), strides=(0, *corners.strides[1:5])
            ),
        )
        _transform(images, self.of_result.T, self._tiles(out, self.size), products, direct)
        return in_space(out, [(0, length, 1) for length in shape[2:]])

    def weight_grad(self, images: Images, x: View, y: View, padding: Padding) -> View:
        """The transpose of `correlate` in the weight."""
        (batch, outputs, *space), inputs, dtype = y.shape, x.shape[1], x.buffer.dtype
        padded = self._padded(images, x, y.shape, padding)
        tiles = self._image_tiles(images, padded)
        whole = images.padded(y, [(0, self._spare(length)) for length in space], True)
        products = View.empty((*tiles.shape[:-1], outputs), dtype)
        _transform(images, self.of_result, products, self._tiles(whole, self.size))
        filters = self._filter_room(inputs, outputs, dtype)
        images.block.tasks.append(
            Product(_by_point(filters), _by_point(tiles).mT, _by_point(products))
        )
        total = View.empty((inputs, 3, 3, outputs), dtype)
        pixels = in_space(whole, [(0, length, 1) for length in space]).transpose([0, 2, 3, 1])
        windows = padded.unfold((batch, inputs, 3, 3, *space), (1, 1), (1, 1))
        direct = _Direct(
            windows.transpose([1, 2, 3, 0, 4, 5]),
            pixels.broadcast((inputs, *pixels.shape)),
            _ones((inputs, 3, 3), dtype),
        )
        _transform(images, self.of_filter.T, total, filters, direct)
        return total.transpose([3, 0, 1, 2])

    def _filter_room(self, inputs: int, outputs: int, dtype: np.dtype[Any]) -> View:
        """(inputs, span, span, outputs), with a matrix for each pair of points."""
        pitch = inputs * outputs + MOST_LANES  # or they would share sets of the cache
        shape, strides = (
            (inputs, self.span, self.span, outputs),
            (outputs, self.span * pitch, pitch, 1),
        )
        return View(Buffer(dtype, self.span**2 * pitch), shape, strides)

    def _tiles(self, image: View, span: int) -> View:
        """(N, *counts, span, span, C)"""
        counts = [(length - span) // self.size + 1 for length in image.shape[2:]]
        tiles = image.unfold((*image.shape[:2], span, span, *counts), (self.size,) * 2, (1, 1))
        return tiles.transpose([0, 4, 5, 2, 3, 1])

    def _padded(self, images: Images, x: View, result: Shape, padding: Padding) -> View:
        pairs = zip(padding, result[2:], strict=True)
        widths = [(before, after + self._spare(length)) for (before, after), length in pairs]
        return images.padded(x, widths, by_pixel=True)

    def _image_tiles(self, images: Images, padded: View) -> View:
        tiles = self._tiles(padded, self.span)
        out = View.empty(tiles.shape, padded.buffer.dtype)
        _transform(images, self.of_image, out, tiles)
        return out


# These points lose a quarter as much to rounding in the larger tiles as the usual 0, 1 and 2.
_TILINGS = Tiling(0, 1, -1), Tiling(0, 0.625, -0.625, 1.5, -1.5)


def tiling(
    result: Shape, weight: Shape, dtype: np.dtype[Any], is_steady: bool, is_paired: bool
) -> Tiling | None:
    """The quickest for a plain convolution, or None if it is better done directly."""
    if weight[2:] != (3, 3) or dtype != np.float32 or any(n < _MIN_CHANNELS for n in weight[:2]):
        return None
    result, weight = tuple(map(typical, result)), tuple(map(typical, weight))
    costs = {each: each.cycles(result, weight, is_steady) for each in _TILINGS}
    best = min(costs, key=costs.__getitem__)
    speed = PER_CYCLE * (_PAIRED_SPEED if is_paired else 1)
    direct = math.prod(weight) * (math.prod(result) / result[1] / speed + 0.4)
    return best if costs[best] < 0.85 * direct else None


def _by_output(images: Images, w: View) -> View:
    """A copy as (inputs, 3, 3, outputs), with adjacent outputs. A flipped weight stays flipped."""
    steps = [-1 if stride < 0 else 1 for stride in w.strides[2:]]
    window = [(2 * (step < 0), 3, step) for step in steps]
    copy = images.block.copy(in_space(w, window).transpose([1, 2, 3, 0]))
    return copy.window([(0, w.shape[1], 1), *window, (0, w.shape[0], 1)])


def _by_point(view: View) -> View:
    """(..., span, span, C) as a matrix for each pair of points."""
    *outer, span, _, channels = view.shape
    merged = view.reshape((math.prod(outer), span * span, channels))
    assert merged is not None
    return merged.transpose([1, 0, 2])


def _initializer(numbers: np.ndarray) -> str:
    return "{" + ",".join(number.hex() for number in numbers.tolist()) + "}"


def _ones(shape: Shape, dtype: np.dtype[Any]) -> View:
    return View.constant(np.ones((), dtype)).broadcast(shape)


def _transform(
    images: Images, matrix: np.ndarray, out: View, squares: View, direct: _Direct | None = None
) -> None:
    """`out = matrix @ square @ matrix.T`, for operands shaped (..., rows, columns, channels)."""
    rows = ",".join(map(_initializer, matrix))
    macros = f"TO={len(matrix)}", f"FROM={len(matrix.T)}", f"MATRIX={{{rows}}}"
    flags = ("REDO=1", f"WEIGHTS={_initializer(abs(matrix).max(0))}") if direct else ()
    cycles = max(out.typical_size, squares.typical_size) * _PER_PIXEL
    inputs = [squares, *(direct or ())]
    images.block.tasks.append(
        Call("winograd", [out], inputs, len(out.shape) - 3, cycles, macros=(*macros, *flags))
    )
