"""Elementwise ops that look at how floats are stored, or that exist to avoid overflow."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.kinds import Binary, Unary
from plugrad.ops.kinks import gradient_at_kink, tangent_at_kink

if TYPE_CHECKING:
    from plugrad import Tensor

_Real = functools.partial(Binary, floating=True, takes="f")

signbit: Unary = Unary(
    "signbit",
    floating=True,
    takes="f",
    result=lambda dtype: dtypes.bool_,
    host_fallback=True,
    doc="Where the sign bit is set. Unlike x < 0, this tells -0.0 from 0.0.",
)


def _turn(x: Tensor, out: Tensor) -> Tensor:
    return pg.sign(x) * pg.sign(out)


copysign: Binary = _Real(
    "copysign",
    lambda t, out, x, y: tangent_at_kink(t * _turn(x, out), t, x, x == 0),
    None,
    vjp=lambda g, out, x, y: (gradient_at_kink(g * _turn(x, out), g, x, x == 0), None),
    decomposition=lambda x, y: pg.where(signbit(x) == signbit(y), x, -x),
    doc="The magnitude of x with the sign of y.",
)
nextafter: Binary = _Real(
    "nextafter",
    lambda t, out, x, y: t,
    None,
    host_fallback=True,
    doc="The float next to x in the direction of y.",
)
nextafter.computes = False  # the next one in float32 would round back to x


def _scaled_hypot(x: Tensor, y: Tensor) -> Tensor:
    large, small = pg.maximum(abs(x), abs(y)), pg.minimum(abs(x), abs(y))
    length = large * pg.sqrt(1 + (small / pg.where(large == 0, 1, large)) ** 2)
    return pg.where(pg.isinf(x) | pg.isinf(y), math.inf, length)


hypot: Binary = _Real(
    "hypot",
    lambda t, out, x, y: tangent_at_kink(t * direction(x, y), t, x, out == 0),
    lambda t, out, x, y: tangent_at_kink(t * direction(y, x), t, y, out == 0),
    vjp=lambda g, out, x, y: (
        gradient_at_kink(g * direction(x, y), g, x, out == 0),
        gradient_at_kink(g * direction(y, x), g, y, out == 0),
    ),
    decomposition=_scaled_hypot,
    doc="sqrt(x ** 2 + y ** 2), without overflow, and with gradient 0 at the origin.",
)


def _decompose_direction(x: Tensor, y: Tensor) -> Tensor:
    return pg.where(pg.isinf(x) | (x == 0), pg.sign(x), x / hypot(x, y))


def angle_slope(x: Tensor, y: Tensor) -> Tensor:
    """x / (x² + y²) without overflow, and 0 at the origin."""
    length = hypot(x, y)
    return pg.where(length == 0, 0, direction(x, y) / length)


# x / hypot(x, y). The quotient rule would cancel wherever x is much the larger.
direction: Binary = _Real(
    "direction",
    lambda t, out, x, y: t * (direction(y, x) * angle_slope(y, x)),
    lambda t, out, x, y: t * -(out * angle_slope(y, x)),
    decomposition=_decompose_direction,
)


def _gap(x: Tensor, y: Tensor) -> Tensor:
    """x - y, which for two equal infinities is 0."""
    return pg.where(pg.isinf(x) & (x == y), 0, x - y)


logaddexp: Binary = _Real(
    "logaddexp",
    lambda t, out, x, y: t * pg.sigmoid(_gap(x, y)),
    lambda t, out, x, y: t * pg.sigmoid(_gap(y, x)),
    decomposition=lambda x, y: pg.maximum(x, y) + pg.log1p(pg.exp(-abs(_gap(x, y)))),
    doc="log(exp(x) + exp(y)), without overflow.",
)
