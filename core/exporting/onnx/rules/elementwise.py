"""Arithmetic, comparisons, bit operations and casts."""

from __future__ import annotations

import functools
from typing import Any

from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Wire
from plugrad.exporting.onnx.translate import Translator, complex_rule, rule

_SAME_NAME = "abs acos acosh add asin asinh atan atanh ceil cos cosh equal erf exp floor less log"
_SAME_NAME += " pow round sin sinh sqrt tan tanh where"
_OPERATORS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
}
_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}


def _operator(op: str, g: Translator, *operands: Term) -> Wire:
    return getattr(g, op)(*operands)


def _logic(op: str, g: Translator, *operands: Term) -> Wire:
    return _operator(op if operands[0].spec.kind == "b" else f"Bitwise{op}", g, *operands)


for _table, _rule in [(_OPERATORS, _operator), (_LOGIC, _logic)]:
    for _name, _op in _table.items():
        rule(_name)(functools.partial(_rule, _op))


@rule("astype")
def _astype(g: Translator, x: Term, dtype: DType, weak: bool) -> Wire:
    return g.cast(x, dtype)


@rule("transfer", "barrier")
@complex_rule("transfer", "barrier")
def _unchanged(g: Translator, *operands: Term, **params: Any) -> list[Term]:
    return list(operands)


@rule("relu")
def _relu(g: Translator, x: Term) -> Wire | None:
    return g.Relu(x) if x.spec.kind == "f" else None


@rule("sigmoid")
def _sigmoid(g: Translator, x: Term) -> Wire | None:
    return None if x.dtype == dtypes.float64 else g.Sigmoid(x)  # which loses its lower tail


def _divided(g: Translator, x: Term, y: Term) -> tuple[Wire, Wire]:
    """x // y and x % y. ONNX's division rounds towards zero, and plugrad's down."""
    if x.spec.kind == "f":
        rest = g.Mod(x, y, fmod=1)
        quotient = g.Where(g.Equal(y, 0), g.Div(x, y), g.Round(g.Div(g.Sub(x, rest), y)))
    else:
        # Dividing by 0, or the least integer by -1, would stop the runtime. Both multiply by y.
        traps = g.Equal(y, 0) if x.spec.kind == "u" else g.Or(g.Equal(y, 0), g.Equal(y, -1))
        divisor = g.Where(traps, 1, y)
        quotient = g.Div(x, divisor)
        rest = g.Sub(x, g.Mul(quotient, divisor))
        quotient = g.Where(traps, g.Mul(x, y), quotient)
    overshot = g.And(g.Xor(g.Less(rest, 0), g.Less(y, 0)), g.Not(g.Equal(rest, 0)))
    return g.Sub(quotient, g.cast(overshot, x.dtype)), g.Where(overshot, g.Add(rest, y), rest)


@rule("floor_divide")
def _floor_divide(g: Translator, x: Term, y: Term) -> Wire:
    return _divided(g, x, y)[0]


@rule("remainder")
def _remainder(g: Translator, x: Term, y: Term) -> Wire:
    return _divided(g, x, y)[1]


def _shifted(g: Translator, x: Term | Wire, count: Term, direction: str) -> Wire:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    bits, steps = g.cast(x, dtypes.uint64), g.cast(count, dtypes.uint64)
    moved = g.cast(g.BitShift(bits, g.Min(steps, 63), direction=direction), x.dtype)
    return moved if count.number in range(64) else g.Where(g.Less(steps, 64), moved, 0)


@rule("bitwise_left_shift")
def _left_shift(g: Translator, x: Term, count: Term) -> Wire:
    return _shifted(g, x, count, "LEFT")


@rule("bitwise_right_shift")
def _right_shift(g: Translator, x: Term, count: Term) -> Wire:
    sign = g.Neg(g.cast(g.Less(x, 0), x.dtype))  # a negative number is shifted as its complement
    return g.BitwiseXor(_shifted(g, g.BitwiseXor(x, sign), count, "RIGHT"), sign)
