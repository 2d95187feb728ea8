"""Sums, extrema and sorting. ONNX does not say where NaN ranks, so these rules place it."""

from __future__ import annotations

import functools
import math

from plugrad.engine import dtypes
from plugrad.engine.sizes.asking import is_free
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Wire, constant
from plugrad.exporting.onnx.translate import Translator, rule, special_rule
from plugrad.ops.reduction import Axes, reduced_shape


@rule("sum", "long_sum")
def _sum(g: Translator, x: Term, axes: Axes, keepdims: bool) -> Term | Wire:
    shape = reduced_shape(x.shape, axes, keepdims)
    if not x.spec.size:
        return g.full(shape, 0, x.dtype)
    if not axes:
        return x
    if x.spec.kind == "f":
        return g.ReduceSum(x, axes, keepdims=keepdims)
    total = x.wire
    for axis in axes:  # ONNX Runtime's ReduceSum rounds integers past 2⁵³, and saturates
        total = g.Slice(g.CumSum(total, constant(axis), reverse=1), [0], [1], [axis])
    return g.reshape(total, shape)


@special_rule("divide")
def _mean(g: Translator, total: Term, count: Term) -> Wire | None:
    match total:
        case Term("sum" | "long_sum", [x], {"axes": axes, "keepdims": keepdims}) if axes:
            terms = math.prod(x.shape[axis] for axis in axes)
            if not x.spec.size or is_free(terms) or count.number != terms:
                return None
            if x.dtype == dtypes.float32 and x.ndim > 3 and axes == tuple(range(2, x.ndim)):
                pooled = g.GlobalAveragePool(x)
                return pooled if keepdims else g.reshape(pooled, total.shape)
            return g.ReduceMean(x, axes, keepdims=keepdims)
    return None


@rule("prod")
def _prod(g: Translator, x: Term, axes: Axes, keepdims: bool) -> Wire | None:
    is_plain = x.spec.kind == "f" and x.spec.size and axes
    return g.ReduceProd(x, axes, keepdims=keepdims) if is_plain else None


@rule("cumulative_sum")
def _cumulative_sum(g: Translator, x: Term, axis: int) -> Wire:
    return g.CumSum(x, constant(axis))


def _ranks(g: Translator, x: Term) -> Wire:
    """Numbers in the same order as `x`, of a dtype that runtimes can reduce and sort."""
    wide = g.widened(x)
    return g.BitwiseXor(wide, -(2**63)) if x.dtype == dtypes.uint64 else wide


def _has_nan(g: Translator, x: Term, axes: Axes, keepdims: bool) -> Wire:
    return g.ReduceMax(g.IsNaN(x), axes, keepdims=keepdims)


def _extremum(op: str, g: Translator, x: Term, axes: Axes, keepdims: bool) -> Term | Wire:
    if not axes:
        return x
    found = getattr(g, op)(_ranks(g, x), axes, keepdims=keepdims)
    if x.spec.kind == "f":
        found = g.Where(_has_nan(g, x, axes, keepdims), math.nan, found)
    return g.cast(g.BitwiseXor(found, -(2**63)) if x.dtype == dtypes.uint64 else found, x.dtype)


def _position(op: str, g: Translator, x: Term, axes: Axes, keepdims: bool) -> Wire:
    found = getattr(g, op)(_ranks(g, x), axis=axes[0], keepdims=keepdims)
    if x.spec.kind != "f":
        return found
    first_nan = g.ArgMax(g.IsNaN(x), axis=axes[0], keepdims=keepdims)
    return g.Where(_has_nan(g, x, axes, keepdims), first_nan, found)


rule("max")(functools.partial(_extremum, "ReduceMax"))
rule("min")(functools.partial(_extremum, "ReduceMin"))
rule("argmax")(functools.partial(_position, "ArgMax"))
rule("argmin")(functools.partial(_position, "ArgMin"))


def _first(g: Translator, keys: Wire, count: int, largest: bool) -> Wire:
    """The first positions of a stable sort."""
    inputs = [keys, g.numbers([count])]
    return g.add("TopK", inputs, [keys.dtype, dtypes.int64], largest=largest).outputs[1]


@rule("top_k")
def _top_k(g: Translator, x: Term, k: int, largest: bool) -> Wire:
    """NaN ties with infinity here, as telling them apart would take a whole sort."""
    keys = _ranks(g, x)
    if x.spec.kind == "f":
        keys = g.Where(g.IsNaN(x), math.inf, keys)
    return _first(g, keys, k, largest)


@rule("argsort")
def _argsort(g: Translator, x: Term) -> Wire:
    order = _top_k(g, x, x.shape[-1], largest=False)
    if x.spec.kind != "f":
        return order
    is_nan = g.widened(g.GatherElements(g.IsNaN(x), order, axis=-1))
    return g.GatherElements(order, _first(g, is_nan, x.shape[-1], largest=False), axis=-1)
