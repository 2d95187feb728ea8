"""Losses of predicted classes and probabilities."""

from __future__ import annotations

import math
from typing import Any

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.activations import logsigmoid
from plugrad.nn.functional.arguments import (
    beside,
    floating,
    in_full_precision,
    require_choice,
    require_fraction,
)
from plugrad.nn.functional.dense import linear
from plugrad.nn.functional.loss_arguments import (
    REDUCTIONS,
    chosen_reduction,
    class_weights,
    fitted,
    paired,
    reduced,
    weighted,
)

_nll_loss = extend.get_op("nll_loss")


def _class_axis(caller: str, input: Tensor) -> int:
    if input.ndim == 0:
        raise ValueError(f"{caller}: the input must have shape (C,), (N, C) or (N, C, ...), not ()")
    return min(1, input.ndim - 1)


def _index_loss(
    caller: str, log_probs: Tensor, target: Tensor, weight: Tensor | None, **options: Any
) -> Tensor:
    require_choice("reduction", options["reduction"], REDUCTIONS)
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
    weights = [] if weight is None else [class_weights(caller, weight, log_probs, axis)]
    return _nll_loss(log_probs, target, *weights, **options)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` with class indices, for an input that holds log-probabilities."""
    input = floating(beside(input, target))
    reduction = chosen_reduction(reduction, size_average, reduce)
    options = {"ignore_index": ignore_index, "smoothing": 0.0, "reduction": reduction}
    return _index_loss("nll_loss", input, beside(target, input), weight, **options)


@in_full_precision
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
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
    reduction = chosen_reduction(reduction, size_average, reduce)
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
        weights = class_weights("cross_entropy", weight, input, axis)
        target = target * weights.reshape((count, *[1] * (input.ndim - axis - 1)))
    return reduced(-pg.sum(_weighted_log(target, log_probs), axis=axis), reduction)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Tensor:
    """`cross_entropy` of a `linear` layer whose weight has shape (C, ..., features).

    PyTorch's `options` only choose how to save memory. They are ignored: all logits are made.

    >>> x, weight = pg.ones((5, 3)), pg.zeros((2, 3))
    >>> nn.functional.linear_cross_entropy(x, weight, [0, 1, 1, 0, 1]).exp().item()
    2.0
    """
    x, table = beside(input, linear_weight), beside(linear_weight, input)
    if table.ndim < 2 or x.ndim not in ((1, 2) if table.ndim == 2 else (2,)):
        raise ValueError(
            "linear_cross_entropy: expected an input of shape (N, features) and a weight of shape "
            f"(C, ..., features), got {x.shape} and {table.shape}"
        )
    outputs = table.shape[:-1]
    bias = None if linear_bias is None else beside(linear_bias, x)
    if bias is not None and bias.shape != outputs:
        raise ValueError(
            f"linear_cross_entropy: the bias must have shape {outputs}, not {bias.shape}"
        )
    rows = table.reshape((math.prod(outputs), table.shape[-1]))
    logits = linear(x, rows, None if bias is None else bias.flatten())
    return cross_entropy(
        logits.reshape((*x.shape[:-1], *outputs)),
        target,
        weight,
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def _weighted_log(share: Tensor, log: Tensor) -> Tensor:
    """share * log, where an outcome that is both impossible and absent adds 0."""
    return share * pg.where((share == 0) & pg.isinf(log), 0, log)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of probabilities. Logarithms stop at -100, so it is always finite."""
    caller = "binary_cross_entropy"
    p, target = paired(caller, input, target)
    message = f"{caller}: inputs must be from 0 to 1; for logits use {caller}_with_logits"
    extend.raise_if(~((p >= 0) & (p <= 1)), ValueError, message)
    losses = extend.get_op(caller)(p, target)
    return reduced(weighted(caller, losses, weight), reduction, size_average, reduce)


@in_full_precision
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), exact however large the logits are."""
    caller = "binary_cross_entropy_with_logits"
    x, target = paired(caller, input, target)
    positive = _weighted_log(target, logsigmoid(x))
    if pos_weight is not None:
        positive = positive * fitted(caller, "pos_weight", pos_weight, x)
    losses = -(positive + _weighted_log(1 - target, logsigmoid(-x)))
    return reduced(weighted(caller, losses, weight), reduction, size_average, reduce)


@in_full_precision
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), for an input that holds log-probabilities.

    The reduction "batchmean" gives the Kullback-Leibler divergence per example.
    """
    reduction = chosen_reduction(reduction, size_average, reduce)
    require_choice("reduction", reduction, (*REDUCTIONS, "batchmean"))
    input, target = paired("kl_div", input, target)
    share, log = (pg.exp(target), target) if log_target else (target, pg.log(target))
    losses = pg.where(share == 0, 0, share * (log - input))
    if reduction == "batchmean":
        return pg.sum(losses) / (input.shape[0] if input.ndim else 1)
    return reduced(losses, reduction)


@in_full_precision
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss log(1 + exp(-target * input)), for targets of ±1."""
    x, signs = paired("soft_margin_loss", input, target)
    return reduced(-logsigmoid(signs * x), reduction, size_average, reduce)


@in_full_precision
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, first averaged over the classes on the last axis."""
    losses = binary_cross_entropy_with_logits(input, target, weight, reduction="none")
    return reduced(pg.mean(losses, axis=-1), reduction, size_average, reduce)
