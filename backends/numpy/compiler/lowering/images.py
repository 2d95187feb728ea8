"""Views of images, shaped (N, C, *space), that the convolutions share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plugrad._sizes import is_free, rounded_up
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.padding import with_border
from plugrad.backends.fusion.strided import Shape, View
from plugrad.backends.numpy.compiler.lowering.transposing import transposing_copy
from plugrad.backends.numpy.compiler.shared import MOST_LANES

Padding = tuple[tuple[int, int], ...]


def channels_last(ndim: int) -> list[int]:
    return [0, *range(2, ndim), 1]


def flipped(view: View, axes: Iterable[int]) -> View:
    turned = set(axes)
    return view.window(
        [(n - 1, n, -1) if axis in turned else (0, n, 1) for axis, n in enumerate(view.shape)]
    )


def in_space(view: View, window: Iterable[tuple[int, int, int]]) -> View:
    """A window on the axes of space."""
    return view.window([(0, view.shape[0], 1), (0, view.shape[1], 1), *window])


class Images:
    """Makes images for a `block`. A padded one serves both a convolution and its gradient."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._padded: dict[tuple[View, Padding, bool, bool], View] = {}
        self._by_output: dict[View, View] = {}

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> View:
        """One with its channels innermost."""
        return self.block.rotated_empty(shape, dtype, channels_last(len(shape)))

    def padded(
        self,
        x: View,
        padding: Sequence[tuple[int, int]],
        by_pixel: bool = False,
        precision: np.dtype[Any] | None = None,
    ) -> View:
        """`x` with zeros around it, or cropped by a negative width.

        With `by_pixel` its channels are adjacent. Otherwise they lie as they did. For a product in
        half `precision` they are adjacent too, and a copy has that dtype and an even count of them.
        """
        crops = [(max(0, -before), max(0, -after)) for before, after in padding]
        x = in_space(x, [(a, n - a - b, 1) for n, (a, b) in zip(x.shape[2:], crops, strict=True)])
        widths = tuple((max(0, before), max(0, after)) for before, after in padding)
        by_pixel = by_pixel or precision is not None or (x.strides[1] == 1 and x.shape[1] > 1)
        if not any(map(any, widths)) and (x.strides[1] == 1 or not by_pixel):
            return self.block.in_memory(x)
        key = x, widths, by_pixel, precision is None
        if key not in self._padded or x.buffer.role in ("carried", "swapped"):
            narrow = x if precision is None else self.block.mapped("astype", x, precision)
            self._padded[key] = self._bordered(narrow, widths, by_pixel, precision is not None)
        return self._padded[key]

    def _bordered(self, x: View, widths: Padding, by_pixel: bool, in_pairs: bool) -> View:
        (batch, channels, *space), dtype = x.shape, x.buffer.dtype
        outer = [n + sum(pair) for n, pair in zip(space, widths, strict=True)]
        if by_pixel:
            if in_pairs and not is_free(channels):
                channels += channels % 2
            # Pixels a multiple of 512 bytes apart would fall into a few sets of the cache.
            is_crowded = is_free(channels) or channels % (128 << in_pairs) == 0
            room = channels + (MOST_LANES << in_pairs) * is_crowded
            if not is_free(channels) and channels > MOST_LANES:
                room = rounded_up(room, MOST_LANES)  # so that no vector straddles two cache lines
            out = self.empty((batch, room, *outer), dtype)
            out = out._replace(shape=(batch, channels, *outer))
        else:
            out = View.empty((batch, channels, *outer), dtype)
        return with_border(self.block, out, x, [0, 0, *(before for before, _ in widths)])

    def by_output(self, w: View, precision: np.dtype[Any]) -> View:
        """A weight in a copy whose outputs are adjacent. It too serves a convolution's gradient."""
        if w not in self._by_output or w.buffer.role in ("carried", "swapped"):
            source = w.transpose([*range(1, len(w.shape)), 0])
            copy = View.empty(source.shape, precision)
            if call := transposing_copy(copy, source):
                self.block.tasks.append(call)
            else:
                copy = self.block.copy(source)
            self._by_output[w] = copy.transpose([len(w.shape) - 1, *range(len(w.shape) - 1)])
        return self._by_output[w]
