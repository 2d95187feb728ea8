"""Activations of the form x G(x), with a gate G that rises from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import Elementwise, Fused
from plugrad.ops.arithmetic import masked_multiply
from plugrad.ops.precision import in_full_precision
from plugrad.ops.special import erfc
from plugrad.ops.transcendental import sigmoid_slope

if TYPE_CHECKING:
    from plugrad import Tensor

_PEAK_DENSITY = 1 / math.sqrt(math.tau)

# Φ(x) ≈ sigmoid(_LINEAR x + _CUBIC x³) is the "tanh" form, without its cancelling 1 + tanh.
_LINEAR = 4 * _PEAK_DENSITY
_CUBIC = 0.044715 * _LINEAR


def _times(vanishing: Tensor, growing: Tensor) -> Tensor:
    """A product that is 0 in the tails, even once its second factor is infinite."""
    return masked_multiply(vanishing, growing, both=False)


def _logit(x: Tensor) -> Tensor:
    return x * (_LINEAR + _CUBIC * (x * x))


def _logit_slope(x: Tensor) -> Tensor:
    return _LINEAR + 3 * _CUBIC * (x * x)


@in_full_precision
def _decompose(x: Tensor, approximate: bool) -> tuple[Tensor, Tensor]:
    gate = pg.sigmoid(_logit(x)) if approximate else 0.5 * erfc(x * -math.sqrt(0.5))
    return _times(gate, x), gate


@in_full_precision
def _density(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        return _times(sigmoid_slope(_logit(x)), _logit_slope(x))
    return _PEAK_DENSITY * pg.exp(-0.5 * (x * x))


@in_full_precision
def _decompose_slope(x: Tensor, gate: Tensor, approximate: bool) -> Tensor:
    if approximate:  # 1 - gate cancels only where its term is negligible
        return gate + _times(gate * (1 - gate), x * _logit_slope(x))
    return gate + _times(_density(x, approximate=False), x)


@in_full_precision
def _curvature(x: Tensor, approximate: bool) -> Tensor:
    if not approximate:
        return _times(_density(x, approximate=False), 2 - x * x)
    logit, slope = _logit(x), _logit_slope(x)
    bend = 6 * _CUBIC * x - slope * slope * pg.tanh(0.5 * logit)
    return _times(sigmoid_slope(logit), 2 * slope + x * bend)


# The second operand is Φ(x). The first partial is the whole derivative, through both.
gelu_slope = Elementwise(
    "gelu_slope",
    lambda t, out, x, gate, approximate: t * _curvature(x, approximate=approximate),
    None,
    takes="f",
    decomposition=_decompose_slope,
)


def _jvp(
    tangents: Sequence[Tensor], outputs: Sequence[Tensor], x: Tensor, approximate: bool
) -> list[Tensor]:
    slopes = (
        gelu_slope(x, outputs[1], approximate=approximate),
        _density(x, approximate=approximate),
    )
    return [tangents[0] * slope for slope in slopes]


# x Φ(x), and then Φ(x), which is costly enough to keep for the way back.
gelu = Fused("gelu", _decompose, jvp=_jvp, multiple=True)


def _gated(
    name: str,
    gate_and_density: Callable[[Tensor], tuple[Tensor, Tensor]],
    curvature: Callable[[Tensor], Tensor],
) -> Elementwise:
    """x G(x), given G with G', and the second derivative of the whole."""

    @in_full_precision
    def value(x: Tensor) -> Tensor:
        return _times(gate_and_density(x)[0], x)

    @in_full_precision
    def slope(x: Tensor) -> Tensor:
        gate, density = gate_and_density(x)
        return gate + _times(density, x)

    slope_op = Elementwise(
        f"{name}_slope",
        lambda t, out, x: t * in_full_precision(curvature)(x),
        takes="f",
        decomposition=slope,
    )
    return Elementwise(name, lambda t, out, x: t * slope_op(x), takes="f", decomposition=value)


def _silu_gate(x: Tensor) -> tuple[Tensor, Tensor]:
    gate = pg.sigmoid(x)
    return gate, gate * (1 - gate)  # this cancels only where its term is negligible


def _silu_curvature(x: Tensor) -> Tensor:
    return _times(sigmoid_slope(x), 2 - x * pg.tanh(0.5 * x))


def _mish_gate(x: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(softplus(x)) is (1 - r²) / (1 + r²), with r = sigmoid(-x)."""
    rising = pg.sigmoid(x)
    r = 1 - rising
    scale = 1 / (1 + r * r)
    return rising * (1 + r) * scale, 4 * rising * (r * scale) ** 2


def _mish_curvature(x: Tensor) -> Tensor:
    rising, r = pg.sigmoid(x), pg.sigmoid(-x)
    density = 4 * rising * (r / (1 + r * r)) ** 2
    return _times(density, 2 + x * (r - 2 * rising * _mish_gate(x)[0]))


def _hardswish_gate(x: Tensor) -> tuple[Tensor, Tensor]:
    return pg.clip((x + 3) * (1 / 6), 0, 1), (abs(x) < 3).astype(x.dtype) * (1 / 6)


hardswish = _gated("hardswish", _hardswish_gate, lambda x: 2 * _hardswish_gate(x)[1])
silu = _gated("silu", _silu_gate, _silu_curvature)
mish = _gated("mish", _mish_gate, _mish_curvature)
