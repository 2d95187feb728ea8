"""Second derivatives at the kink of `abs` or of a norm.

The slope there is 0 by convention. The Hessian of `norm(w) ** 2` is made of that slope, so the
chain rule would give 0 for twice the identity, and no rule of the norm can get it back. But a rule
can notice that the function around it may smooth the kink away, and make the result NaN.

It passes the derivative that it has computed through `gradient_at_kink` or `tangent_at_kink`. They
return it unchanged and at no cost, and matter only if it is differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import align_batch, broadcast_batch, total
from plugrad.engine.op import MaybeTensors, Op, Tensors

if TYPE_CHECKING:
    from plugrad import Tensor


def gradient_at_kink(gradient: Tensor, g: Tensor, x: Tensor, at_kink: Tensor) -> Tensor:
    """For a reverse rule, whose cotangent `g` is the slope of the function around the kink.

    Only a slope that passes through 0 can smooth it. One that is constant or not 0 leaves a true
    kink, as in an L1 loss, whose second derivative is 0 by convention.
    """
    return _marked_gradient(gradient, g, x, at_kink & (g == 0))


def tangent_at_kink(tangent: Tensor, t: Tensor, x: Tensor, at_kink: Tensor) -> Tensor:
    """For a forward rule, which cannot see the function around the kink."""
    return _marked_tangent(tangent, t, x, at_kink & (t != 0))


def _nan_where(condition: Tensor, like: Tensor) -> Tensor:
    return pg.where(condition, math.nan, pg.zeros_like(like))


class _Marked(Op):
    """`(derivative, incoming, x, doubtful) -> derivative`, whose slope in a doubtful `x` is NaN."""

    def __init__(self, name: str, is_reverse: bool) -> None:
        super().__init__(
            name,
            lambda derivative, *others: derivative,
            jvp=self._jvp,
            batch=self._batch,
            converts_operands=False,
            forwards=0,
        )
        self.is_reverse = is_reverse

    def _matters(self, varies: Sequence[bool]) -> bool:
        _, incoming_varies, x_varies, _ = varies
        return x_varies and (incoming_varies or not self.is_reverse)

    def _jvp(self, tangents: MaybeTensors, out: Tensor, *inputs: Tensor) -> Tensor | None:
        own, _, direction, _ = tangents
        if direction is None or not self._matters([t is not None for t in tangents]):
            return own
        # What does not move, such as a point's distance from itself, has no curvature.
        return total([own, _nan_where(inputs[-1] & (direction != 0), out)])

    def pull(
        self,
        cotangents: MaybeTensors,
        outputs: Tensors,
        inputs: Tensors,
        wanted: Sequence[bool],
        params: dict[str, Any],
    ) -> MaybeTensors:
        (g,) = cotangents
        if g is None or not self._matters(wanted):
            return [g, None, None, None]
        # A gradient's cotangent is a direction. A tangent's is the slope around the kink.
        doubtful = inputs[-1] & (g != 0 if self.is_reverse else g == 0)
        return [g, None, _nan_where(doubtful, g), None]

    def _batch(self, batched: Sequence[bool], *inputs: Tensor) -> Tensor:
        return self(*align_batch([True] * len(inputs), broadcast_batch(batched, inputs)))


_marked_gradient = _Marked("gradient_at_kink", is_reverse=True)
_marked_tangent = _Marked("tangent_at_kink", is_reverse=False)
