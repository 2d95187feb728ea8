"""Matrices that are held as small integers, with a scale for each 32 in a row.

int8 has one to a byte. uint8 has two of 4 bits, in two's complement, the first in the low bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import batching, context, dtypes
from plugrad.engine.dtypes import DType
from plugrad.engine.kinds import Fused, total
from plugrad.engine.spec import Spec
from plugrad.ops.precision import cast, widened
from plugrad.ops.rounding import OfProducts, round_to

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.plan import Plan

GROUP = 32


def _matrix(integers: Spec, scales: Spec) -> tuple[int, ...]:
    """The shape that they stand for."""
    per_byte = {dtypes.int8: 1, dtypes.uint8: 2}.get(integers.dtype)
    if per_byte is None or scales.kind != "f":
        raise TypeError(f"expected int8 or uint8, and float scales; got {integers} and {scales}")
    shape = (*integers.shape[:-1], integers.shape[-1] * per_byte)
    if shape != (*scales.shape[:-1], scales.shape[-1] * GROUP):
        raise ValueError(f"{scales} is not one scale for every {GROUP} numbers of {integers}")
    return shape


def _decompose_dequantize(integers: Tensor, scales: Tensor, dtype: DType) -> Tensor:
    if integers.dtype == dtypes.uint8:
        bits = integers.astype(dtypes.int32)
        integers = (pg.stack([bits & 15, bits >> 4], axis=-1) ^ 8) - 8
    wide = dtypes.accumulator_of(dtype)
    groups = integers.astype(wide).reshape((*scales.shape, GROUP)) * cast(scales, wide)[..., None]
    return cast(groups, dtype).reshape((*scales.shape[:-1], scales.shape[-1] * GROUP))


dequantize = Fused(
    "dequantize",
    _decompose_dequantize,
    infer=lambda integers, scales, dtype: scales.like(_matrix(integers, scales), dtype),
)


def _infer(x: Spec, integers: Spec, scales: Spec, transposed: bool) -> Spec:
    depth, columns = _matrix(integers, scales)[:: -1 if transposed else 1]
    if x.ndim != 2 or x.shape[1] != depth:
        raise ValueError(f"shapes {x.shape} and {(depth, columns)} do not align")
    return x.like((x.shape[0], columns))


def _decompose(x: Tensor, integers: Tensor, scales: Tensor, transposed: bool) -> Tensor:
    """`autocast` rounds only `x`: integer dot products could not round the weight again."""
    precisions = context.current().autocast
    if precisions is not None and (precision := precisions.on(x.device)) is not None:
        x = round_to(x, precision=precision)
    weight = dequantize(integers, scales, dtype=x.dtype)
    with context.changed(autocast=None):
        return x @ (weight.mT if transposed else weight)


def _jvp(tangents: Sequence[Any], out: Tensor, *operands: Tensor, **params: Any) -> Any:
    (of_x, _, of_scales), (x, integers, scales) = tangents, operands
    pairs = [(a, b) for a, b in ((of_x, scales), (x, of_scales)) if a is not None and b is not None]
    return total(quantized_matmul(a, integers, b, **params) for a, b in pairs)


def _vjp(g: Tensor, out: Tensor, *operands: Tensor, transposed: bool) -> list[Tensor | None]:
    x, integers, scales = operands
    of_weight = widened(g.mT @ x if transposed else x.mT @ g)
    terms = of_weight * dequantize(integers, pg.ones_like(scales), dtype=of_weight.dtype)
    of_scales = pg.sum(terms.reshape((*scales.shape, GROUP)), axis=-1)
    return [quantized_matmul(g, integers, scales, transposed=not transposed), None, of_scales]


def _batch(batched: Sequence[bool], *operands: Tensor, transposed: bool) -> Tensor:
    x, integers, scales = operands
    if any(batched[1:]):
        decompose = functools.partial(quantized_matmul.decompose, params={"transposed": transposed})
        return batching.map_flat(lambda *each: decompose(each), operands, batched)[0][0]
    rows = quantized_matmul(x.flatten(0, 1), integers, scales, transposed=transposed)
    return rows.reshape((*x.shape[:2], rows.shape[1]))


class _WithFixedWidths(OfProducts):
    def with_sizes(self, plan: Plan, change: Callable[[int], Any]) -> Any:
        (rows, depth), *others = (spec.shape for spec in plan.inputs)
        return ((change(rows), depth), *others), plan.frozen_params


# A matrix `x` times the one that the other two stand for, or times its transpose.
quantized_matmul: OfProducts = _WithFixedWidths(
    "quantized_matmul",
    _decompose,
    infer=_infer,
    promote=lambda *specs: [spec.dtype for spec in specs],
    jvp=_jvp,
    vjp=_vjp,
    batch=_batch,
)
