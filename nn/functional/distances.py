"""Distances and similarities between vectors."""

from __future__ import annotations

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.arguments import beside, floating, in_full_precision
from plugrad.nn.functional.normalization import normalize


@in_full_precision
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A norm counts as at least `eps`."""
    pair = pg.broadcast_arrays(beside(x1, x2), beside(x2, x1))
    first, second = (normalize(x, dim=dim, eps=eps) for x in pair)
    return pg.sum(first * second, axis=dim if first.ndim else None)


@in_full_precision
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last axis."""
    gap = pg.subtract(x1, x2) + eps
    return pg.linalg.vector_norm(gap, axis=-1 if gap.ndim else None, keepdims=keepdim, ord=p)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance from each row of a matrix to each later one."""
    x = floating(input)
    if x.ndim != 2 or p < 0:
        raise ValueError(f"pdist: expected a matrix and p >= 0, got shape {x.shape} and p = {p}")
    first, second = (pg.take(x, rows, axis=0) for rows in np.triu_indices(len(x), 1))
    return pairwise_distance(first, second, p, eps=0)
