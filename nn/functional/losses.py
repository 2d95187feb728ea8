"""Loss functions. `reduction` is "mean", "sum", or "none" for a loss per element."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.activations import logsigmoid
from plugrad.nn.functional.arguments import beside, floating, require_choice, require_fraction

_nll_loss = extend.get_op("nll_loss")
_REDUCTIONS = ("mean", "sum", "none")


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    require_choice("reduction", reduction, _REDUCTIONS)
    if reduction == "none":
        return losses
    return pg.mean(losses) if reduction == "mean" else pg.sum(losses)


def _fitted(caller: str, name: str, value: Any, input: Tensor) -> Tensor:
    """`value` as a tensor. Refusing to let it enlarge the input catches (N, 1) against (N,)."""
    tensor = beside(value, input)
    shape, full = tensor.shape, input.shape
    if shape != full and (
        len(shape) > len(full)
        or any(size not in (1, other) for size, other in zip(shape[::-1], full[::-1], strict=False))
    ):
        raise ValueError(
            f"{caller}: the input has shape {full} but the {name} has shape {shape}; "
            "reshape one to match the other"
        )
    return tensor


def _pair(caller: str, input: Any, target: Any) -> tuple[Tensor, Tensor]:
    input = floating(beside(input, target))
    target = _fitted(caller, "target", target, input)
    return input, target.astype(input.dtype) if target.dtype.kind in "biu" else target


# Regression


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    return _reduce(pg.square(pg.subtract(*_pair("mse_loss", input, target))), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    return _reduce(pg.abs(pg.subtract(*_pair("l1_loss", input, target))), reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    size = pg.abs(error)
    return pg.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to `delta`, and growing linearly from there."""
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    return _reduce(_huber(pg.subtract(*_pair("huber_loss", input, target)), delta), reduction)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error, rounded off within `beta` of zero."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, not {beta}")
    error = pg.subtract(*_pair("smooth_l1_loss", input, target))
    return _reduce(_huber(error, beta) / beta if beta else pg.abs(error), reduction)


# Classification


def _class_axis(caller: str, input: Tensor) -> int:
    if input.ndim == 0:
        raise ValueError(f"{caller}: the input must have shape (C,), (N, C) or (N, C, ...), not ()")
    return min(1, input.ndim - 1)


def _class_weights(caller: str, weight: Any, input: Tensor, axis: int) -> Tensor:
    weights, count = beside(weight, input), input.shape[axis]
    if weights.shape != (count,):
        raise ValueError(f"{caller}: {count} classes need {count} weights, not {weights.shape}")
    return weights


def _index_loss(
    caller: str, log_probs: Tensor, target: Tensor, weight: Tensor | None, **options: Any
) -> Tensor:
    require_choice("reduction", options["reduction"], _REDUCTIONS)
    shape, axis = log_probs.shape, _class_axis(caller, log_probs)
    expected = shape[:axis] + shape[axis + 1 :]
    if target.shape != expected:
        raise ValueError(
            f"{caller}: an input of shape {shape} has its classes on axis {axis}, and needs class "
            f"indices of shape {expected}, not {target.shape}"
        )
    if target.dtype.kind not in "iu":
        raise TypeError(
            f"{caller}: class indices must be integers, not {target.dtype.name}; use .long()"
        )
    weights = [] if weight is None else [_class_weights(caller, weight, log_probs, axis)]
    return _nll_loss(log_probs, target, *weights, **options)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` with class indices, for an input that holds log-probabilities."""
    input = floating(beside(input, target))
    options = {"ignore_index": ignore_index, "smoothing": 0.0, "reduction": reduction}
    return _index_loss("nll_loss", input, beside(target, input), weight, **options)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy between softmax(input) and the target.

    Args:
        input: Logits of shape (C,), (N, C) or (N, C, ...).
        target: Class indices, shaped like `input` without C; or probabilities, shaped like it.
        weight: One for each class. With indices, "mean" divides by the targets' total weight.
        ignore_index: A target that adds nothing to the loss or to the divisor of its mean.
        label_smoothing: The share of each target that is spread evenly over the classes.
    """
    require_fraction("label_smoothing", label_smoothing)
    input = beside(input, target)
    target, axis = beside(target, input), _class_axis("cross_entropy", input)
    log_probs = pg.log_softmax(input, axis=axis)
    if target.dtype.kind in "iu" or target.shape != input.shape:
        options = {"ignore_index": ignore_index, "smoothing": float(label_smoothing)}
        return _index_loss(
            "cross_entropy", log_probs, target, weight, **options, reduction=reduction
        )
    count = input.shape[axis]
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / count
    if weight is not None:
        weights = _class_weights("cross_entropy", weight, input, axis)
        target = target * weights.reshape((count, *[1] * (input.ndim - axis - 1)))
    return _reduce(-pg.sum(_weighted_log(target, log_probs), axis=axis), reduction)


def _weighted_log(share: Tensor, log: Tensor) -> Tensor:
    """share * log, where an outcome that is both impossible and absent adds 0."""
    return share * pg.where((share == 0) & pg.isinf(log), 0, log)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of probabilities. Logarithms stop at -100, so it is always finite."""
    caller = "binary_cross_entropy"
    p, target = _pair(caller, input, target)
    message = f"{caller}: inputs must be from 0 to 1; for logits use {caller}_with_logits"
    extend.raise_if(~((p >= 0) & (p <= 1)), ValueError, message)
    losses = extend.get_op(caller)(p, target)
    if weight is not None:
        losses = losses * _fitted(caller, "weight", weight, p)
    return _reduce(losses, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), exact however large the logits are."""
    caller = "binary_cross_entropy_with_logits"
    x, target = _pair(caller, input, target)
    positive = _weighted_log(target, logsigmoid(x))
    if pos_weight is not None:
        positive = positive * _fitted(caller, "pos_weight", pos_weight, x)
    losses = -(positive + _weighted_log(1 - target, logsigmoid(-x)))
    if weight is not None:
        losses = losses * _fitted(caller, "weight", weight, x)
    return _reduce(losses, reduction)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """target * (log(target) - input), for an input that holds log-probabilities.

    The reduction "batchmean" gives the Kullback-Leibler divergence per example.
    """
    require_choice("reduction", reduction, (*_REDUCTIONS, "batchmean"))
    input, target = _pair("kl_div", input, target)
    share, log = (pg.exp(target), target) if log_target else (target, pg.log(target))
    losses = pg.where(share == 0, 0, share * (log - input))
    if reduction == "batchmean":
        return pg.sum(losses) / (input.shape[0] if input.ndim else 1)
    return _reduce(losses, reduction)
