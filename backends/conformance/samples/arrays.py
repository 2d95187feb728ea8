"""Sorting, running totals, einsum and the parts of a float."""

from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.table import EMPTY, LARGE, SPECIAL, Case, Draw, Row

draw = Draw()
PAIR = Case(draw.normal(2, 3), draw.normal(3))
SPECIAL_PAIRS = Case(SPECIAL[:, None], SPECIAL)
TIES = np.array([[2, 1, 2, 1], [0, 0, 0, 0]], np.int8)
SORT_EDGES = [Case(SPECIAL), Case(TIES), Case(TIES > 1), Case(EMPTY), Case(EMPTY.T)]
MANY = Draw(1).normal(*LARGE).round(2)  # with ties, which an unstable sort reorders


def _search_rows(rows: np.ndarray, values: np.ndarray, side: str) -> np.ndarray:
    before = np.less if side == "left" else np.less_equal
    return np.asarray(before(rows[..., None, :], values[..., None]).sum(-1))


def _step(xp: Any, x: Any, y: Any) -> list[Any]:
    """What `nextafter` does in any precision. A step is too small for a tolerance to see."""
    stepped = xp.nextafter(x, y)
    return [xp.clip(stepped, -9, 9), stepped < x, stepped > x]


ROWS = [
    Row(
        "top_k",
        lambda x, k, largest: np.argsort(-x if largest else x, stable=True)[..., :k],
        [Case(draw.normal(2, 3), k=2, largest=True)],
        [Case([2, 1, 2, 1, 3], k=4, largest=False), Case([2.0, 1, 2, 1, 3], k=3, largest=True)],
        large=[Case(MANY, k=70, largest=True)],
        narrow=("float32",),
    ),
    Row(
        "argsort",
        lambda x: np.argsort(x, stable=True),
        [Case(draw.normal(2, 4))],
        SORT_EDGES,
        large=[Case(MANY)],
    ),
    Row(
        "sort",
        lambda x: np.sort(x, stable=True),
        [Case(draw.normal(2, 4))],
        SORT_EDGES,
        large=[Case(MANY)],
        signed_zeros=True,
    ),
    Row(
        "searchsorted",
        _search_rows,
        cases=[Case(np.sort(draw.normal(2, 4)), draw.normal(2, 3), side="left")],
        edges=[
            *(Case([1, 2, 2, 3], [0, 2, 4], side=side) for side in ("left", "right")),
            Case(np.zeros(0), [1.0], side="left"),
        ],
        large=[Case(np.sort(MANY[:4].ravel()), MANY[:3].ravel(), side="right")],
    ),
    Row(
        "cumulative_sum",
        lambda x, axis: np.cumsum(x, axis, x.dtype),
        cases=[Case(draw.normal(5, 2), axis=0)],
        edges=[Case(SPECIAL[::-1], axis=0), Case(TIES, axis=1), Case(EMPTY, axis=0)],
        large=[Case(abs(MANY), axis=1)],
        narrow=["float32"],
    ),
    Row(
        "cumulative_prod",
        lambda x, axis: np.cumprod(x, axis, x.dtype),
        cases=[Case([[2.0, 0.0, 1.5, 0.0, 3.0], [0.5, -1.0, 2.0, 1.5, 0.0]], axis=1)],
        edges=[Case(draw.complex(6), axis=0), Case(TIES, axis=1), Case(EMPTY, axis=0)],
        large=[Case(1 + MANY / 50, axis=0)],
        narrow=["float32"],
    ),
    Row(
        "einsum",
        lambda *operands, subscripts: np.einsum(subscripts, *operands),
        cases=[
            Case(draw.normal(2, 2, 3), draw.normal(3, 2), draw.normal(2), subscripts="iij,jk,k->i"),
        ],
        edges=[Case(draw.complex(2, 1, 3), draw.complex(2, 3), subscripts="...i,...i")],
        large=[Case(MANY, MANY[::-1] / 32, subscripts="ik,jk->ij")],
        narrow=["float32"],
    ),
    Row("signbit", np.signbit, [Case(draw.normal(3))], [Case(SPECIAL)]),
    Row("copysign", np.copysign, [PAIR], [SPECIAL_PAIRS], signed_zeros=True),
    Row(
        "nextafter",
        lambda x, y: _step(np, x, y),
        [PAIR],
        [Case(SPECIAL[:3, None], SPECIAL)],
        call=lambda x, y: _step(pg, x, y),
    ),
    Row("hypot", np.hypot, [PAIR], [SPECIAL_PAIRS, Case(3e200, 4e200), Case(3e30, 4e30)]),
    Row(
        "direction",
        lambda x, y: x / np.hypot(x, y),
        [PAIR],
        [Case(3e200, -4e200), Case(3e30, -4e30)],
    ),
    Row("logaddexp", np.logaddexp, [PAIR], [SPECIAL_PAIRS, Case(1000.0, 1001.0)]),
]
