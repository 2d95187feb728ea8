"""A Tensor's methods that copy, convert, rearrange and multiply."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import plugrad as pg
from plugrad.engine.aliasing import copies, cuts
from plugrad.engine.aliasing.views import View, path_of, strides_of, view_of
from plugrad.engine.cell import read
from plugrad.engine.dispatch import apply_unary
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.engine.plugins.selection import sort_targets
from plugrad.engine.spec import Device
from plugrad.functions.arguments import AxisLike, ShapeLike, gather_ints, normalize_axis
from plugrad.functions.pytorch.unused import Format, check_unused
from plugrad.functions.tensor.protocols import Protocols
from plugrad.ops import conversion

if TYPE_CHECKING:
    from plugrad import Tensor


class ArrayMethods(Protocols):
    """The part of Tensor that mirrors the other array functions."""

    __slots__ = ()

    def clone(self, **unused: Unpack[Format]) -> Tensor:
        """A copy that keeps its history. That of a slice does not keep the whole array alive."""
        if unused:
            check_unused("clone", unused, Format)
        is_part = type(self._scope) is View and path_of(self)[1].is_part
        copy = apply_unary(conversion.materialize if is_part else conversion.identity, self)
        return copies.of_same_kind(copy, self)

    copy = clone

    def reshape(self, *shape: ShapeLike) -> Tensor:
        """The same elements in another shape, which may be spread over the arguments."""
        return pg.reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[arg-type]

    def flatten(self: Any, start_dim: int | None = None, end_dim: int = -1) -> Tensor:
        """Merge the axes from `start_dim` to `end_dim`: by default all, into a copy."""
        shape = self.shape or (1,)
        start, end = (normalize_axis(x, len(shape), "flatten") for x in (start_dim or 0, end_dim))
        if start > end:
            raise ValueError(f"flatten: the first axis, {start}, comes after the last, {end}")
        merged = math.prod(shape[start : end + 1])
        shape = (*shape[:start], merged, *shape[end + 1 :])
        is_detached = type(self._scope) is View and self._scope.is_detached
        if (start_dim, end_dim) != (None, -1) or is_detached:  # NumPy has neither
            return pg.reshape(self, shape)
        key = (self._spec, "reshape", shape)
        cut = cuts.known.get(key) or cuts.remember(key, key[0], [cuts.reshaped(shape)])
        is_dense = strides_of(self) is None
        return copies.linked_copy(self, cut) if is_dense else pg.reshape(self.clone(), shape)

    def transpose(self, *axes: Any) -> Tensor:
        """Swap two axes given as bare integers. Any other form permutes, as in NumPy.

        >>> x = pg.ones((2, 3, 4))
        >>> x.transpose(0, 1).shape, x.transpose((2, 0, 1)).shape, x.transpose().shape
        ((3, 2, 4), (4, 2, 3), (4, 3, 2))
        """
        if len(axes) == 2:
            return pg.swapaxes(self, *axes)
        is_packed = len(axes) == 1 and not hasattr(axes[0], "__index__")
        return pg.transpose(self, axes[0] if is_packed else axes or None)

    def ravel(self) -> Tensor:
        """The elements in one axis, in row-major order."""
        return pg.ravel(self)

    def squeeze(self, axis: AxisLike = None, *, dim: AxisLike = None) -> Tensor:
        """Remove axes of length 1: those given, or all."""
        return pg.squeeze(self, axis, dim=dim)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Exchange two axes."""
        return pg.swapaxes(self, axis1, axis2)

    def flip(self, axis: AxisLike = None, *more: int, dims: AxisLike = None) -> Tensor:
        """Reverse the order of the elements along `axis`. As in PyTorch, it is a copy."""
        axis = gather_ints((axis, *more)) if more else axis
        return pg.flip(self, axis, dims=dims).clone()

    def repeat(self, repeats: ArrayLike, axis: int | None = None, *more: int) -> Tensor:
        """Each element along `axis` several times in a row. Three counts or more tile."""
        if more:
            counts = gather_ints((repeats, axis, *more))
            if len(counts) < (ndim := read(self).spec.ndim):
                raise ValueError(f"repeat: {counts} has no count for each of {ndim} axes")
            return pg.tile(self, counts)
        return pg.repeat(self, repeats, axis)

    def take(self, indices: ArrayLike, axis: int | None = None) -> Tensor:
        """The elements at `indices` along `axis`, or in the flattened tensor."""
        return pg.take(self, indices, axis)

    @overload
    def nonzero(self, *, as_tuple: Literal[True] = True) -> tuple[Tensor, ...]: ...
    @overload
    def nonzero(self, *, as_tuple: Literal[False]) -> Tensor: ...
    def nonzero(self, *, as_tuple: bool = True) -> Any:
        """The indices of the non-zero elements: a tensor for each axis, or else a row each."""
        return pg.nonzero(self) if as_tuple else pg.nonzero(self, as_tuple=False)

    def searchsorted(
        self, values: ArrayLike, side: str = "left", sorter: ArrayLike | None = None
    ) -> Tensor:
        """Where each of `values` would be inserted to keep this vector sorted."""
        return pg.searchsorted(self, values, side, sorter)

    def diagonal(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, *, dim1: int = 0, dim2: int = 1
    ) -> Tensor:
        """The elements where `axis2`'s index is `axis1`'s plus `offset`, as a new last axis."""
        return pg.diagonal(self, offset, axis1, axis2, dim1=dim1, dim2=dim2)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
    ) -> Tensor:
        """The sum of `diagonal`."""
        return pg.trace(self, offset, axis1, axis2, dtype)

    def tril(self, k: int = 0, *, diagonal: int = 0) -> Tensor:
        """This tensor with zeros above the `k`-th diagonal of its last two axes."""
        return pg.tril(self, k, diagonal=diagonal)

    def triu(self, k: int = 0, *, diagonal: int = 0) -> Tensor:
        """This tensor with zeros below the `k`-th diagonal of its last two axes."""
        return pg.triu(self, k, diagonal=diagonal)

    def dot(self, other: ArrayLike) -> Tensor:
        """NumPy's `dot`: sums over the last axis of this and the last but one of `other`."""
        return pg.dot(self, other)

    def matmul(self, other: ArrayLike) -> Tensor:
        """x @ other."""
        return pg.matmul(self, other)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return read(self).spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return read(self).spec.size * self.itemsize

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        spec = read(self).spec
        if (cut := cuts.known.get((spec, "T"))) is None:
            cut = cuts.remember((spec, "T"), spec, [cuts.transposed(range(spec.ndim)[::-1])])
        return view_of(self, cut) if spec.ndim else copies.part_of(self, cut)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return pg.matrix_transpose(self)

    def astype(
        self, dtype: DTypeLike, *, copy: bool = True, device: Device | str | None = None
    ) -> Tensor:
        """This tensor in another dtype. Complex to real keeps the real part."""
        return pg.astype(self, dtype, copy=copy, device=device)

    def to(
        self,
        *targets: Tensor | Device | DTypeLike,
        backend: str | None = None,
        device: Device | str | None = None,
        dtype: DTypeLike = None,
        non_blocking: bool = False,
        copy: bool = False,
        **unused: Unpack[Format],
    ) -> Tensor:
        """This tensor on another backend or device, or in another dtype. Gradients flow back.

        A positional target is a backend's name, a device, a dtype, or a tensor to be like.
        `non_blocking` changes nothing.

        >>> pg.ones(2).to("numpy", pg.float32)
        tensor([1., 1.], dtype=float32)
        """
        if unused:
            check_unused("to", unused, Format)
        backend, device, dtype = sort_targets(targets, backend, device, dtype)
        return pg.asarray(self, dtype=dtype, backend=backend, device=device, copy=copy or None)

    def to_device(self, device: Device | str, /, *, stream: Any = None) -> Tensor:
        """The Array API's name for `to(device=device)`."""
        if stream is not None:
            raise ValueError("to_device: streams are not supported")
        return self.to(device=device)

    def cpu(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor on the CPU: on its own backend if that has one, otherwise on numpy."""
        if unused:
            check_unused("cpu", unused, Format)
        return self.to(device="cpu")

    def gpu(self, id: int = 0) -> Tensor:
        """This tensor on a GPU: on its own backend if that has one, otherwise on cupy."""
        return self.to(device=f"gpu:{id}")
