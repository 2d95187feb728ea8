"""Losses that vanish once one score leads another by a margin."""

from __future__ import annotations

import functools
from collections.abc import Callable

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import (
    beside,
    checked_indices,
    floating,
    in_full_precision,
    integers,
    require_choice,
)
from plugrad.nn.functional.distances import pairwise_distance
from plugrad.nn.functional.loss_arguments import (
    chosen_reduction,
    class_weights,
    fitted,
    paired,
    reduced,
)


def _hinge(shortfall: Tensor) -> Tensor:
    """`relu`, but with the gradient of 1 at 0 that PyTorch's `clamp_min` has."""
    return pg.where(shortfall < 0, 0, shortfall)


def _alike(caller: str, *operands: Tensor) -> list[Tensor]:
    """Tensors with equally many axes, so that broadcasting cannot pair (N, 1) with (N,)."""
    first = floating(beside(operands[0], operands[1]))
    tensors = [first, *(beside(x, first) for x in operands[1:])]
    if any(x.ndim != first.ndim for x in tensors):
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise ValueError(f"{caller}: expected equally many axes, got shapes {shapes}")
    return tensors


@in_full_precision
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target * (input1 - input2)), for targets of ±1."""
    first, second, signs = _alike("margin_ranking_loss", input1, input2, target)
    return reduced(_hinge(margin - signs * (first - second)), reduction, size_average, reduce)


@in_full_precision
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is 1, and max(0, margin - input) where it is -1."""
    x, signs = paired("hinge_embedding_loss", input, target)
    losses = pg.where(signs != -1, x, 0) + pg.where(signs != 1, _hinge(margin - x), 0)
    return reduced(losses, reduction, size_average, reduce)


@in_full_precision
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cos for pairs whose target is 1, and max(0, cos - margin) where it is -1."""
    caller = "cosine_embedding_loss"
    first, second = _alike(caller, input1, input2)
    lengths = (pg.hypot(pg.linalg.vector_norm(x, axis=-1), 1e-6) for x in (first, second))
    cosines = pg.sum(first * second, axis=-1) / pg.multiply(*lengths)
    signs = fitted(caller, "target", target, cosines)
    losses = pg.where(signs == 1, 1 - cosines, pg.where(signs == -1, _hinge(cosines - margin), 0))
    return reduced(losses, reduction, size_average, reduce)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(0, d(anchor, positive) - d(anchor, negative) + margin); d is `pairwise_distance`.

    With `swap`, the positive stands in for the anchor where it is nearer to the negative.
    """
    if margin <= 0:
        raise ValueError(f"a triplet's margin must be positive, not {margin}")
    anchor, positive, negative = _alike("triplet_margin_loss", anchor, positive, negative)
    distance = distance_function or pairwise_distance
    apart = distance(anchor, negative)
    if swap:
        apart = pg.minimum(apart, distance(positive, negative))
    return reduced(_hinge(margin + distance(anchor, positive) - apart), reduction)


@in_full_precision
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` in the p-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=functools.partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(reduction, size_average, reduce),
    )


def _score_rows(caller: str, x: Tensor) -> Tensor:
    if x.ndim > 2:
        raise ValueError(f"{caller}: the input must have shape (C,) or (N, C), not {x.shape}")
    return x.reshape((1, 1, *x.shape)[-2:])


@in_full_precision
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Σ max(0, margin - x[target] + x[other]) ** p / C, over the other classes of (N, C)."""
    caller = "multi_margin_loss"
    require_choice("p", p, (1, 2))
    x = floating(beside(input, target))
    scores, labels = _score_rows(caller, x), beside(target, x)
    if labels.ndim > 1 or labels.size != scores.shape[0]:
        raise ValueError(f"{caller}: targets of shape {labels.shape} do not fit shape {x.shape}")
    chosen = checked_indices(caller, labels, scores.shape[1]).reshape((scores.shape[0], 1))
    shortfalls = pg.relu(margin - pg.take_along_axis(scores, chosen, axis=1) + scores) ** p
    if weight is not None:
        shortfalls = shortfalls * pg.take(class_weights(caller, weight, scores, 1), chosen)
    others = pg.arange(scores.shape[1], device=x.device) != chosen
    losses = pg.mean(pg.where(others, shortfalls, 0), axis=1)
    return reduced(losses.reshape(labels.shape), reduction, size_average, reduce)


@in_full_precision
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Σ max(0, 1 - x[label] + x[other]) / C. A row of `target` lists labels, until a -1."""
    caller = "multilabel_margin_loss"
    x = floating(beside(input, target))
    scores, labels = _score_rows(caller, x), integers(caller, "targets", beside(target, x))
    if _score_rows(caller, labels).shape != scores.shape:
        raise ValueError(f"{caller}: targets of shape {labels.shape} do not fit shape {x.shape}")
    labels, count = labels.reshape(scores.shape), scores.shape[1]
    message = f"{caller}: a target is neither a class index from 0 to {count - 1} nor -1"
    extend.raise_if((labels < -1) | (labels >= count), IndexError, message)
    listed = (pg.cumsum(labels < 0, axis=1) == 0)[..., None]
    is_label = pg.any(listed & (labels[..., None] == pg.arange(count, device=x.device)), axis=1)
    leads = pg.take_along_axis(scores, pg.maximum(labels, 0), axis=1)[..., None] - scores[:, None]
    shortfalls = pg.where(listed & ~is_label[:, None], pg.relu(1 - leads), 0)
    losses = pg.sum(shortfalls, axis=(1, 2)) / count
    return reduced(losses.reshape(x.shape[:-1]), reduction, size_average, reduce)
