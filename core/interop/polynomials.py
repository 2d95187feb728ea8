"""NumPy's polynomials, with the highest power first."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine.autocast import without_autocast
from plugrad.engine.errors import TraceError
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.elementwise import inexact
from plugrad.interop.functions import implements


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    p, x = as_tensors([p, x])
    result = pg.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    x = as_tensor(x)
    columns = x.size if N is None else operator.index(N)
    if x.ndim != 1 or columns < 0:
        raise ValueError(f"vander: needs a vector and N >= 0, got shape {x.shape} and N={N}")
    factors = pg.broadcast_to(x[:, None], (x.size, max(columns - 1, 0)))
    powers = pg.cumulative_prod(factors, axis=1, include_initial=True)[:, :columns]
    return (powers if increasing else pg.flip(powers, 1)).contiguous()


@implements(np.polyfit)
@without_autocast
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    x, y, order = inexact(x), inexact(y), int(deg) + 1
    if order < 1 or x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise ValueError(f"polyfit: cannot fit degree {deg} to x of {x.shape} and y of {y.shape}")
    design, targets = vander(x, order), y.reshape(len(y), -1)
    if w is not None:
        w = as_tensor(w)
        if w.shape != x.shape:
            raise ValueError(f"polyfit: weights of shape {w.shape} do not fit x of {x.shape}")
        design, targets = design * w[:, None], targets * w[:, None]
    # Columns of one length make the system far better conditioned.
    scale = pg.linalg.vector_norm(design, axis=0)
    scale = pg.where(scale == 0, 1, scale)
    design, rcond = design / scale, len(x) * pg.finfo(x).eps if rcond is None else rcond
    solution, residuals, rank, singular_values = pg.linalg.lstsq(design, targets, rcond)
    coefficients = (solution / scale[:, None]).reshape((order, *y.shape[1:]))
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    _warn_if_deficient(rank, order)
    if not cov:
        return coefficients
    covariance = pg.linalg.inv(design.T @ design) / pg.outer(scale, scale)
    if cov == "unscaled":
        return coefficients, covariance if y.ndim == 1 else covariance[..., None]
    if len(x) <= order:
        raise ValueError("polyfit: a scaled covariance needs more points than coefficients")
    covariance = covariance[..., None] * (residuals / (len(x) - order))
    return coefficients, covariance.reshape((order, order, *y.shape[1:]))


def _warn_if_deficient(rank: Tensor, order: int) -> None:
    try:
        is_deficient = rank.item() < order
    except TraceError:  # under jit or vmap there is no one rank to read
        return
    if is_deficient:
        warnings.warn("polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=5)
