"""The matrix product of two stacks of matrices of equal rank, whose stack axes broadcast."""

from __future__ import annotations

from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import Fused, align_batch
from plugrad.engine.op import Op
from plugrad.engine.spec import Spec, broadcast_shapes, common_dtype
from plugrad.ops.rounding import Product

if TYPE_CHECKING:
    from plugrad import Tensor


def _infer(x: Spec, y: Spec) -> Spec:
    return x.like((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]))


matmul: Op = Product(
    "matmul",
    _infer,
    lambda g, x, y: (matmul(g, pg.conj(y).mT), matmul(pg.conj(x).mT, g)),
    batch=lambda batched, x, y: pg.matmul(*align_batch(batched, [x, y])),
)


def _infer_half(x: Spec, y: Spec) -> Spec:
    return _infer(x.like(x.shape, common_dtype(x, y)), y)


def _decompose_half(x: Tensor, y: Tensor) -> Tensor:
    return matmul(x.astype(pg.float32), y.astype(pg.float32)).astype(common_dtype(x._spec, y._spec))


# In half precision, only the result is rounded. As one op, no operand need be widened in memory.
half_matmul: Op = Fused("half_matmul", _decompose_half, infer=_infer_half)
