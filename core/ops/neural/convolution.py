"""Convolution, as three bilinear ops that are one another's transposes.

They relate an input `x` of shape (N, C, *space), a weight `w` of shape (O, C / groups, *size)
and an output `y` of shape (N, O, *positions). Each computes one of them from the other two.
All take `stride`, `dilation`, `groups`, and `padding` as a (before, after) pair per axis.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import plugrad as pg
from plugrad.engine.spec import Shape, Spec
from plugrad.ops.rounding import Product
from plugrad.ops.slicing import Window, take_slice, unslice, whole
from plugrad.ops.windows import fold, unfold

if TYPE_CHECKING:
    from plugrad import Tensor


class _Layout(NamedTuple):
    """The geometry of a convolution, and the matrices that make it a product."""

    size: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    groups: int

    def padded(self, shape: Shape) -> tuple[Shape, Window]:
        """The shape of the padded input, and where in it the input lies."""
        axes = list(zip(shape[2:], self.padding, strict=True))
        return (
            (*shape[:2], *(length + sum(pair) for length, pair in axes)),
            (*whole(shape[:2]), *((pair[0], length, 1) for length, pair in axes)),
        )

    def windows(self) -> dict[str, Shape]:
        return {"size": self.size, "stride": self.stride, "dilation": self.dilation}

    def positions(self, shape: Shape) -> Shape:
        space = self.padded(shape)[0][2:]
        axes = zip(space, self.size, self.stride, self.dilation, strict=True)
        counts = tuple((n - gap * (extent - 1) - 1) // step + 1 for n, extent, step, gap in axes)
        if any(count < 1 for count in counts):
            raise ValueError(
                f"a kernel of size {self.size} with dilation {self.dilation} does not fit in an "
                f"input of size {space}, padding included"
            )
        return counts

    def matrices(self, x: Tensor, row_axes: int = 1) -> Tensor:
        """(N, C, ...) as (N, [groups,] rows, positions). The first `row_axes` after N are rows."""
        rows, columns = math.prod(x.shape[1 : 1 + row_axes]), math.prod(x.shape[1 + row_axes :])
        return x.reshape((x.shape[0], *self._group_axis(), rows // self.groups, columns))

    def patches(self, x: Tensor) -> Tensor:
        shape, window = self.padded(x.shape)
        if shape != x.shape:
            x = unslice(x, shape=shape, windows=(window,))
        return self.matrices(unfold(x, **self.windows()), 1 + len(self.size))

    def across_examples(self) -> _Layout:
        """The same convolution for one example whose first axis of space is the batch."""
        size, stride, dilation = ((1, *axes) for axes in (self.size, self.stride, self.dilation))
        return _Layout(size, stride, ((0, 0), *self.padding), dilation, self.groups)

    def filters(self, w: Tensor) -> Tensor:
        return w.reshape((*self._group_axis(), w.shape[0] // self.groups, math.prod(w.shape[1:])))

    def _group_axis(self) -> Shape:
        return (self.groups,) if self.groups > 1 else ()


def _infer(x: Spec, w: Spec, **params: Any) -> Spec:
    layout = _Layout(w.shape[2:], **params)
    channels = w.shape[1] * layout.groups
    if w.shape[0] % layout.groups:
        raise ValueError(f"{w.shape[0]} output channels do not split into {layout.groups} groups")
    if x.shape[1] != channels:
        raise ValueError(
            f"a weight of shape {w.shape} in {layout.groups} group(s) needs an input with "
            f"{channels} channels on axis 1, not one of shape {x.shape}"
        )
    return x.like((x.shape[0], w.shape[0], *layout.positions(x.shape)))


def _decompose(x: Tensor, w: Tensor, **params: Any) -> Tensor:
    layout = _Layout(w.shape[2:], **params)
    y = layout.filters(w) @ layout.patches(x)
    return y.reshape((x.shape[0], w.shape[0], *layout.positions(x.shape)))


convolution: Product = Product(
    "convolution",
    _infer,
    lambda g, x, w, **params: (
        input_grad(g, pg.conj(w), shape=x.shape[1:], **params),
        weight_grad(pg.conj(x), g, size=w.shape[2:], **params),
    ),
    decomposition=_decompose,
)


def _decompose_input_grad(y: Tensor, w: Tensor, shape: Shape, **params: Any) -> Tensor:
    layout = _Layout(w.shape[2:], **params)
    padded, window = layout.padded((y.shape[0], *shape))
    patches = layout.filters(w).mT @ layout.matrices(y)
    patches = patches.reshape((*padded[:2], *layout.size, *y.shape[2:]))
    x = fold(patches, shape=padded, **layout.windows())
    return x if padded[1:] == shape else take_slice(x, window=window)


# Also known as the transposed convolution. `shape` is that of one example of `x`.
input_grad: Product = Product(
    "convolution_input_grad",
    lambda y, w, shape, **params: y.like((y.shape[0], *shape)),
    lambda g, y, w, shape, **params: (
        convolution(g, pg.conj(w), **params),
        weight_grad(g, pg.conj(y), size=w.shape[2:], **params),
    ),
    decomposition=_decompose_input_grad,
)


def _weight_shape(x: Shape, y: Shape, size: Shape, groups: int, **params: Any) -> Shape:
    return (y[1], x[1] // groups, *size)


def _decompose_weight_grad(x: Tensor, y: Tensor, **params: Any) -> Tensor:
    layout = _Layout(**params)
    shape = _weight_shape(x.shape, y.shape, **params)
    # A gradient for each example is quick to sum, unless they would outgrow the patches.
    if x.shape[0] > 1 and y.shape[1] // layout.groups > math.prod(y.shape[2:]):
        x, y = (pg.swapaxes(each, 0, 1)[None] for each in (x, y))
        layout = layout.across_examples()
    per_example = layout.matrices(y) @ layout.patches(x).mT
    return pg.sum(per_example, axis=0).reshape(shape)


weight_grad: Product = Product(
    "convolution_weight_grad",
    lambda x, y, **params: x.like(_weight_shape(x.shape, y.shape, **params)),
    lambda g, x, y, size, **params: (
        input_grad(pg.conj(y), g, shape=x.shape[1:], **params),
        convolution(pg.conj(x), g, **params),
    ),
    decomposition=_decompose_weight_grad,
)
