"""Losses of predicted quantities: their errors, or their likelihoods."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import beside, in_full_precision, plain_abs
from plugrad.nn.functional.loss_arguments import chosen_reduction, fitted, paired, reduced, weighted


def _weighted_mean(caller: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """`reduced`, except that "mean" divides by the total weight."""
    if weight is None or reduction != "mean":
        return reduced(weighted(caller, losses, weight), reduction)
    weights = pg.broadcast_to(fitted(caller, "weight", weight, losses), losses.shape)
    return pg.sum(losses * weights) / pg.sum(weights)


@in_full_precision
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    losses = pg.square(pg.subtract(*paired("mse_loss", input, target)))
    reduction = chosen_reduction(reduction, size_average, reduce)
    return _weighted_mean("mse_loss", losses, weight, reduction)


@in_full_precision
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    losses = plain_abs(pg.subtract(*paired("l1_loss", input, target)))
    reduction = chosen_reduction(reduction, size_average, reduce)
    return _weighted_mean("l1_loss", losses, weight, reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    size = plain_abs(error)
    return pg.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


@in_full_precision
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to `delta`, and growing linearly from there."""
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    losses = _huber(pg.subtract(*paired("huber_loss", input, target)), delta)
    return reduced(weighted("huber_loss", losses, weight), reduction)


@in_full_precision
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded off within `beta` of zero."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, not {beta}")
    error = pg.subtract(*paired("smooth_l1_loss", input, target))
    losses = _huber(error, beta) / beta if beta else plain_abs(error)
    return reduced(losses, reduction, size_average, reduce)


@in_full_precision
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts, given the rate or, with `log_input`, its logarithm.

    `full` adds Stirling's approximation of log(target!).
    """
    x, counts = paired("poisson_nll_loss", input, target)
    losses = pg.exp(x) - counts * x if log_input else x - counts * pg.log(x + eps)
    if full:
        stirling = counts * (pg.log(counts) - 1) + 0.5 * pg.log(math.tau * counts)
        losses = losses + pg.where(counts > 1, stirling, 0)
    return reduced(losses, reduction, size_average, reduce)


@in_full_precision
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of `target` under normals of mean `input` and variance `var`.

    `var` may lack the last axis. It is raised to at least `eps`, which its gradient passes through.
    `full` adds the constant log(2π) / 2.
    """
    caller = "gaussian_nll_loss"
    x, target = paired(caller, input, target)
    var = pg.full_like(x, var) if isinstance(var, int | float) else beside(var, x)
    var = fitted(
        caller, "variance", var[..., None] if x.ndim and var.shape == x.shape[:-1] else var, x
    )
    extend.raise_if(var < 0, ValueError, f"{caller}: a variance is negative")
    var = pg.where(var < eps, (var - var.detach()) + eps, var)
    losses = 0.5 * (pg.log(var) + (x - target) ** 2 / var)
    return reduced(losses + 0.5 * math.log(math.tau) if full else losses, reduction)
