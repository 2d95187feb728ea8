"""PyTorch's Tensor methods that reshape, cut and pick."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.aliasing import cuts
from plugrad.engine.aliasing.views import strides_of, view_of
from plugrad.engine.cell import read
from plugrad.engine.operands import ArrayLike
from plugrad.functions.arguments import (
    AxisLike,
    ShapeLike,
    as_ints,
    as_tensors,
    gather_ints,
    is_sequence,
    normalize_axis,
)
from plugrad.functions.pytorch.unused import Format, check_unused
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor


def _cuts_every(length: int, size: int) -> list[int]:
    """`range` would fix free sizes, where only the number of parts need be."""
    multiples = (number * length for number in itertools.count(1))
    return list(itertools.takewhile(lambda cut: cut < size, multiples))


class TorchShapes(Protocols):
    """The part of Tensor that has PyTorch's names for shapes and indexing."""

    __slots__ = ()

    def dim(self) -> int:
        """The number of axes."""
        return read(self).spec.ndim

    def numel(self) -> int:
        """The number of elements."""
        return read(self).spec.size

    def contiguous(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor, or a copy where PyTorch would make one."""
        if unused:
            check_unused("contiguous", unused, Format)
        is_dense = strides_of(self) is None
        return pg.asarray(self, copy=None if is_dense else True)

    def view(self, *shape: ShapeLike) -> Tensor:
        """The same as `reshape`."""
        return pg.reshape(self, gather_ints(shape))

    def permute(self, *dims: ShapeLike) -> Tensor:
        """Reorder the axes."""
        return pg.permute_dims(self, gather_ints(dims))

    def unsqueeze(self, dim: int) -> Tensor:
        """Insert an axis of length 1."""
        return pg.expand_dims(self, dim)

    def expand(self, *sizes: ShapeLike, implicit: bool = False) -> Tensor:
        """Broadcast to `sizes`, where -1 keeps the length of an existing axis."""
        shape, old = list(gather_ints(sizes)), read(self).spec.shape
        for axis in range(-min(len(shape), len(old)), 0):
            if shape[axis] == -1:
                shape[axis] = old[axis]
        return pg.broadcast_to(self, shape)

    def chunk(self, chunks: int, dim: int = 0) -> list[Tensor]:
        """Cut into at most `chunks` parts, all of one length except perhaps the last."""
        spec = read(self).spec
        size = spec.shape[normalize_axis(dim, spec.ndim, "chunk")]
        if chunks < 1:
            raise ValueError(f"chunk: needs at least one part, got {chunks}")
        length = -(-size // chunks)
        return pg.split(self, _cuts_every(length, size) if size else chunks, dim)

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        """The slices along `dim`."""
        return pg.unstack(self, axis=dim)

    def gather(self, dim: int, index: ArrayLike, *, sparse_grad: bool = False) -> Tensor:
        """`plugrad.take_along_axis`, except that `index` is not broadcast."""
        spec = read(self).spec
        dim = normalize_axis(dim, spec.ndim, "gather")
        index = as_tensors([self, index])[1]
        corner = [slice(None if i == dim else n) for i, n in enumerate(index.shape[: spec.ndim])]
        return pg.take_along_axis(pg.asarray(self)[tuple(corner)], index, dim)

    def view_as(self, other: Tensor) -> Tensor:
        """Reshape to the shape of `other`."""
        return pg.reshape(self, other.shape)

    reshape_as = view_as

    def expand_as(self, other: Tensor) -> Tensor:
        """Broadcast to the shape of `other`."""
        return pg.broadcast_to(self, other.shape)

    def tile(self, *dims: ShapeLike) -> Tensor:
        """The whole tensor so many times along each axis: PyTorch's `repeat`."""
        return pg.tile(self, gather_ints(dims))

    def repeat_interleave(
        self, repeats: ArrayLike, dim: int | None = None, *, output_size: int | None = None
    ) -> Tensor:
        """Each element along `dim` several times in a row: NumPy's `repeat`."""
        return pg.repeat(self, repeats, dim)

    def roll(self, shifts: ShapeLike, dims: AxisLike = None) -> Tensor:
        """Shift elements along `dims`, wrapping around."""
        return pg.roll(self, shifts, dims)

    def index_select(self, dim: int, index: ArrayLike) -> Tensor:
        """The slices at `index` along `dim`."""
        return pg.take(self, pg.ravel(as_tensors([self, index])[1]), dim)

    def masked_select(self, mask: ArrayLike) -> Tensor:
        """The elements where `mask` is true, as a vector."""
        x, mask = pg.broadcast_arrays(self, mask)
        return x[pg.asarray(mask, dtypes.bool_)]

    def t(self) -> Tensor:
        """The transpose of a matrix."""
        if (spec := read(self).spec).ndim > 2:
            raise ValueError(f"t: shape {spec.shape} has more than two axes; use .mT")
        return pg.transpose(self)

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Tensor:
        """Replace one axis by several."""
        shape = read(self).spec.shape
        dim = normalize_axis(dim, len(shape), "unflatten")
        return pg.reshape(self, (*shape[:dim], *sizes, *shape[dim + 1 :]))

    def narrow(self, dim: int, start: int, length: int) -> Tensor:
        """`length` elements along `dim`, from `start`."""
        x = pg.asarray(self)
        dim = normalize_axis(dim, x.ndim, "narrow")
        first = start + x.shape[dim] if start < 0 else start
        if not 0 <= first <= first + length <= x.shape[dim]:
            raise IndexError(f"narrow: {length} from {start} do not fit axis {dim} of {x.shape}")
        return x[(*[slice(None)] * dim, slice(first, first + length))]

    def split(self, split_size: ShapeLike, dim: int = 0) -> tuple[Tensor, ...]:
        """Cut into parts of this length, or these lengths. `plugrad.split` is NumPy's.

        >>> [part.tolist() for part in pg.arange(5).split(2)]
        [[0, 1], [2, 3], [4]]
        """
        shape, lengths = read(self).spec.shape, as_ints(split_size)
        size = shape[normalize_axis(dim, len(shape), "split")]
        if is_sequence(split_size) and sum(lengths) == size and min(lengths, default=-1) >= 0:
            return tuple(pg.split(self, list(itertools.accumulate(lengths[:-1])), dim))
        if is_sequence(split_size) or lengths[0] < 1:
            raise ValueError(f"split: cannot cut an axis of {size} into lengths of {split_size}")
        return tuple(pg.split(self, _cuts_every(lengths[0], size), dim))

    def unfold(self, dimension: int, size: int, step: int) -> Tensor:
        """Windows of `size` every `step` along an axis. Their elements form a new last axis."""
        x = pg.asarray(self)
        axis = normalize_axis(dimension, x.ndim, "unfold")
        if not 0 <= size <= x.shape[axis] or step < 1:
            raise ValueError(f"unfold: windows of {size} every {step} do not fit {x.shape[axis]}")
        starts = pg.arange(0, x.shape[axis] - size + 1, step, device=x.device)
        rows = read(starts[:, None] + pg.arange(size, device=x.device))
        to_front = cuts.transposed([axis, *range(axis), *range(axis + 1, x.ndim)])
        windows = view_of(
            x, cuts.Cut(x._spec, [to_front, cuts.Step("gather", (), (rows,), (step, 1))])
        )
        return pg.moveaxis(windows, (0, 1), (axis, -1))
