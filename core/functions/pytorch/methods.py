"""PyTorch's spellings of Tensor methods, where NumPy does not use the name for something else."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import read
from plugrad.functions.arguments import as_tensors, gather_ints, normalize_axis
from plugrad.functions.tensor.hints import Absent
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.functions.sorting import TopK


class TorchNames(Protocols):
    """The part of Tensor that lets a PyTorch model run as it is written."""

    __slots__ = ()

    if not TYPE_CHECKING:
        at, block_until_ready, cuda, split, type = (Absent() for _ in range(5))

    def dim(self) -> builtins.int:
        """The number of axes."""
        return read(self).spec.ndim

    def numel(self) -> builtins.int:
        """The number of elements."""
        return read(self).spec.size

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a real floating one."""
        return read(self).spec.kind == "f"

    def contiguous(self) -> Tensor:
        """This tensor, or a copy where PyTorch would make one."""
        is_dense = self._place is None or self._place.layout.flags.c_contiguous
        return pg.asarray(self, copy=None if is_dense else True)

    def view(self, *shape: Any) -> Tensor:
        """The same as `reshape`."""
        return pg.reshape(self, gather_ints(shape))

    def permute(self, *dims: Any) -> Tensor:
        """Reorder the axes."""
        return pg.permute_dims(self, gather_ints(dims))

    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """Insert an axis of length 1."""
        return pg.expand_dims(self, dim)

    def expand(self, *sizes: Any) -> Tensor:
        """Broadcast to `sizes`, where -1 keeps the length of an existing axis."""
        shape, old = list(gather_ints(sizes)), read(self).spec.shape
        for axis in range(-min(len(shape), len(old)), 0):
            if shape[axis] == -1:
                shape[axis] = old[axis]
        return pg.broadcast_to(self, shape)

    def chunk(self, chunks: builtins.int, dim: builtins.int = 0) -> list[Tensor]:
        """Cut into at most `chunks` parts, all of one length except perhaps the last."""
        spec = read(self).spec
        size = spec.shape[normalize_axis(dim, spec.ndim, "chunk")]
        if chunks < 1:
            raise ValueError(f"chunk: needs at least one part, got {chunks}")
        length = -(-size // chunks)
        return pg.split(self, range(length, size, length) if size else chunks, dim)

    def unbind(self, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """See `plugrad.unstack`."""
        return pg.unstack(self, axis=dim)

    def gather(self, dim: builtins.int, index: Any) -> Tensor:
        """`plugrad.take_along_axis`, except that `index` is not broadcast."""
        spec = read(self).spec
        dim = normalize_axis(dim, spec.ndim, "gather")
        index = as_tensors([self, index])[1]
        corner = [slice(None if i == dim else n) for i, n in enumerate(index.shape[: spec.ndim])]
        return pg.take_along_axis(pg.asarray(self)[tuple(corner)], index, dim)

    def topk(self, k: builtins.int, dim: builtins.int = -1, largest: builtins.bool = True) -> TopK:
        """See `plugrad.top_k`."""
        return pg.top_k(self, k, dim, largest=largest)

    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        """A copy with `value` wherever `mask` is true."""
        spec = read(self).spec
        return pg.where(mask, pg.asarray(value, spec.dtype, device=spec.device), self)

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        """See `plugrad.clip`."""
        return pg.clip(self, min, max)

    def float(self) -> Tensor:
        """This tensor in float32."""
        return pg.asarray(self, dtypes.float32)

    def double(self) -> Tensor:
        """This tensor in float64."""
        return pg.asarray(self, dtypes.float64)

    def half(self) -> Tensor:
        """This tensor in float16."""
        return pg.asarray(self, dtypes.float16)

    def int(self) -> Tensor:
        """This tensor in int32."""
        return pg.asarray(self, dtypes.int32)

    def long(self) -> Tensor:
        """This tensor in int64."""
        return pg.asarray(self, dtypes.int64)

    def bool(self) -> Tensor:
        """Where this tensor is non-zero."""
        return pg.asarray(self, dtypes.bool_)
