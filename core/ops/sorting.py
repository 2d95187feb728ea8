"""Sorting and searching along the last axis. The order is ascending, with NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Fused, broadcast_batch, promote_all
from plugrad.engine.op import Op
from plugrad.engine.spec import Spec
from plugrad.ops.indexing import pick_along_axis

if TYPE_CHECKING:
    from plugrad import Tensor


def _ordered(x: Spec) -> Spec:
    if x.kind == "c":
        raise TypeError("complex numbers have no order; take abs() or real() first")
    return x.like()


# Stable: equal elements keep their order.
argsort: Op = Op(
    "argsort",
    lambda x: _ordered(x).like(dtype=dtypes.int64),
    batch=lambda batched, x: argsort(x),
    host_fallback=True,
)

sort: Op = Fused(
    "sort",
    lambda x: pick_along_axis(x, argsort(x), x.ndim - 1),
    infer=_ordered,
    batch=lambda batched, x: sort(x),
)


def argsort_descending(x: Tensor) -> Tensor:
    """Reversing twice keeps ties in order, and unlike negation suits every dtype."""
    return x.shape[-1] - 1 - pg.flip(argsort(pg.flip(x, -1)), -1)


# The first `k` results of a stable argsort, ascending or from the `largest`.
top_k: Op = Fused(
    "top_k",
    lambda x, k, largest: (argsort_descending if largest else argsort)(x)[..., :k],
    infer=lambda x, k, largest: _ordered(x).like((*x.shape[:-1], k), dtypes.int64),
    batch=lambda batched, x, **params: top_k(x, **params),
)


def _batch_search(batched: Sequence[bool], rows: Tensor, values: Tensor, side: str) -> Tensor:
    if rows.ndim == 1 and not batched[0]:
        return searchsorted(rows, values.flatten(), side=side).reshape(values.shape)
    return searchsorted(*broadcast_batch(batched, [rows, values]), side=side)


# Where each of `values[..., :]` belongs in the sorted `rows[..., :]`. The leading axes are equal.
searchsorted: Op = Op(
    "searchsorted",
    lambda rows, values, side: _ordered(values).like(dtype=dtypes.int64),
    promote=promote_all,
    batch=_batch_search,
    host_fallback=True,
)
