"""The affine map of a fully connected layer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import promote_all
from plugrad.engine.spec import Spec
from plugrad.ops.precision import in_full_precision
from plugrad.ops.rounding import OfProducts

if TYPE_CHECKING:
    from plugrad import Tensor


def _rows(x: Tensor) -> Tensor:
    return x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _infer(x: Spec, weight: Spec, *bias: Spec) -> Spec:
    if weight.ndim != 2:
        raise ValueError(f"the weight must have shape (out, in), not {weight.shape}")
    outputs, inputs = weight.shape
    if x.shape[-1:] != (inputs,):
        raise ValueError(
            f"a weight of shape {weight.shape} needs an input with {inputs} features on its "
            f"last axis, not one of shape {x.shape}"
        )
    if bias and bias[0].shape != (outputs,):
        raise ValueError(f"the bias must have shape ({outputs},), not {bias[0].shape}")
    return x.like((*x.shape[:-1], outputs))


@in_full_precision
def _decompose(x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    return sum(bias, start=_rows(x) @ weight.mT).reshape((*x.shape[:-1], weight.shape[0]))


def _vjp(g: Tensor, out: Tensor, x: Tensor, weight: Tensor, *bias: Tensor) -> list[Tensor]:
    g = _rows(g)
    gradients = [(g @ pg.conj(weight)).reshape(x.shape), g.mT @ pg.conj(_rows(x))]
    return [*gradients, pg.sum(g, axis=0)] if bias else gradients


# x @ weight.T, plus a bias if there is a third operand.
linear = OfProducts("linear", _decompose, infer=_infer, promote=promote_all, vjp=_vjp)
