"""The operators and methods that overwrite a Tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast, overload

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.operands import ArrayLike
from plugrad.engine.references import is_unnamed
from plugrad.functions import indexing
from plugrad.functions.pytorch.keywords import as_flag, axis_or_dim
from plugrad.functions.tensor import views
from plugrad.functions.tensor.lost_writes import WAYS_OUT
from plugrad.functions.tensor.protocols import Protocols

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.functions.sorting import ValuesAndIndices

Operator = TypeVar("Operator", bound=Callable[..., Any])


def _combined(function: Callable[..., Tensor], x: Any, *args: Any) -> Any:
    """`function(x, *args)` in the shape and dtype of `x`, ready to be written back."""
    if x._writes_through:
        x._catch_up()
    result, spec, name = function(x, *args), x._spec, function.__name__
    if spec.weak:
        return result
    made = result._spec
    if made.shape != spec.shape:
        raise ValueError(f"{name}: cannot write shape {result.shape} into shape {spec.shape}")
    if dtypes.RANK[made.kind] > dtypes.RANK[spec.kind]:
        raise TypeError(
            f"{name}: cannot write {result.dtype.name} into {spec.dtype.name} in place; "
            "write x = x + y rather than x += y"
        )
    return result if made.dtype == spec.dtype else result.astype(spec.dtype)


def _augmented(combine: Operator) -> Operator:
    """An operator such as `+=`, from the method that computes what it writes."""

    @functools.wraps(combine)
    def operator(self: Any, other: Any) -> Any:
        # The temporary of `x[i] += v` is about to be assigned, so it needs no write of its own.
        is_copy = self._place is not None and not (self._writes_through or views.is_view(self))
        is_temporary = is_copy and is_unnamed(self)
        result = combine(self, other)
        # A weak tensor stands for a Python float, which `+=` replaces.
        return result if is_temporary or self._spec.weak else self._update(result)

    return cast(Operator, operator)


def scaled(other: ArrayLike, alpha: complex) -> ArrayLike:
    if alpha == 1:
        return other
    return other * alpha if isinstance(other, int | float | complex) else pg.multiply(other, alpha)


class InPlace(Protocols):
    """The part of Tensor that writes."""

    __slots__ = ()
    _writes_through = False

    def __setitem__(self: Any, key: Any, value: ArrayLike) -> None:
        if not self._writes_through and is_unnamed(self) and not views.is_view(self):
            raise TypeError(
                "this assignment would be lost: x[i][j] = v writes to a temporary copy, so write "
                f"x[i, j] = v. {WAYS_OUT}"
            )
        if self._writes_through:
            self._catch_up()
            changed = self.clone()
            indexing.set_item(changed, key, value)
            self._update(changed)
        else:
            indexing.set_item(self, key, value)

    @_augmented
    def __iadd__(self, other: ArrayLike) -> Self:
        return _combined(pg.add, self, other)

    @_augmented
    def __isub__(self, other: ArrayLike) -> Self:
        return _combined(pg.subtract, self, other)

    @_augmented
    def __imul__(self, other: ArrayLike) -> Self:
        return _combined(pg.multiply, self, other)

    @_augmented
    def __itruediv__(self, other: ArrayLike) -> Self:
        return _combined(pg.divide, self, other)

    @_augmented
    def __ifloordiv__(self, other: ArrayLike) -> Self:
        return _combined(pg.floor_divide, self, other)

    @_augmented
    def __imod__(self, other: ArrayLike) -> Self:
        return _combined(pg.remainder, self, other)

    @_augmented
    def __ipow__(self, other: ArrayLike) -> Self:
        return _combined(pg.pow, self, other)

    @_augmented
    def __imatmul__(self, other: ArrayLike) -> Self:
        return _combined(pg.matmul, self, other)

    @_augmented
    def __iand__(self, other: ArrayLike) -> Self:
        return _combined(pg.bitwise_and, self, other)

    @_augmented
    def __ior__(self, other: ArrayLike) -> Self:
        return _combined(pg.bitwise_or, self, other)

    @_augmented
    def __ixor__(self, other: ArrayLike) -> Self:
        return _combined(pg.bitwise_xor, self, other)

    @_augmented
    def __ilshift__(self, other: ArrayLike) -> Self:
        return _combined(pg.bitwise_left_shift, self, other)

    @_augmented
    def __irshift__(self, other: ArrayLike) -> Self:
        return _combined(pg.bitwise_right_shift, self, other)

    def _write_back(self: Any, function: Callable[..., Tensor], *args: Any) -> Any:
        """The body of a method of PyTorch's kind: overwrite this with `function(self, *args)`."""
        result = _combined(function, self, *args)
        return result if self._spec.weak else self._update(result, as_torch=True)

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
        return self._update(pg.broadcast_to(fitted, spec.shape), as_torch=True)

    def fill_(self: Any, value: ArrayLike) -> Tensor:
        """Set every element to `value`."""
        return self._update(pg.full_like(self, value), as_torch=True)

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
