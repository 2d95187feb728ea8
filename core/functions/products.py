"""Matrix products."""

from __future__ import annotations

import math

from plugrad.engine import dtypes
from plugrad.engine.spec import broadcast_shapes
from plugrad.engine.tensor import Tensor
from plugrad.functions.arguments import ArrayLike, as_tensors
from plugrad.ops.matmul import matmul as matmul_op


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 @ x2, in every rank that NumPy takes."""
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        x1, x2 = as_tensors([x1, x2])
    left, right = x1._spec, x2._spec
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[max(-2, -right.ndim)]:
        raise ValueError(f"matmul: shapes {left.shape} and {right.shape} do not align")
    dtype = dtypes.promote_pair(left.dtype, right.dtype)
    if (wide := dtypes.accumulator_of(dtype)) is not dtype:
        return matmul(x1.astype(wide), x2.astype(wide)).astype(dtype)
    if dtype == dtypes.bool_:
        return matmul(x1.astype(dtypes.int64), x2.astype(dtypes.int64)) != 0
    if left.ndim == right.ndim == 2:
        return matmul_op(x1, x2)
    if right.ndim <= 2:
        # One tall product, so that the gradient of x2 is a single product too.
        rows = x1.reshape(math.prod(left.shape[:-1]), left.shape[-1])
        columns = x2 if right.ndim == 2 else x2.reshape(right.size, 1)
        return matmul_op(rows, columns).reshape(left.shape[:-1] + right.shape[1:])
    if left.ndim == 1:
        return matmul(x1.reshape(1, left.size), x2).squeeze(-2)
    try:
        ndim = len(broadcast_shapes(left.shape[:-2], right.shape[:-2])) + 2
    except ValueError:
        raise ValueError(
            f"matmul: shapes {left.shape} and {right.shape} do not broadcast"
        ) from None
    return matmul_op(
        *(x if x.ndim == ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (x1, x2))
    )
