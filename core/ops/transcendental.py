"""Exponentials, logarithms and the circular and hyperbolic functions."""

from __future__ import annotations

import functools
import math

from plugrad.engine.kinds import Binary, Unary
from plugrad.ops.arithmetic import sqrt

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
    lambda t, out, x: t * (out * (1 - out)),
    takes="f",
    decomposition=lambda x: 1 / (1 + exp(-x)),
    doc="1 / (1 + exp(-x)).",
)

sin: Unary = _Floating("sin", lambda t, out, x: t * cos(x), doc="The sine.")
cos: Unary = _Floating("cos", lambda t, out, x: t * -sin(x), doc="The cosine.")
tan: Unary = _Floating("tan", lambda t, out, x: t * (1 + out * out), doc="The tangent.")
asin: Unary = _Floating(
    "asin", lambda t, out, x: t / sqrt((1 - x) * (1 + x)), doc="The inverse sine."
)
acos: Unary = _Floating(
    "acos", lambda t, out, x: t / -sqrt((1 - x) * (1 + x)), doc="The inverse cosine."
)
atan: Unary = _Floating("atan", lambda t, out, x: t / (1 + x * x), doc="The inverse tangent.")
atan2: Binary = Binary(
    "atan2",
    lambda t, out, y, x: t * (x / (x * x + y * y)),
    lambda t, out, y, x: t * (-y / (x * x + y * y)),
    floating=True,
    takes="f",
    doc="atan2(y, x): the angle of the point (x, y).",
)

sinh: Unary = _Floating("sinh", lambda t, out, x: t * cosh(x), doc="The hyperbolic sine.")
cosh: Unary = _Floating("cosh", lambda t, out, x: t * sinh(x), doc="The hyperbolic cosine.")
tanh: Unary = _Floating(
    "tanh", lambda t, out, x: t * (1 - out * out), doc="The hyperbolic tangent."
)
asinh: Unary = _Floating(
    "asinh", lambda t, out, x: t / cosh(out), doc="The inverse hyperbolic sine."
)
acosh: Unary = _Floating(
    "acosh", lambda t, out, x: t / (sqrt(x - 1) * sqrt(x + 1)), doc="The inverse hyperbolic cosine."
)
atanh: Unary = _Floating(
    "atanh", lambda t, out, x: t / ((1 - x) * (1 + x)), doc="The inverse hyperbolic tangent."
)
