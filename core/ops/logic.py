"""Comparisons, bit operations and selection."""

from __future__ import annotations

import functools
import inspect

from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType
from plugrad.engine.kinds import Elementwise
from plugrad.engine.op import Op
from plugrad.engine.spec import Spec, common_dtype

_Comparison = functools.partial(Elementwise, arity=2, result=lambda dtype: dtypes.bool_)

equal: Op = _Comparison("equal", doc="x == y.")
not_equal: Op = _Comparison("not_equal", decomposition=lambda x, y: ~equal(x, y), doc="x != y.")
less: Op = _Comparison("less", takes="biuf", doc="x < y.")
less_equal: Op = _Comparison("less_equal", takes="biuf", doc="x <= y.")

bitwise_and: Op = Elementwise("bitwise_and", arity=2, takes="biu", doc="x & y.")
bitwise_or: Op = Elementwise("bitwise_or", arity=2, takes="biu", doc="x | y.")
bitwise_xor: Op = Elementwise("bitwise_xor", arity=2, takes="biu", doc="x ^ y.")
bitwise_invert: Op = Elementwise("bitwise_invert", takes="biu", doc="~x.")
bitwise_left_shift: Op = Elementwise(
    "bitwise_left_shift", arity=2, takes="iu", doc="x << y. Shifting out every bit gives 0."
)
bitwise_right_shift: Op = Elementwise(
    "bitwise_right_shift", arity=2, takes="iu", doc="x >> y, keeping the sign."
)


def _promote_branches(condition: Spec, x: Spec, y: Spec) -> list[DType]:
    dtype = common_dtype(x, y)
    if x.weak and y.weak:
        dtype = dtypes.promote([dtypes.bool_], [dtype])
    return [dtypes.bool_, dtype, dtype]


where: Op = Elementwise(
    "where",
    None,
    lambda t, out, condition, x, y: where(condition, t, 0),
    lambda t, out, condition, x, y: where(condition, 0, t),
    promote=_promote_branches,
    selects=True,
    doc="where(condition, x, y). The branch not taken adds exactly zero to every derivative.",
)
vars(where)["__signature__"] = inspect.signature(lambda condition, x, y, /: None)  # for help()
