"""The Gaussian error linear unit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.kinds import Fused
from plugrad.ops.special import erf

if TYPE_CHECKING:
    from plugrad import Tensor

# Φ(x) ≈ (1 + tanh(_LINEAR x + _CUBIC x³)) / 2
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _decompose(x: Tensor, approximate: bool) -> tuple[Tensor, Tensor]:
    curve = pg.tanh(x * (_LINEAR + _CUBIC * (x * x))) if approximate else erf(x * math.sqrt(0.5))
    gate = 0.5 * curve + 0.5
    return x * gate, gate


def _vjp(gs: Sequence[Any], outputs: Sequence[Tensor], x: Tensor, approximate: bool) -> Any:
    (g, gate_gradient), (out, gate) = gs, outputs
    if gate_gradient is not None:
        return NotImplemented
    if approximate:
        return g * (gate + out * (1 - gate) * (2 * _LINEAR + 6 * _CUBIC * (x * x)))
    return g * (gate + x * pg.exp(-0.5 * (x * x)) * (_LINEAR / 2))


# x Φ(x), and then Φ(x), which is costly enough to keep for the way back.
gelu = Fused("gelu", _decompose, vjp=_vjp, multiple=True)
