"""Arithmetic, powers, rounding and the parts of complex numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.backends.conformance.table import EMPTY, SPECIAL, Case, Draw, Row

draw = Draw()
X, Y, Z, W = draw.normal(2, 3), draw.normal(3), draw.complex(2, 3), draw.complex(3)
POSITIVE = draw.uniform(0.5, 2, 2, 3)
SIGNED = np.array([-128, -7, -1, 0, 2, 127], np.int8)
UNSIGNED = np.array([0, 1, 7, 200], np.uint8)
WIDE = np.array([2**53 + 1, -(2**40) - 3, 5])
FLAGS = np.array([False, True])
HALVES = np.array([-2.5, -1.5, -0.5, -0.3, 0.3, 0.5, 1.5, 2.5, 2.0**52 + 1])


def pairs(values: np.ndarray) -> Case:
    """Every value against every other, by broadcasting."""
    return Case(values[:, None], values)


def unary(op: str, reference: Callable[..., Any], *more: Any, complex_too: bool = False) -> Row:
    cases = [Case(X), Case(Z)] if complex_too else [Case(X)]
    edges = [Case(x) for x in (-1.5, EMPTY, SPECIAL, *more)]
    return Row(op, reference, cases, edges, signed_zeros=op not in ("sign", "relu"))


def binary(op: str, reference: Callable[..., Any], more: Sequence[Case], **options: Any) -> Row:
    cases = options.pop("cases", [Case(X, Y)])
    return Row(op, reference, cases, [Case(1.5, -2.0), Case(EMPTY, Y), *more], **options)


FLOATS, INTEGERS = pairs(SPECIAL), [pairs(SIGNED), pairs(UNSIGNED), pairs(WIDE)]
FIELD: dict[str, Any] = {"cases": [Case(X, Y), Case(Z, W)], "signed_zeros": True}
PROMOTED = [Case(X.astype(np.float32), Y), Case(SIGNED[:4], UNSIGNED)]
DIVISIONS = [pairs(np.array([-7.5, -2.0, 0.0, 0.1, 1.0, 6.0])), *INTEGERS]

ROWS = [
    binary("add", np.add, [FLOATS, *INTEGERS, pairs(FLAGS), *PROMOTED], **FIELD),
    binary("subtract", np.subtract, [FLOATS, *INTEGERS], **FIELD),
    binary("multiply", np.multiply, [FLOATS, *INTEGERS, pairs(FLAGS)], **FIELD),
    binary("divide", np.divide, [FLOATS, pairs(WIDE)], **FIELD),
    binary("floor_divide", np.floor_divide, DIVISIONS, narrow=["float32"]),
    binary("remainder", np.remainder, DIVISIONS, narrow=["float32"]),
    binary("maximum", np.maximum, [FLOATS, pairs(SIGNED), pairs(WIDE), pairs(FLAGS)]),
    binary("minimum", np.minimum, [FLOATS, pairs(SIGNED), pairs(WIDE), pairs(FLAGS)]),
    binary(
        "pow",
        np.power,
        [FLOATS, Case([[-3], [0], [7]], [0, 1, 20]), pairs(UNSIGNED)],
        cases=[Case(POSITIVE, Y), Case(Z, W)],
    ),
    Row(
        "integer_pow",
        lambda x, exponent: x**exponent,
        [Case(X, exponent=3), Case(POSITIVE, exponent=-2)],
        [Case(SPECIAL, exponent=0), Case(SPECIAL, exponent=-1), Case(SIGNED, exponent=2)],
    ),
    Row(
        "masked_multiply",
        lambda x, y, both: np.where((x == 0) | (both & (y == 0)), 0, x * y),
        [Case(X, Y, both=False)],
        [Case(*FLOATS.operands, both=both) for both in (False, True)],
    ),
    unary("negative", np.negative, SIGNED, UNSIGNED, complex_too=True),
    unary("abs", np.abs, SIGNED, UNSIGNED, FLAGS, complex_too=True),
    unary("plain_abs", np.abs, SIGNED, complex_too=True),
    unary("sign", np.sign, SIGNED, UNSIGNED),
    unary("relu", lambda x: np.maximum(x, 0), SIGNED),
    unary("floor", np.floor, HALVES),
    unary("ceil", np.ceil, HALVES),
    unary("trunc", np.trunc, HALVES),
    unary("round", np.rint, HALVES),
    Row("sqrt", np.sqrt, [Case(POSITIVE), Case(Z)], [Case(SPECIAL), Case(4)], signed_zeros=True),
    Row("real", np.real, [Case(Z)], [Case(1j)]),
    Row("imag", np.imag, [Case(Z)], [Case(1j)]),
    Row("conj", np.conj, [Case(Z)], [Case(1j)]),
    Row(
        "complex",
        np.vectorize(complex, otypes=[complex]),
        [Case(X, Y)],
        [FLOATS],
        narrow=["float32"],
    ),
]
