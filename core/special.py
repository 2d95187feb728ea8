"""Special functions, under SciPy's names. All are differentiable to any order."""

from __future__ import annotations

import operator

from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops import special as ops
from plugrad.ops.special import (
    digamma,
    erf,
    erfc,
    erfinv,
    gammaln,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)
from plugrad.ops.transcendental import sigmoid as expit

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "log_ndtr",
    "logit",
    "ndtr",
    "ndtri",
    "polygamma",
    "xlog1py",
    "xlogy",
]


def polygamma(n: int, x: ArrayLike, /) -> Tensor:
    """The `n`th derivative of digamma."""
    if (order := operator.index(n)) < 0:
        raise ValueError(f"polygamma: the order must not be negative, got {n}")
    return ops.polygamma(x, order=order) if order else digamma(x)
