"""Each elementwise op as an expression that is valid both in C and in CUDA.

Operands are plain names. The source must define the `<stdint.h>` types, `INFINITY`, `NAN`,
`sigmoid` and `PG_INLINE` (the qualifiers of a helper function), and then include `HELPERS`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from plugrad.backends.fusion.tasks import Apply, dtype_of

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = frozenset([np.dtype("float16"), BFLOAT16])
"""These can be moved, chosen by `where`, and converted to and from float32. That is all."""
C_TYPES: dict[np.dtype[Any], str] = {
    **dict.fromkeys(HALVES, "uint16_t"),
    np.dtype("bool"): "uint8_t",
    np.dtype("float32"): "float",
    np.dtype("float64"): "double",
    **{np.dtype(f"{u}int{n}"): f"{u}int{n}_t" for u in ("", "u") for n in (8, 16, 32, 64)},
}

_CIRCULAR = [
    f"{arc}{name}{h}" for arc in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")
]
_EXPONENTIAL = ["erf", "erfc", "exp", "expm1", "log", "log10", "log1p", "log2", "pow", "sigmoid"]
TRANSCENDENTAL = frozenset([*_CIRCULAR, "atan2", *_EXPONENTIAL])

# By op, then by the kinds of operand dtype. {T} is the type, {U} an unsigned type that is safe to
# overflow, {bits} the width, and {f} the suffix of libm's functions.
_TEMPLATES: dict[str, dict[str, str]] = {
    **{
        name: {"f": f"{name}{{f}}({{all}})"}
        for name in (*TRANSCENDENTAL, "sqrt", "floor", "ceil", "trunc")
    },
    "pow": {"f": "pow{f}({0}, {1})", "iu": "pg_integer_power({0}, {1} > 0 ? {1} : 0)"},
    "signbit": {"f": "copysign{f}(({T})1, {0}) < 0"},
    "round": {"f": "rint{f}({0})"},
    "add": {"f": "{0} + {1}", "iu": "({U}){0} + ({U}){1}", "b": "{0} | {1}"},
    "subtract": {"f": "{0} - {1}", "iu": "({U}){0} - ({U}){1}"},
    "multiply": {"f": "{0} * {1}", "iu": "({U}){0} * ({U}){1}", "b": "{0} & {1}"},
    "divide": {"f": "{0} / {1}"},
    "negative": {"f": "-{0}", "iu": "0 - ({U}){0}"},
    "abs": {"f": "fabs{f}({0})", "i": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}", "bu": "{0}"},
    "maximum": {"f": "pg_larger{f}({0}, {1})", "biu": "{0} > {1} ? {0} : {1}"},
    "minimum": {"f": "pg_smaller{f}({0}, {1})", "biu": "{0} < {1} ? {0} : {1}"},
    "relu": {"fiu": "{0} < 0 ? 0 : {0}"},
    "floor_divide": {
        "i": "{1} == 0 ? 0 : {1} == -1 ? ({T})(0 - ({U}){0}) "
        ": {0} / {1} - ({0} % {1} != 0 && ({0} ^ {1}) < 0)",
        "u": "{1} == 0 ? 0 : {0} / {1}",
        "f": "pg_floor_divide{f}({0}, {1})",
    },
    "remainder": {
        "i": "{1} == 0 || {1} == -1 ? 0 "
        ": {0} % {1} + ({0} % {1} != 0 && ({0} ^ {1}) < 0 ? {1} : 0)",
        "u": "{1} == 0 ? 0 : {0} % {1}",
        "f": "fmod{f}({0}, {1}) == 0 ? copysign{f}(({T})0, {1}) "
        ": fmod{f}({0}, {1}) + (({0} < 0) != ({1} < 0) ? {1} : 0)",
    },
    "equal": {"biuf": "{0} == {1}"},
    "not_equal": {"biuf": "{0} != {1}"},
    "less": {"biuf": "{0} < {1}"},
    "less_equal": {"biuf": "{0} <= {1}"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "bitwise_invert": {"b": "{0} ^ 1", "iu": "~{0}"},
    "bitwise_left_shift": {"iu": "({U}){1} < {bits} ? ({U}){0} << {1} : 0"},
    "bitwise_right_shift": {
        "i": "{0} >> (({U}){1} < {bits} ? {1} : {bits} - 1)",
        "u": "{1} < {bits} ? {0} >> {1} : 0",
    },
    "where": {"biuf": "{0} ? {1} : {2}"},
    "masked_multiply": {"f": "{0} == 0 ? 0 : {0} * {1}"},
    "astype": {"biuf": "{0}"},
    "round_to": {"f": "pg_from_{precision}(pg_to_{precision}({0}))"},
    "random_bits": {"i": "pg_threefry({0}, {1})"},
}

HELPERS = r"""
// NaN wins. Selecting by bits keeps a chain of these free of branches, which would not vectorise.
#define PG_EXTREMUM(name, T, U, BEATS) PG_INLINE T name(T x, T y) { \
    union { T number; U bits; } other = {x BEATS y ? x : y}, own = {x}; \
    other.bits |= own.bits & -(U)(x != x); \
    return other.number; }
PG_EXTREMUM(pg_largerf, float, uint32_t, >) PG_EXTREMUM(pg_smallerf, float, uint32_t, <)
PG_EXTREMUM(pg_larger, double, uint64_t, >) PG_EXTREMUM(pg_smaller, double, uint64_t, <)

#define PG_FLOOR_DIVIDE(f, T) PG_INLINE T pg_floor_divide##f(T x, T y) { \
    T rest = fmod##f(x, y); \
    T whole = rint##f((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0)); \
    return y == 0 ? x / y : whole == 0 ? copysign##f(whole, x / y) : whole; }
PG_FLOOR_DIVIDE(f, float) PG_FLOOR_DIVIDE(, double)

PG_INLINE uint64_t pg_integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
    return power;
}

typedef union { float number; uint32_t bits; } pg_word;
PG_INLINE float pg_float(uint32_t bits) { pg_word word; word.bits = bits; return word.number; }
PG_INLINE uint32_t pg_word_of(float number) { pg_word word = {number}; return word.bits; }
PG_INLINE float pg_from_bfloat16(uint32_t half) { return pg_float(half << 16); }
PG_INLINE uint32_t pg_to_bfloat16(float x) {
    uint32_t bits = pg_word_of(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (x != x ? bits | 0x400000 : rounded) >> 16;
}
PG_INLINE float pg_from_float16(uint32_t half) {
    uint32_t size = (half & 0x7fff) << 13, exponent = half & 0x7c00;
    uint32_t normal = size + (exponent == 0x7c00 ? 224 << 23 : 112 << 23);
    uint32_t tiny = pg_word_of(pg_float(size + (113 << 23)) - pg_float(113 << 23));
    return pg_float((exponent ? normal : tiny) | (half & 0x8000) << 16);
}
PG_INLINE uint32_t pg_to_float16(float x) {
    uint32_t size = pg_word_of(x) & 0x7fffffff;
    uint32_t normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t tiny = pg_word_of(pg_float(size) + 0.5f) - (126 << 23);  // the addition rounds
    uint32_t finite = size < 113 << 23 ? tiny : normal < 0x7c00 ? normal : 0x7c00;
    return (size > 255 << 23 ? 0x7e00 : finite) | (pg_word_of(x) >> 16 & 0x8000);
}

#define PG_MIX(r) a += b; b = (b << r | b >> (32 - r)) ^ a;
#define PG_ODD PG_MIX(13) PG_MIX(15) PG_MIX(26) PG_MIX(6)
#define PG_EVEN PG_MIX(17) PG_MIX(29) PG_MIX(16) PG_MIX(24)
PG_INLINE uint64_t pg_threefry(uint64_t key, uint64_t counter) {
    uint32_t k0 = key >> 32, k1 = key, k2 = k0 ^ k1 ^ 0x1BD11BDA;
    uint32_t a = (uint32_t)(counter >> 32) + k0, b = (uint32_t)counter + k1;
    PG_ODD  a += k1; b += k2 + 1;
    PG_EVEN a += k2; b += k0 + 2;
    PG_ODD  a += k0; b += k1 + 3;
    PG_EVEN a += k1; b += k2 + 4;
    PG_ODD  a += k2; b += k0 + 5;
    return (uint64_t)a << 32 | b;
}
"""


def template(op: str, dtype: np.dtype[Any]) -> str | None:
    """The pattern for `op` on operands of `dtype`, if there is one."""
    if dtype in HALVES:
        return {"astype": f"pg_from_{dtype.name}({{0}})", "where": "{0} ? {1} : {2}"}.get(op)
    by_kind = _TEMPLATES.get(op, {})
    return next((text for kinds, text in by_kind.items() if dtype.kind in kinds), None)


def expression(apply: Apply, operands: Sequence[str]) -> str:
    """The value of `apply`, to be assigned to a variable of its dtype."""
    if apply.op == "astype" and apply.dtype.kind == "b":
        return f"{operands[0]} != 0"
    if apply.op == "astype" and apply.dtype in HALVES:
        return f"pg_to_{apply.dtype.name}({operands[0]})"
    if apply.op == "round_to":
        return _TEMPLATES[apply.op]["f"].format(*operands, precision=apply.params["precision"].name)
    if apply.op == "masked_multiply" and apply.params["both"]:
        return "({0} == 0) | ({1} == 0) ? 0 : {0} * {1}".format(*operands)
    return spell(apply.op, dtype_of(apply.operands[-1]), operands)


def spell(op: str, dtype: np.dtype[Any], operands: Sequence[str]) -> str:
    """`op` applied to operands of `dtype`."""
    pattern = template(op, dtype)
    assert pattern is not None
    return pattern.format(
        *operands,
        all=", ".join(operands),
        T=C_TYPES[dtype],
        U="uint64_t" if dtype.itemsize == 8 else "uint32_t",
        bits=8 * dtype.itemsize,
        f="f" if dtype == np.float32 else "",
    )


def literal(number: float, dtype: np.dtype[Any]) -> str:
    """A constant, exactly."""
    if dtype in HALVES:
        return literal(np.array(number, dtype).view(np.uint16).item(), np.dtype("uint16"))
    if dtype.kind != "f":
        return f"(({C_TYPES[dtype]}){int(number) % 2**64:#x}ull)"
    if math.isfinite(number):
        text = float(number).hex()
    else:
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return f"(({C_TYPES[dtype]}){text})"


def identity_value(combine: str, dtype: np.dtype[Any]) -> float:
    """The value that a reduction starts from."""
    if combine == "add":
        return 0
    if dtype.kind in "fb":
        lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return lowest if combine == "maximum" else highest


def identity(combine: str, dtype: np.dtype[Any]) -> str:
    """`identity_value` as a literal."""
    return literal(identity_value(combine, dtype), dtype)
