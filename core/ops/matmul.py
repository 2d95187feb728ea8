"""The matrix product of two stacks of matrices of equal rank, whose stack axes broadcast."""

from __future__ import annotations

import plugrad as pg
from plugrad.engine.kinds import Bilinear, align_batch
from plugrad.engine.op import Op
from plugrad.engine.spec import Spec, broadcast_shapes


def _infer(x: Spec, y: Spec) -> Spec:
    return x.like((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]))


matmul: Op = Bilinear(
    "matmul",
    _infer,
    lambda g, x, y: (matmul(g, pg.conj(y).mT), matmul(pg.conj(x).mT, g)),
    batch=lambda batched, x, y: pg.matmul(*align_batch(batched, [x, y])),
)
