"""The layers of neural networks, as ONNX's own operators.

Runtimes have most of these only up to float32, so in float64 they are decomposed.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.sizes.asking import same
from plugrad.engine.spec import Shape
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Wire
from plugrad.exporting.onnx.rules.arrays import as_pads, margins
from plugrad.exporting.onnx.translate import Translator, formula, rule, special_rule
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.precision import in_full_precision
from plugrad.ops.reduction import Axes

Pairs = tuple[tuple[int, int], ...]


def _is_usual(x: Term) -> bool:
    return x.spec.kind == "f" and x.dtype != dtypes.float64 and x.spec.size > 0


def _per_channel(x: Term, *shaped: Term) -> list[Term] | None:
    """The vectors that were reshaped to lie along axis 1 of `x`, if all of them were."""
    shape = (*x.shape[1:2], *[1] * (x.ndim - 2))
    vectors = [term.operands[0] if term.op == "reshape" else term for term in shaped]
    fits = all(same(term.shape, shape) for term in shaped) and all(v.ndim == 1 for v in vectors)
    return vectors if fits and x.ndim > 1 else None


@rule("linear")
def _linear(g: Translator, x: Term, weight: Term, *bias: Term) -> Wire | None:
    if x.spec.kind != "f" or not x.spec.size:
        return None
    if x.ndim == 2:
        return g.Gemm(x, weight, *bias, transB=1)
    return functools.reduce(g.Add, bias, g.MatMul(x, g.Transpose(weight)))


@rule("convolution")
def _convolution(
    g: Translator, x: Term, w: Term, *bias: Term, padding: Pairs, **params: Any
) -> Wire | None:
    if not _is_usual(x):
        return None
    return g.Conv(x, w, *bias, pads=as_pads(padding), **_sliding(w, **params))


def _sliding(w: Term, stride: Shape, dilation: Shape, groups: int) -> dict[str, Any]:
    return {"kernel_shape": w.shape[2:], "strides": stride, "dilations": dilation, "group": groups}


@rule("convolution_input_grad")
def _transposed_convolution(
    g: Translator, y: Term, w: Term, *bias: Term, shape: Shape, padding: Pairs, **params: Any
) -> Wire | None:
    if not _is_usual(y):
        return None
    axes = zip(y.shape[2:], params["stride"], w.shape[2:], params["dilation"], strict=True)
    reach = [(count - 1) * step + (size - 1) * gap + 1 for count, step, size, gap in axes]
    before = [pair[0] for pair in padding]
    after = [end - start - size for end, start, size in zip(reach, before, shape[1:], strict=True)]
    extra = [max(-count, 0) for count in after]
    if any(count >= step for count, step in zip(extra, params["stride"], strict=True)):
        return None
    pads = [*before, *(max(count, 0) for count in after)]
    return g.ConvTranspose(y, w, *bias, pads=pads, output_padding=extra, **_sliding(w, **params))


@special_rule("add")
def _convolution_with_bias(g: Translator, y: Term, bias: Term) -> Wire | None:
    rules: dict[Any, Any] = {
        "convolution": _convolution,
        "convolution_input_grad": _transposed_convolution,
    }
    if y.op in rules and (vector := _per_channel(y, bias)):
        return rules[y.op](g, *y.operands, *vector, **y.params)
    return None


def _before_padding(x: Term, fill: float, size: Shape) -> tuple[Term, list[int]]:
    """What a pooling operator can be given in place of `x`, and the padding to ask of it."""
    match x:
        case Term("unslice", [inner], {"windows": [window]}) if fill == 0:
            pairs = margins(window, x.shape)
        case Term("update_slice", [Term("broadcast_to", [outer]), inner], {"window": window}):
            pairs = margins(window, x.shape) if outer.number == fill else None
        case _:
            pairs = None
    limits = (1, 1, *size)
    if pairs and all(max(pair) < limit for pair, limit in zip(pairs, limits, strict=True)):
        return inner, as_pads(pairs[2:])
    return x, [0] * 2 * len(size)


def _can_pool(x: Term, size: Shape) -> bool:
    return _is_usual(x) and x.ndim == len(size) + 2 <= 5


@rule("max_pool")
def _max_pool(g: Translator, x: Term, size: Shape, stride: Shape, dilation: Shape) -> Wire | None:
    if not _can_pool(x, size):
        return None
    x, pads = _before_padding(x, -math.inf, size)
    return g.MaxPool(x, kernel_shape=size, strides=stride, dilations=dilation, pads=pads)


@special_rule("divide")
def _average_pool(g: Translator, total: Term, count: Term) -> Wire | None:
    match total:
        case Term("sum" | "long_sum", [Term("unfold", [x], windows)], {"keepdims": False}):
            size, stride = windows["size"], windows["stride"]
            is_per_window = total.params["axes"] == tuple(range(2, x.ndim))
            if is_per_window and max(windows["dilation"]) == 1 and _can_pool(x, size):
                x, pads = _before_padding(x, 0, size)
                mean = g.AveragePool(
                    x, kernel_shape=size, strides=stride, pads=pads, count_include_pad=1
                )
                area = math.prod(size)
                return mean if count.number == area else g.Mul(mean, g.Div(area, count))
    return None


def _are_last(axes: Axes, x: Term) -> bool:
    return bool(axes) and axes == tuple(range(axes[0], x.ndim))


@rule("standardize")
def _standardize(g: Translator, x: Term, *affine: Term, axes: Axes, eps: float) -> Wire | None:
    if not (_is_usual(x) and _are_last(axes, x)):
        return None
    shape = x.shape[axes[0] :]
    if not all(same(term.shape, shape) for term in affine):
        return None
    weights = affine or [g.full(shape, 1, x.dtype)]
    return g.LayerNormalization(x, *weights, axis=axes[0] - x.ndim, epsilon=float(eps))


@special_rule("multiply")
def _layer_norm(g: Translator, y: Term, *affine: Term) -> Wire | None:
    return _standardize(g, *y.operands, *affine, **y.params) if y.op == "standardize" else None


@special_rule("add")
def _norm_with_bias(g: Translator, scaled: Term, bias: Term) -> Wire | None:
    match scaled:
        case Term("multiply", [centered, Term("multiply", [factor, scale])]):
            return _batch_norm(g, centered, factor, scale, bias)
        case Term("multiply", [y, scale]):
            return _layer_norm(g, y, scale, bias)
    return None


@special_rule("multiply")
def _batch_norm(g: Translator, centered: Term, factor: Term, *affine: Term) -> Wire | None:
    """(x - mean) * (1 / sqrt(variance + eps)), with a value of each for every channel."""
    match centered, factor:
        case Term("subtract", [x, mean]), Term("divide", [one, Term("sqrt", [Term("add", both)])]):
            variance, eps = both
            vectors = _per_channel(x, *affine, mean, variance)
            if vectors and _is_usual(x) and one.number == 1 and eps.number is not None:
                plain = [] if affine else [g.full(x.shape[1:2], n, x.dtype) for n in (1, 0)]
                return g.BatchNormalization(x, *plain, *vectors, epsilon=float(eps.number))
    return None


@rule("gelu")
def _gelu(g: Translator, x: Term, approximate: bool) -> list[Wire] | None:
    if not _is_usual(x):
        return None
    if approximate:
        return [g.Gelu(x, approximate="tanh")]
    return [g.Gelu(x), g.Mul(g.Add(g.Erf(g.Mul(x, math.sqrt(0.5))), 1), 0.5)]


@rule("softmax")
def _softmax(g: Translator, x: Term, axes: Axes) -> Wire | None:
    return g.Softmax(x, axis=axes[0]) if len(axes) == 1 else None


@rule("log_softmax")
def _log_softmax(g: Translator, x: Term, axes: Axes) -> Wire | None:
    return g.LogSoftmax(x, axis=axes[0]) if len(axes) == 1 else None


@formula("attention")
@in_full_precision
def _attention(
    q: Tensor, k: Tensor, v: Tensor, *masks: Tensor, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    """With a plain Softmax. Queries that may attend to nothing are found in the mask."""
    scores, zero = (q @ k.mT) * scale, pg.zeros((), q.dtype, device=q.device)
    if causal:
        queries, keys = (pg.arange(count, device=q.device) for count in scores.shape[-2:])
        masks = (*masks, keys <= queries[:, None])
    biases = [pg.where(m, zero, -math.inf) if m.dtype == pg.bool else m for m in masks]
    if len(masks) == causal or not scores.size:
        weights = pg.softmax(sum(biases, start=scores))
        return weights @ v, weights
    bias = sum(biases, start=zero[None])
    sees = pg.any(bias != -math.inf, axis=-1, keepdims=True)
    weights = pg.softmax(scores + pg.where(sees, bias, 0))
    return (weights @ v) * sees, weights * sees
