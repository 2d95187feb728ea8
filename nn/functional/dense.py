"""Fully connected layers."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.functional.arguments import beside

_linear = extend.get_op("linear")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for a weight of shape (out, in)."""
    return _linear(input, weight) if bias is None else _linear(input, weight, bias)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k], for a weight of shape (out, in1, in2)."""
    x, y, weight = beside(input1, weight), beside(input2, weight), beside(weight, input1)
    if (
        weight.ndim != 3
        or x.shape[:-1] != y.shape[:-1]
        or weight.shape[1:] != x.shape[-1:] + y.shape[-1:]
    ):
        raise ValueError(
            "bilinear: expected shapes (..., in1), (..., in2) and (out, in1, in2), "
            f"got {x.shape}, {y.shape} and {weight.shape}"
        )
    halfway = linear(y, weight.flatten(0, 1)).reshape((*y.shape[:-1], *weight.shape[:2]))
    result = pg.sum(halfway * x[..., None, :], axis=-1)
    return result if bias is None else result + bias
