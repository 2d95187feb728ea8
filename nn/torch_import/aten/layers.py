"""Normalization, attention, recurrence and losses, each kept whole to reach our fused ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn import functional as F
from plugrad.nn.functional.arguments import widened
from plugrad.nn.torch_import.aten.table import by_kernel, lowers, rows

_standardize = extend.get_op("standardize")
_REDUCTIONS = ("none", "mean", "sum")

rows(
    {
        "layer_norm": lambda x, shape, w, b, eps, cudnn: F.layer_norm(x, shape, w, b, eps),
        "group_norm": lambda x, groups, w, b, eps, cudnn: F.group_norm(x, groups, w, b, eps),
        "rms_norm": F.rms_norm,
        "cross_entropy_loss": lambda x, target, weight, reduction, ignored, smoothing: (
            F.cross_entropy(
                x,
                target,
                weight,
                ignore_index=ignored,
                reduction=_REDUCTIONS[reduction],
                label_smoothing=smoothing,
            )
        ),
        "nll_loss_nd": lambda x, target, weight, reduction, ignored: F.nll_loss(
            x, target, weight, ignore_index=ignored, reduction=_REDUCTIONS[reduction]
        ),
        "binary_cross_entropy": lambda x, target, weight, reduction: F.binary_cross_entropy(
            x, target, weight, reduction=_REDUCTIONS[reduction]
        ),
    }
)


rows({"scaled_dot_product_attention": F.scaled_dot_product_attention}, infers=False)


@lowers("ctc_loss.IntList ctc_loss.Tensor", infers=False)
def _ctc_loss(*args: Any) -> Tensor:
    *operands, reduction, zero_infinity = args
    operands += [_REDUCTIONS[reduction], zero_infinity]
    return F.ctc_loss(*operands)


@lowers("batch_norm", infers=False)
def _whole_batch_norm(x: Tensor, w: Any, b: Any, mean: Any, var: Any, *options: Any) -> Tensor:
    """It updates the running statistics, though its schema does not say so."""
    return F.batch_norm(x, mean, var, w, b, *options[:3]).astype(x.dtype)


# Normalization. PyTorch's backward ops read each mean and each reciprocal deviation.


def _statistics(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """`jit` shares this work with the layer's own, or prunes it."""
    _, mean, variance = _standardize.apply(widened(x), axes=tuple(axes), eps=eps)
    return mean, 1 / pg.sqrt(variance + eps)


@lowers("native_layer_norm", asks="cpu")
def _layer_norm(x: Tensor, shape: Sequence[int], w: Any, b: Any, eps: float) -> Sequence[Tensor]:
    axes = range(x.ndim - len(shape), x.ndim)
    return F.layer_norm(x, shape, w, b, eps), *map(Tensor.detach, _statistics(x, axes, eps))


@lowers("native_group_norm", asks="cpu")
def _group_norm(
    x: Tensor, w: Any, b: Any, batch: int, channels: int, area: int, groups: int, eps: float
) -> Sequence[Tensor]:
    grouped = x.reshape((batch, groups, channels * area // groups))
    mean, scale = _statistics(grouped, [2], eps)
    return F.group_norm(x, groups, w, b, eps), mean[..., 0], scale[..., 0]


@lowers("_native_batch_norm_legit_functional", asks="cpu")
def _batch_norm(
    x: Tensor, w: Any, b: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float
) -> Sequence[Any]:
    """The result, the batch's statistics, and the running ones after it."""
    if not training:
        nothing = pg.zeros(0, x.dtype)
        return F.batch_norm(x, mean, var, w, b, eps=eps), nothing, nothing, mean, var
    result, center, variance = _standardize.apply(widened(x), axes=(0, *range(2, x.ndim)), eps=eps)
    result = result if w is None else result * w.reshape(center.shape)
    result = result if b is None else result + b.reshape(center.shape)
    center, variance = center.detach().flatten(), variance.detach().flatten()
    if mean is not None:
        count = math.prod(x.shape) // x.shape[1]
        mean = (1 - momentum) * mean + momentum * center
        var = (1 - momentum) * var + momentum * count / (count - 1) * variance
    return result, center, 1 / pg.sqrt(variance + eps), mean, var


rows(
    {
        "_native_batch_norm_legit.no_stats": lambda x, w, b, *rest: _batch_norm(
            x, w, b, None, None, *rest
        )[:3],
        "_native_batch_norm_legit_no_training": lambda x, w, b, mean, var, *rest: _batch_norm(
            x, w, b, mean, var, False, *rest
        )[:3],
    },
    asks="cpu",
)
by_kernel("_native_batch_norm_legit _batch_norm_with_update", asks="cpu")


# Attention, as `torch.compile` spells it on a CPU


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: Any) -> Tensor:
    shared = k.shape[-3] != q.shape[-3]
    return F.scaled_dot_product_attention(q, k, v, mask, 0, causal, scale=scale, enable_gqa=shared)


@lowers("_scaled_dot_product_flash_attention_for_cpu", results=1)
def _flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, causal: bool, attn_mask: Any, scale: Any
) -> Sequence[Tensor]:
    """It never has dropout."""
    return [_attend(q, k, v, attn_mask, causal, scale)]


@lowers("plugrad.attention_backward")
def _attention_backward(g: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Sequence[Tensor]:
    return pg.vjp(lambda q, k, v: _attend(q, k, v, *rest), q, k, v)[1](g)


# Recurrence


def _sweep(
    cell: Callable[..., Any], xs: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor]]:
    """One layer in one direction. An odd number of weights ends in a projection."""
    projection = weights[-1] if len(weights) % 2 else None
    weights, outputs = weights[: len(weights) // 2 * 2], []
    for x in xs:
        state = cell(x, tuple(state), *weights) if len(state) > 1 else [cell(x, *state, *weights)]
        if projection is not None:
            state = F.linear(state[0], projection), state[1]
        outputs.append(state[0])
    return pg.stack(outputs), state


def _recurrent(
    cell: Callable[..., Any],
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Sequence[Tensor]:
    initial = [initial] if isinstance(initial, Tensor) else initial
    steps = (1, -1) if bidirectional else (1,)
    each = len(weights) // (layers * len(steps))
    x, finals = pg.swapaxes(x, 0, 1) if batch_first else x, []  # type: ignore[var-annotated]
    for layer in range(layers):
        x, outputs = F.dropout(x, dropout, train and layer > 0), []
        for step in steps:
            done = len(finals)
            own = weights[done * each : (done + 1) * each]
            ys, final = _sweep(cell, x[::step], [part[done] for part in initial], own)
            outputs.append(ys[::step])
            finals.append(final)
        x = pg.concat(outputs, axis=-1)
    return pg.swapaxes(x, 0, 1) if batch_first else x, *map(pg.stack, zip(*finals, strict=True))


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    rows(
        {f"{_name}.input": functools.partial(_recurrent, getattr(F, f"{_name}_cell"))}, infers=False
    )
