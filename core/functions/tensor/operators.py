"""A Tensor's operators, but for those that write."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.cell import read
from plugrad.engine.dispatch import apply_binary, apply_unary
from plugrad.engine.op import Op
from plugrad.engine.operands import ArrayLike
from plugrad.functions import indexing
from plugrad.functions.tensor.protocols import Protocols
from plugrad.ops.arithmetic import absolute, add, divide, multiply, negative, remainder, subtract
from plugrad.ops.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    less,
    less_equal,
    not_equal,
)

if TYPE_CHECKING:
    from plugrad import Tensor

_NOT_OPERANDS = (type(None), str, bytes, dict, type, type(Ellipsis), slice)


def _yield_to(other: Any, error: TypeError) -> Any:
    """Let `other` try, if it has NumPy's mark for that."""
    if getattr(other, "__array_ufunc__", True) is None:
        return NotImplemented
    raise error


def _apply(op: Op, x1: Any, x2: Any) -> Tensor:
    """`op(x1, x2)`, written out: calling an object costs more than calling a function."""
    try:
        return apply_binary(op, x1, x2)
    except TypeError as error:
        return _yield_to(x1 if isinstance(x2, Protocols) else x2, error)


class Operators(Protocols):
    """The part of Tensor that Python's syntax calls."""

    __slots__ = ()

    def __add__(self, other: ArrayLike) -> Tensor:
        return _apply(add, self, other)

    def __radd__(self, other: ArrayLike) -> Tensor:
        return _apply(add, other, self)

    def __sub__(self, other: ArrayLike) -> Tensor:
        return _apply(subtract, self, other)

    def __rsub__(self, other: ArrayLike) -> Tensor:
        return _apply(subtract, other, self)

    def __mul__(self, other: ArrayLike) -> Tensor:
        return _apply(multiply, self, other)

    def __rmul__(self, other: ArrayLike) -> Tensor:
        return _apply(multiply, other, self)

    def __truediv__(self, other: ArrayLike) -> Tensor:
        return _apply(divide, self, other)

    def __rtruediv__(self, other: ArrayLike) -> Tensor:
        return _apply(divide, other, self)

    def __floordiv__(self, other: ArrayLike) -> Tensor:
        try:
            return pg.floor_divide(self, other)
        except TypeError as error:
            return _yield_to(other, error)

    def __rfloordiv__(self, other: ArrayLike) -> Tensor:
        return pg.floor_divide(other, self)

    def __mod__(self, other: ArrayLike) -> Tensor:
        return _apply(remainder, self, other)

    def __rmod__(self, other: ArrayLike) -> Tensor:
        return _apply(remainder, other, self)

    def __pow__(self, other: ArrayLike) -> Tensor:
        try:
            return pg.pow(self, other)
        except TypeError as error:
            return _yield_to(other, error)

    def __rpow__(self, other: ArrayLike) -> Tensor:
        return pg.pow(other, self)

    def __matmul__(self, other: ArrayLike) -> Tensor:
        try:
            return pg.matmul(self, other)
        except TypeError as error:
            return _yield_to(other, error)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return pg.matmul(other, self)

    def __and__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_and, self, other)

    def __rand__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_and, other, self)

    def __or__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_or, self, other)

    def __ror__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_or, other, self)

    def __xor__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_xor, self, other)

    def __rxor__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_xor, other, self)

    def __lshift__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_left_shift, self, other)

    def __rlshift__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_left_shift, other, self)

    def __rshift__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_right_shift, self, other)

    def __rrshift__(self, other: ArrayLike) -> Tensor:
        return _apply(bitwise_right_shift, other, self)

    def __divmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return pg.floor_divide(self, other), remainder(self, other)

    def __rdivmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return pg.floor_divide(other, self), remainder(other, self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if isinstance(other, _NOT_OPERANDS) else equal(self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if isinstance(other, _NOT_OPERANDS) else not_equal(self, other)

    def __lt__(self, other: ArrayLike) -> Tensor:
        return _apply(less, self, other)

    def __le__(self, other: ArrayLike) -> Tensor:
        return _apply(less_equal, self, other)

    def __gt__(self, other: ArrayLike) -> Tensor:
        return _apply(less, other, self)

    def __ge__(self, other: ArrayLike) -> Tensor:
        return _apply(less_equal, other, self)

    def __neg__(self) -> Tensor:
        return apply_unary(negative, self)

    def __pos__(self) -> Tensor:
        return pg.positive(self)

    def __abs__(self) -> Tensor:
        return apply_unary(absolute, self)

    def __invert__(self) -> Tensor:
        return bitwise_invert(self)

    __getitem__: Callable[[Any, Any], Tensor] = indexing.get_item

    def __len__(self) -> int:
        shape = read(self).spec.shape
        if not shape:
            raise TypeError("a 0-d tensor has no length and cannot be iterated; use .item()")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        length = self.__len__()  # `len` would make a number of it
        # Unlike `range`, this does not fix a free length for code that only peeks at the first row.
        rows = itertools.takewhile(lambda index: index < length, itertools.count())
        return (indexing.get_item(self, row) for row in rows)

    def __contains__(self, element: Any) -> bool:
        return bool(pg.any(equal(self, element)))
