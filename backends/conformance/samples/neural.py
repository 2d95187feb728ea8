"""The fused ops of neural networks."""

from typing import Any

import numpy as np
import scipy.special

from plugrad.backends.conformance.table import LARGE, Case, Draw, Row
from plugrad.extend import get_op

draw = Draw()
Array = np.ndarray
Shape = tuple[int, ...]


def windows(x: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """(..., *space) as (..., *positions, *size)."""
    spans = tuple(gap * (extent - 1) + 1 for extent, gap in zip(size, dilation, strict=True))
    view: Any = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(-len(size), 0)))
    return np.asarray(view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))])


def convolve(x: Array, w: Array, padding: Any, groups: int, **steps: Shape) -> Array:
    patches = windows(np.pad(x, [(0, 0), (0, 0), *padding]), w.shape[2:], **steps)
    summed = ([1, *range(x.ndim, patches.ndim)], list(range(1, w.ndim)))
    pairs = zip(np.split(patches, groups, axis=1), np.split(w, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*pair, summed) for pair in pairs], -1), -1, 1)


def input_grad(
    y: Array, w: Array, shape: Shape, padding: Any, groups: int, **steps: Shape
) -> Array:
    """Each product goes back to the element that its patch was read from."""
    padded = np.pad(np.zeros((len(y), *shape), y.dtype), [(0, 0), (0, 0), *padding])
    places = windows(np.arange(padded.size).reshape(padded.shape), w.shape[2:], **steps)
    pairs = zip(np.split(y, groups, axis=1), np.split(w, groups), strict=True)
    parts = [np.moveaxis(np.tensordot(*pair, (1, 0)), y.ndim - 1, 1) for pair in pairs]
    np.add.at(padded.reshape(-1), places.ravel(), np.concatenate(parts, 1).ravel())
    inside = (slice(low, low + n) for (low, _), n in zip(padding, shape[1:], strict=True))
    return padded[slice(None), slice(None), *inside]


def weight_grad(
    x: Array, y: Array, size: Shape, padding: Any, groups: int, **steps: Shape
) -> Array:
    patches = windows(np.pad(x, [(0, 0), (0, 0), *padding]), size, **steps)
    summed = [0, *range(2, y.ndim)]
    pairs = zip(np.split(y, groups, axis=1), np.split(patches, groups, axis=1), strict=True)
    return np.concatenate([np.tensordot(*pair, (summed, summed)) for pair in pairs])


def max_pool(x: Array, size: Shape, **steps: Shape) -> Array:
    return np.asarray(windows(x, size, **steps).max(axis=tuple(range(-len(size), 0))))


def standardize(x: Array, axes: Shape, eps: float) -> tuple[Array, ...]:
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps), mean, variance


def gelu(x: Array, approximate: bool) -> tuple[Array, ...]:
    curve = np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    gate = (1 + curve) / 2 if approximate else scipy.special.ndtr(x)
    return x * gate, gate


def silu(x: Array) -> Any:
    return x / (1 + np.exp(-x))


def mish(x: Array) -> Any:
    return x * np.tanh(np.log(1 + np.exp(x)))


def hardswish(x: Array) -> Any:
    return np.where(x.real <= -3, 0, np.where(x.real >= 3, x, x * (x + 3) / 6))


def slope_of(function: Any) -> Any:
    """By a step along the imaginary axis, which does not cancel."""
    return lambda x, **params: (function(x + 1e-20j, **params).imag * 1e20).astype(x.dtype)


def attention(q: Array, k: Array, v: Array, *mask: Array, scale: float, causal: bool) -> Any:
    weights = np.exp(q @ k.swapaxes(-1, -2) * scale)
    for m in mask:
        weights = weights * (m if m.dtype == bool else np.exp(m))
    weights = np.tril(weights) if causal else weights
    weights = np.nan_to_num(weights / weights.sum(-1, keepdims=True))
    return weights @ v, weights


def attend_grad(g: Array, q: Array, k: Array, v: Array, *mask: Array, **params: Any) -> Any:
    weights = attention(q, k, v, *mask, **params)[1]
    identity = np.eye(weights.shape[-1], dtype=weights.dtype)
    softmax_jacobian = weights[..., :, None] * (identity - weights[..., None, :])
    scores = np.einsum("...ij,...j->...i", softmax_jacobian, g @ v.swapaxes(-1, -2))
    scores = scores * params["scale"]
    return scores @ k, scores.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ g


def nll_loss(
    x: Array, target: Array, *weight: Array, ignore_index: int, smoothing: float, reduction: str
) -> Any:
    scale = weight[0] if weight else np.ones(x.shape[1], x.dtype)
    counted = target != ignore_index
    chosen = np.eye(x.shape[1], dtype=x.dtype)[target * counted] * counted[:, None]
    shares = chosen * (1 - smoothing) + counted[:, None].astype(x.dtype) * smoothing / x.shape[1]
    losses = -(shares * scale * x).sum(1)
    reduced = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / (chosen * scale).sum()}
    return reduced[reduction]


LINE = {"stride": (2,), "padding": ((1, 0),), "dilation": (1,), "groups": 2}
PLANE = {"stride": (1, 2), "padding": ((0, 1), (1, 1)), "dilation": (2, 1), "groups": 1}
LINE_SHAPES = (1, 2, 4), (2, 1, 2), (1, 2, 2)
PLANE_SHAPES = (2, 2, 3, 4), (3, 2, 2, 2), (2, 3, 2, 3)
X1, W1, Y1 = (draw.normal(*shape) for shape in LINE_SHAPES)
X2, W2, Y2 = (draw.normal(*shape) for shape in PLANE_SHAPES)
DOUBLING = ((-1, 0.25), (0, 0.75)), ((0, 0.75), (1, 0.25))
QKV = draw.normal(1, 2, 2), draw.normal(1, 3, 2), draw.normal(1, 3, 2)
LOGS, TARGETS = -draw.uniform(0.5, 2, 3, 2), np.array([1, -100, 0])
NLL = {"ignore_index": -100, "smoothing": 0.0}
MANY = Draw(1).normal(*LARGE)
IMAGES, FILTERS = Draw(2).normal(4, 17, 33, 31), Draw(3).normal(17, 17, 3, 3) / 12
SAME = {"stride": (1, 1), "padding": ((1, 1), (1, 1)), "dilation": (1, 1), "groups": 1}

ROWS = [
    Row(
        "linear",
        lambda x, w, *bias: sum(bias, start=x @ w.T),
        cases=[Case(draw.normal(2, 1, 3), draw.normal(2, 3), draw.normal(2))],
        edges=[Case(draw.complex(3), draw.complex(2, 3)), Case(np.zeros((0, 3)), np.ones((2, 3)))],
        large=[Case(MANY, MANY[::-1] / 32, MANY[:, 0])],
    ),
    Row(
        "convolution",
        convolve,
        [Case(X1, W1, **LINE)],
        [Case(X2, W2, **PLANE), Case(X2[:0], W2, **PLANE)],
        large=[Case(IMAGES, FILTERS, **SAME)],
    ),
    Row(
        "convolution_input_grad",
        input_grad,
        cases=[Case(Y1, W1, shape=X1.shape[1:], **LINE)],
        edges=[Case(Y2, W2, shape=X2.shape[1:], **PLANE)],
        large=[Case(IMAGES, FILTERS, shape=IMAGES.shape[1:], **SAME)],
    ),
    Row(
        "convolution_weight_grad",
        weight_grad,
        cases=[Case(X1, Y1, size=W1.shape[2:], **LINE)],
        edges=[Case(X2, Y2, size=W2.shape[2:], **PLANE)],
        large=[Case(IMAGES, IMAGES[::-1] / 256, size=(3, 3), **SAME)],
    ),
    Row(
        "max_pool",
        max_pool,
        cases=[
            Case(draw.normal(2, 4), size=(2,), stride=(1,), dilation=(2,)),
            Case(draw.normal(3, 5), size=(3, 4), stride=(1, 1), dilation=(1, 1)),
        ],
        edges=[
            Case([1, np.nan, np.nan, 1, -np.inf, -np.inf], size=(2,), stride=(2,), dilation=(1,))
        ],
        large=[Case(IMAGES, size=(2, 2), stride=(2, 2), dilation=(1, 1))],
    ),
    Row(
        "standardize",
        standardize,
        cases=[Case(draw.normal(2, 3), axes=(1,), eps=0.1)],
        edges=[Case(np.ones((2, 3, 2)), axes=(0, 2), eps=1e-5)],
        large=[Case(MANY, axes=(1,), eps=1e-5)],
    ),
    Row(
        "gelu",
        gelu,
        cases=[Case(draw.normal(3), approximate=flag) for flag in (False, True)],
        edges=[Case([-1e4, 0, 1e4, np.nan], approximate=flag) for flag in (False, True)],
        large=[Case(MANY, approximate=False)],
    ),
    Row(
        "gelu_slope",
        slope_of(lambda x, approximate: gelu(x, approximate)[0]),
        cases=[Case(draw.normal(3), approximate=flag) for flag in (False, True)],
        call=lambda x, **params: get_op("gelu_slope")(
            x, get_op("gelu").apply(x, **params)[1], **params
        ),
    ),
    Row("hardswish", hardswish, cases=[Case([-4, -2, 0.5, 3.5])], edges=[Case([-np.inf, np.nan])]),
    Row("hardswish_slope", slope_of(hardswish), cases=[Case([-4, -2, 0.5, 3.5])]),
    Row("silu", silu, cases=[Case(draw.normal(3))], edges=[Case([-1e4, 0, 1e4, np.nan])]),
    Row("silu_slope", slope_of(silu), cases=[Case(draw.normal(3))]),
    Row("mish", mish, cases=[Case(draw.normal(3))], edges=[Case([-1e4, 0, 1e4, np.nan])]),
    Row("mish_slope", slope_of(mish), cases=[Case(draw.normal(3))]),
    Row(
        "attention",
        attention,
        cases=[Case(*QKV, draw.normal(2, 3), scale=0.5, causal=True)],
        edges=[
            Case(*QKV, scale=1.0, causal=False),
            Case(*QKV, [[True, False, True], [False] * 3], scale=1.0, causal=False),
        ],
        large=[Case(*Draw(4).normal(3, 2, 263, 64), scale=0.125, causal=True)],
    ),
    Row(
        "upsample",
        lambda x, axis, phases: np.stack(
            [np.interp(np.arange(6) / 2 - 0.25, np.arange(3), row) for row in x]
        ).astype(x.dtype),
        cases=[Case(draw.normal(2, 3), axis=1, phases=DOUBLING)],
    ),
    Row(
        "attend",
        lambda *operands, **params: attention(*operands, **params)[0],
        cases=[Case(*QKV, [[0.5, -1.0, 0.25]], scale=0.5, causal=True)],
        edges=[Case(*QKV, [[True, False, True], [False] * 3], scale=1.0, causal=False)],
    ),
    Row(
        "attend_grad",
        attend_grad,
        cases=[Case(QKV[0] + 1, *QKV, scale=0.5, causal=False)],
        edges=[Case(QKV[0], *QKV, [[True, False, True], [False] * 3], scale=1.0, causal=True)],
    ),
    Row(
        "nll_loss",
        nll_loss,
        cases=[
            Case(LOGS, TARGETS, [0.5, 2.0], ignore_index=-100, smoothing=0.25, reduction="mean")
        ],
        edges=[Case(LOGS, TARGETS, **NLL, reduction=name) for name in ("mean", "sum", "none")],
        large=[Case(MANY, np.arange(len(MANY)) * 3, **NLL, reduction="none")],
    ),
    Row(
        "binary_cross_entropy",
        lambda p, y: -y * np.maximum(np.log(p), -100) - (1 - y) * np.maximum(np.log1p(-p), -100),
        cases=[Case(draw.uniform(0.2, 0.8, 3), draw.uniform(0, 1, 3))],
        edges=[Case([0.0, 0, 1, 1], [0.0, 1, 0, 1])],
    ),
]
