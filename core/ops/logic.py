"""Comparisons, bit operations and selection."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, overload

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import apply
from plugrad.engine.dtypes import DType
from plugrad.engine.kinds import Binary, Elementwise, Unary
from plugrad.engine.operands import ArrayLike
from plugrad.engine.spec import Spec, common_dtype

if TYPE_CHECKING:
    from plugrad import Tensor

_Comparison = functools.partial(Binary, arity=2, result=lambda dtype: dtypes.bool_)

equal: Binary = _Comparison("equal", doc="x == y.")
not_equal: Binary = _Comparison("not_equal", decomposition=lambda x, y: ~equal(x, y), doc="x != y.")
less: Binary = _Comparison("less", takes="biuf", doc="x < y.")
less_equal: Binary = _Comparison("less_equal", takes="biuf", doc="x <= y.")

bitwise_and: Binary = Binary("bitwise_and", arity=2, takes="biu", doc="x & y.")
bitwise_or: Binary = Binary("bitwise_or", arity=2, takes="biu", doc="x | y.")
bitwise_xor: Binary = Binary("bitwise_xor", arity=2, takes="biu", doc="x ^ y.")
bitwise_invert: Unary = Unary("bitwise_invert", takes="biu", doc="~x.")
bitwise_left_shift: Binary = Binary(
    "bitwise_left_shift", arity=2, takes="iu", doc="x << y. Shifting out every bit gives 0."
)
bitwise_right_shift: Binary = Binary(
    "bitwise_right_shift", arity=2, takes="iu", doc="x >> y, keeping the sign."
)


def _promote_branches(condition: Spec, x: Spec, y: Spec) -> list[DType]:
    dtype = common_dtype(x, y)
    if x.weak and y.weak:
        dtype = dtypes.promote([dtypes.bool_], [dtype])
    return [dtypes.bool_, dtype, dtype]


class _Where(Elementwise):
    @overload
    def __call__(self, condition: ArrayLike, /) -> tuple[Tensor, ...]: ...
    @overload
    def __call__(
        self, condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /, *, out: None = None
    ) -> Tensor: ...
    def __call__(
        self, condition: ArrayLike, x1: Any = None, x2: Any = None, /, *, out: None = None
    ) -> Tensor | tuple[Tensor, ...]:
        if out is not None:
            raise self._no_out()
        if x1 is None or x2 is None:
            if x1 is not x2:
                raise TypeError("where: give both x1 and x2, or neither")
            return pg.nonzero(condition)
        return apply(self, (condition, x1, x2))


where: _Where = _Where(
    "where",
    None,
    lambda t, out, condition, x, y: where(condition, t, 0),
    lambda t, out, condition, x, y: where(condition, 0, t),
    promote=_promote_branches,
    selects=True,
    doc="x1 where `condition` holds, else x2, and the other adds exactly zero to the gradient. "
    "Given only `condition`, it is `nonzero`.",
)
