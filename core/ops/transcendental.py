"""Exponentials, logarithms and the circular and hyperbolic functions."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad.engine.kinds import Binary, Unary
from plugrad.ops.arithmetic import sqrt
from plugrad.ops.floating_point import angle_slope, hypot

if TYPE_CHECKING:
    from plugrad import Tensor

_Floating = functools.partial(Unary, floating=True)

exp: Unary = _Floating("exp", lambda t, out, x: t * out, doc="e ** x.")
expm1: Unary = _Floating("expm1", lambda t, out, x: t * exp(x), doc="exp(x) - 1, accurate near 0.")
log: Unary = _Floating("log", lambda t, out, x: t / x, doc="The natural logarithm.")
log1p: Unary = _Floating("log1p", lambda t, out, x: t / (1 + x), doc="log(1 + x), accurate near 0.")
log2: Unary = _Floating(
    "log2",
    lambda t, out, x: t / (x * math.log(2)),
    decomposition=lambda x: log(x) / math.log(2),
    doc="The logarithm to base 2.",
)
log10: Unary = _Floating(
    "log10",
    lambda t, out, x: t / (x * math.log(10)),
    decomposition=lambda x: log(x) / math.log(10),
    doc="The logarithm to base 10.",
)
sigmoid: Unary = _Floating(
    "sigmoid",
    lambda t, out, x: t * sigmoid_slope(x),
    takes="f",
    decomposition=lambda x: 1 / (1 + exp(-x)),
    doc="1 / (1 + exp(-x)).",
)
# As out * (1 - out), this slope would vanish in one tail, and its own slope cancel around 0.
sigmoid_slope: Unary = _Floating(
    "sigmoid_slope",
    lambda t, out, x: t * (out * tanh(x * -0.5)),
    takes="f",
    decomposition=lambda x: 1 / (2 + _twice_cosh(x)),
)


def _twice_cosh(x: Tensor) -> Tensor:
    """Through `exp`, which libraries vectorise more often than `cosh`."""
    grown = exp(x)
    return grown + 1 / grown


def _one_minus_square(x: Tensor) -> Tensor:
    """Near ±1 the first form cancels, and near 0 the derivative of the second does."""
    return pg.where(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _atan_partial(t: Tensor, out: Tensor, x: Tensor) -> Tensor:
    if x._spec.kind == "c":
        return t / (1 + x * x)
    far = abs(x) > 1
    square = pg.where(far, 1 / x, x) ** 2
    return t * (pg.where(far, square, 1) / (1 + square))


def _squared_sech(x: Tensor) -> Tensor:
    if x._spec.kind != "c":
        return (2 / _twice_cosh(x)) ** 2
    decay = exp(2 * pg.where(pg.real(x) < 0, x, -x))  # a complex overflow would give NaN
    return 4 * decay / (1 + decay) ** 2


sin: Unary = _Floating("sin", lambda t, out, x: t * cos(x), doc="The sine.")
cos: Unary = _Floating("cos", lambda t, out, x: t * -sin(x), doc="The cosine.")
tan: Unary = _Floating("tan", lambda t, out, x: t * (1 + out * out), doc="The tangent.")
asin: Unary = _Floating(
    "asin", lambda t, out, x: t / sqrt(_one_minus_square(x)), doc="The inverse sine."
)
acos: Unary = _Floating(
    "acos", lambda t, out, x: t / -sqrt(_one_minus_square(x)), doc="The inverse cosine."
)
atan: Unary = _Floating("atan", _atan_partial, doc="The inverse tangent.")
atan2: Binary = Binary(
    "atan2",
    lambda t, out, y, x: t * angle_slope(x, y),
    lambda t, out, y, x: t * -angle_slope(y, x),
    floating=True,
    takes="f",
    doc="atan2(y, x): the angle of the point (x, y), with gradient 0 at the origin.",
)

sinh: Unary = _Floating("sinh", lambda t, out, x: t * cosh(x), doc="The hyperbolic sine.")
cosh: Unary = _Floating("cosh", lambda t, out, x: t * sinh(x), doc="The hyperbolic cosine.")
tanh: Unary = _Floating("tanh", lambda t, out, x: t * tanh_slope(x), doc="The hyperbolic tangent.")
tanh_slope: Unary = _Floating(
    "tanh_slope", lambda t, out, x: t * (-2 * out * tanh(x)), decomposition=_squared_sech
)
asinh: Unary = _Floating(
    "asinh",
    lambda t, out, x: t / (cosh(out) if x._spec.kind == "c" else hypot(x, 1)),
    doc="The inverse hyperbolic sine.",
)
acosh: Unary = _Floating(
    "acosh", lambda t, out, x: t / (sqrt(x - 1) * sqrt(x + 1)), doc="The inverse hyperbolic cosine."
)
atanh: Unary = _Floating(
    "atanh", lambda t, out, x: t / _one_minus_square(x), doc="The inverse hyperbolic tangent."
)
