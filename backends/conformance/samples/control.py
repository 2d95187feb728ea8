"""Ops over subgraphs, reached through the functions that trace them."""

from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.table import Case, Draw, Row
from plugrad.extend import get_op

draw = Draw()
X, XS = draw.normal(2), draw.normal(3, 2)


def running_product(x: pg.Tensor, xs: pg.Tensor) -> Any:
    return pg.scan(lambda carry, row: (carry * row, carry), x, xs, reverse=True)


def running_product_reference(x: np.ndarray, xs: np.ndarray) -> Any:
    products = np.cumprod([x, *xs[::-1]], axis=0)
    return products[-1], products[-2::-1] if len(xs) else xs


def doubled_past_ten(x: pg.Tensor) -> Any:
    return pg.while_loop(lambda y: y <= 10, lambda y: y * 2, x)


def squared_past_ten(x: pg.Tensor) -> Any:
    return pg.while_loop(lambda y: y.sum() <= 10, lambda y: y * y, x, max_steps=6)


@pg.jit  # outside a trace, `cond` on a known predicate is a plain `if`
def square_or_negate(x: pg.Tensor) -> Any:
    return pg.cond(x.sum() > 0, lambda: x * x, lambda: -x)


def square_or_negate_reference(x: np.ndarray) -> np.ndarray:
    return x * x if x.sum() > 0 else -x


@pg.custom_jvp
def square(x: pg.Tensor) -> pg.Tensor:
    return x * x


square.defjvps(lambda t, result, x: 2 * x * t)

ROWS = [
    Row(
        "loop",
        running_product_reference,
        [Case(X, XS)],
        [Case(X, XS[:0])],
        call=running_product,
        narrow=("float32",),
    ),
    Row(
        "run_loop",
        lambda x: x * 2.0 ** max(np.floor(np.log2(10 / x)) + 1, 0),
        edges=[Case(0.75), Case(11.0)],
        call=doubled_past_ten,
    ),
    Row("bounded_loop", lambda x: x**8, [Case([1.3, 1.4])], call=squared_past_ten, narrow=()),
    Row(
        "checked",
        lambda x: x,
        [Case(X)],
        call=lambda x: get_op("checked")(x, pg.isnan(x).any(), error=ValueError, message="NaN"),
        narrow=(),
    ),
    Row("branch", square_or_negate_reference, [Case(abs(X))], call=square_or_negate, narrow=()),
    Row("run_branch", square_or_negate_reference, edges=[Case(-abs(X))], call=square_or_negate),
    Row("checkpoint", np.square, [Case(X)], call=pg.checkpoint(lambda x: x * x), narrow=()),
    Row("call", np.square, [Case(X)], call=pg.jit(lambda x: x * x), narrow=()),
    Row("barrier", lambda *arrays: arrays, [Case(X, XS)], [Case(1, True)], narrow=()),
    Row("custom", np.square, [Case(X)], call=square, narrow=()),
    Row(
        "pure_callback",
        np.cbrt,
        [Case(X)],
        call=lambda x: pg.pure_callback(np.cbrt, x, x),
        order=0,
        narrow=(),
    ),
]
