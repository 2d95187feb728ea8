"""Reductions and the matrix product."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad.backends.conformance.table import EMPTY, LARGE, Case, Draw, Row

draw = Draw()
X, CUBE, Z = draw.normal(2, 3), draw.normal(2, 3, 2), draw.complex(2, 3)
LONG = draw.uniform(0.9, 1.1, 3, 131)  # more than a vector register, with a remainder
TIES_AND_NANS = np.array([[1, 3, 3], [np.nan, 0, np.nan], [0, np.nan, np.inf], [-np.inf] * 3])
SMALL = np.array([[100, 100, -3], [-5, -7, -5]], np.int8)


def over(x: Any, *axes: int, keepdims: bool = False) -> Case:
    return Case(x, axes=axes, keepdims=keepdims)


def reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x, axes, keepdims: ufunc.reduce(x, axes, x.dtype, keepdims=keepdims)


def position(find: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keepdims: find(x, axes[0], keepdims=keepdims)


ONE_AXIS = [over(TIES_AND_NANS, 1), over(SMALL, 1), over(X > 0, 0), over(EMPTY, 1)]
ONE_AXIS += [over(LONG, 1), over(LONG, 0, keepdims=True)]
ANY_AXES = [*ONE_AXIS, over(CUBE, 0, 2, keepdims=True), over(X, 0, 1), over(X), over(2.0)]
MANY_ROWS = [(2**15, 2), (16411, 2), (131, 130, 2)]  # the second has a prime length
MANY = Draw(1).uniform(0.98, 1.02, *LARGE)
BOTH_WAYS = [over(MANY, 0), over(MANY, 1)]
TALL = Draw(2).normal(2, 521, 263) / 16

ROWS = [
    Row(
        "sum",
        reduction(np.add),
        [over(X, 1), over(Z, 0, keepdims=True)],
        [*ANY_AXES, over(EMPTY, 0), over([2**53, 1], 0)],
        large=BOTH_WAYS,
    ),
    Row(
        "long_sum",
        reduction(np.add),
        [over(X, 0)],
        [over(draw.integers(0, 9, *shape), *range(len(shape) - 1)) for shape in MANY_ROWS],
    ),
    Row(
        "norm",
        lambda x, axes, keepdims, p: np.sum(abs(x) ** p, axes, keepdims=keepdims) ** (1 / p),
        [
            Case(x, axes=(1,), keepdims=False, p=p)
            for x, p in [(X, 2.0), (Z, 2.0), (X, 3.0), (Z, -1.5)]
        ],
        [Case(x, axes=(0,), keepdims=True, p=2.0) for x in (EMPTY, TIES_AND_NANS, 0 * X)],
        large=[Case(MANY, axes=(1,), keepdims=False, p=2.0)],
    ),
    Row(
        "prod",
        reduction(np.multiply),
        [over(X, 1), over([[2.0, 0.0, 5.0], [2.0, 0.0, 0.0]], 1)],
        [*ANY_AXES, over(EMPTY, 0), over(Z, 0)],
        large=[over(MANY, 0)],
    ),
    Row("max", reduction(np.maximum), [over(X, 1)], ANY_AXES, large=BOTH_WAYS),
    Row("min", reduction(np.minimum), [over(X, 0, keepdims=True)], ANY_AXES, large=BOTH_WAYS),
    Row("argmax", position(np.argmax), [over(X, 1)], ONE_AXIS, large=BOTH_WAYS),
    Row("argmin", position(np.argmin), [over(X, 0)], ONE_AXIS, large=BOTH_WAYS),
    Row(
        "matmul",
        np.matmul,
        [Case(draw.normal(1, 2, 3), CUBE), Case(Z, draw.complex(3, 2))],
        [
            Case(LONG, LONG.T),
            Case(EMPTY, X.T),
            Case(EMPTY.T, EMPTY),
            Case([[2**40 + 1, 3]], [[2**15 + 1], [-1]]),
            Case(X > 0, X.T < 0),
            Case([[0.0, 1.0]], [[np.inf, 1.0], [1.0, np.inf]]),
        ],
        large=[Case(np.hstack(TALL), np.vstack(TALL.mT)), Case(TALL.mT, TALL[::-1])],
    ),
]
