"""Exponentials, logarithms and the circular and hyperbolic functions."""

from __future__ import annotations

import functools
import math

from plugrad.engine.kinds import Elementwise
from plugrad.engine.op import Op
from plugrad.ops.arithmetic import sqrt

_Floating = functools.partial(Elementwise, floating=True)

exp: Op = _Floating("exp", lambda t, out, x: t * out, doc="e ** x.")
expm1: Op = _Floating("expm1", lambda t, out, x: t * exp(x), doc="exp(x) - 1, accurate near 0.")
log: Op = _Floating("log", lambda t, out, x: t / x, doc="The natural logarithm.")
log1p: Op = _Floating("log1p", lambda t, out, x: t / (1 + x), doc="log(1 + x), accurate near 0.")
log2: Op = _Floating(
    "log2",
    lambda t, out, x: t / (x * math.log(2)),
    decomposition=lambda x: log(x) / math.log(2),
    doc="The logarithm to base 2.",
)
log10: Op = _Floating(
    "log10",
    lambda t, out, x: t / (x * math.log(10)),
    decomposition=lambda x: log(x) / math.log(10),
    doc="The logarithm to base 10.",
)
sigmoid: Op = _Floating(
    "sigmoid",
    lambda t, out, x: t * (out * (1 - out)),
    takes="f",
    decomposition=lambda x: 1 / (1 + exp(-x)),
    doc="1 / (1 + exp(-x)).",
)

sin: Op = _Floating("sin", lambda t, out, x: t * cos(x), doc="The sine.")
cos: Op = _Floating("cos", lambda t, out, x: t * -sin(x), doc="The cosine.")
tan: Op = _Floating("tan", lambda t, out, x: t * (1 + out * out), doc="The tangent.")
asin: Op = _Floating("asin", lambda t, out, x: t / sqrt((1 - x) * (1 + x)), doc="The inverse sine.")
acos: Op = _Floating(
    "acos", lambda t, out, x: t / -sqrt((1 - x) * (1 + x)), doc="The inverse cosine."
)
atan: Op = _Floating("atan", lambda t, out, x: t / (1 + x * x), doc="The inverse tangent.")
atan2: Op = _Floating(
    "atan2",
    lambda t, out, y, x: t * (x / (x * x + y * y)),
    lambda t, out, y, x: t * (-y / (x * x + y * y)),
    takes="f",
    doc="atan2(y, x): the angle of the point (x, y).",
)

sinh: Op = _Floating("sinh", lambda t, out, x: t * cosh(x), doc="The hyperbolic sine.")
cosh: Op = _Floating("cosh", lambda t, out, x: t * sinh(x), doc="The hyperbolic cosine.")
tanh: Op = _Floating("tanh", lambda t, out, x: t * (1 - out * out), doc="The hyperbolic tangent.")
asinh: Op = _Floating("asinh", lambda t, out, x: t / cosh(out), doc="The inverse hyperbolic sine.")
acosh: Op = _Floating(
    "acosh", lambda t, out, x: t / (sqrt(x - 1) * sqrt(x + 1)), doc="The inverse hyperbolic cosine."
)
atanh: Op = _Floating(
    "atanh", lambda t, out, x: t / ((1 - x) * (1 + x)), doc="The inverse hyperbolic tangent."
)
