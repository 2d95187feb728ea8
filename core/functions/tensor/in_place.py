"""The operators and methods that overwrite a Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, overload

import plugrad as pg
from plugrad.engine import dtypes, turns
from plugrad.engine.aliasing import writes
from plugrad.engine.aliasing.copies import as_in_pytorch, is_scalar
from plugrad.engine.cell import read
from plugrad.engine.context import ROOT, current
from plugrad.engine.dispatch import apply_binary
from plugrad.engine.op import Op
from plugrad.engine.operands import ArrayLike
from plugrad.functions import indexing
from plugrad.functions.pytorch.keywords import as_flag, axis_or_dim
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.functions.sorting import ValuesAndIndices


def _augmented(x: Any, function: Callable[..., Tensor], other: ArrayLike) -> Any:
    """The body of an operator such as `+=`."""
    old = x._value
    if not old.spec.ndim and is_scalar(x):
        return NotImplemented  # so Python takes `x = x + other`
    if x._scope is ROOT and x._place is None and isinstance(function, Op) and current().is_plain:
        new = apply_binary(function, x, other)._value
        # If no other thread has come near, nothing more is needed, and none can come meanwhile.
        is_alone = not turns.queue and x._value is old and x._scope is ROOT
        if is_alone and new.spec is old.spec and old.node is None:
            x._value = new
            return x
    del old  # or the array could not change in place
    return writes.as_writer((x,), _combine, x, function, other)


def _combine(x: Any, function: Callable[..., Tensor], *args: Any) -> Any:
    """Overwrite `x` with `function(x, *args)`."""
    result = function(x, *args)
    spec, made, name = x._spec, result._spec, function.__name__
    if made.shape != spec.shape:
        raise ValueError(f"{name}: cannot write shape {result.shape} into shape {spec.shape}")
    if dtypes.RANK[made.kind] > dtypes.RANK[spec.kind]:
        raise TypeError(
            f"{name}: cannot write {result.dtype.name} into {spec.dtype.name} in place; "
            "write x = x + y rather than x += y"
        )
    writes.store(x, read(result if made.dtype == spec.dtype else result.astype(spec.dtype)))
    return x


def scaled(other: ArrayLike, alpha: complex) -> ArrayLike:
    if alpha == 1:
        return other
    return other * alpha if isinstance(other, int | float | complex) else pg.multiply(other, alpha)


class InPlace(Protocols):
    """The part of Tensor that writes."""

    __slots__ = ()

    def __setitem__(self: Any, key: Any, value: ArrayLike) -> None:
        writes.as_writer((self,), indexing.set_item, self, key, value)

    def __iadd__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.add, other)

    def __isub__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.subtract, other)

    def __imul__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.multiply, other)

    def __itruediv__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.divide, other)

    def __ifloordiv__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.floor_divide, other)

    def __imod__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.remainder, other)

    def __ipow__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.pow, other)

    def __imatmul__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.matmul, other)

    def __iand__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.bitwise_and, other)

    def __ior__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.bitwise_or, other)

    def __ixor__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.bitwise_xor, other)

    def __ilshift__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.bitwise_left_shift, other)

    def __irshift__(self, other: ArrayLike) -> Self:
        return _augmented(self, pg.bitwise_right_shift, other)

    def _write_back(self: Any, function: Callable[..., Tensor], *args: Any) -> Any:
        """The body of a method of PyTorch's kind: overwrite this with `function(self, *args)`."""
        if self._spec.weak:  # it stands for a Python float
            return function(self, *args)
        as_in_pytorch(self)
        return writes.as_writer((self,), _combine, self, function, *args)

    def _overwrite(self: Any, new: Tensor) -> Any:
        """The same, for a method that does not read the old elements."""
        as_in_pytorch(self)
        return self._update(new)

    def add_(self, other: ArrayLike, *, alpha: complex = 1) -> Self:
        """Add `alpha * other` in place."""
        return self._write_back(pg.add, scaled(other, alpha))

    def sub_(self, other: ArrayLike, *, alpha: complex = 1) -> Self:
        """Subtract `alpha * other` in place."""
        return self._write_back(pg.subtract, scaled(other, alpha))

    def mul_(self, other: ArrayLike) -> Self:
        """Multiply by `other` in place."""
        return self._write_back(pg.multiply, other)

    def div_(self, other: ArrayLike, *, rounding_mode: str | None = None) -> Self:
        """Divide by `other` in place. `rounding_mode` is as for `div`."""
        if rounding_mode is not None:
            return self._write_back(lambda x, y: pg.div(x, y, rounding_mode=rounding_mode), other)
        return self._write_back(pg.divide, other)

    def clip_(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Self:
        """Limit the elements to [min, max] in place."""
        return self._write_back(pg.clip, min, max)

    clamp_ = clip_

    def copy_(self: Any, source: ArrayLike, non_blocking: bool = False) -> Tensor:
        """Overwrite the elements with `source`, broadcast and cast to fit."""
        spec = self._spec
        fitted = pg.asarray(source, dtype=spec.dtype, device=spec.device)
        return self._overwrite(pg.broadcast_to(fitted, spec.shape).clone())

    def fill_(self: Any, value: ArrayLike) -> Tensor:
        """Set every element to `value`."""
        return self._overwrite(pg.full_like(self, value))

    def zero_(self) -> Tensor:
        """Set every element to zero."""
        return self.fill_(0)

    @overload
    def sort(self, axis: int = -1, *, stable: bool = True) -> None: ...
    @overload
    def sort(
        self, *, dim: int, descending: bool = False, stable: bool = True
    ) -> ValuesAndIndices: ...
    @overload
    def sort(
        self, axis: int = -1, descending: bool = ..., *, stable: bool = True
    ) -> ValuesAndIndices: ...
    def sort(
        self: Any,
        axis: int = -1,
        descending: bool | None = None,
        *,
        stable: bool = True,
        dim: int | None = None,
    ) -> ValuesAndIndices | None:
        """Sort in place, as NumPy's method does. `plugrad.sort` returns a sorted copy.

        With `dim` or `descending` it is PyTorch's, which returns the values and their indices.
        """
        if dim is None and descending is None:
            self._update(pg.sort(self, axis.__index__()))
            return None
        axis = axis if dim is None else axis_or_dim(axis, dim, -1)
        return pg.sort(self, axis, as_flag("sort", "descending", descending))
