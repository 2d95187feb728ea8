"""Casts, transfers, checks, random bits and the ops that only matter to transforms."""

from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.table import EMPTY, SPECIAL, Case, Draw, Row
from plugrad.extend import get_op, raise_if

X = Draw().normal(2, 3)
CASTS: list[tuple[Any, str]] = [
    ([-2.7, -0.5, 0.5, 2.7, 2.0**40], "int64"),
    (SPECIAL, "bool"),
    (SPECIAL, "float32"),
    ([1 + 2.0**-11, 1 + 3 * 2.0**-11, 1e6], "float16"),
    ([False, True], "float64"),
    ([-1, 300, 2**32 + 5], "uint8"),
    ([-1, 300, 2**32 + 5], "int32"),
    ([16777217, -(2**53)], "float64"),
    (np.array([2**32 - 1], np.uint32), "int64"),
    (np.array([2**64 - 1], np.uint64), "float64"),
    ([1j, 0j], "bool"),
    ([1 + 2j], "complex64"),
]

# The known answers published with Threefry-2x32-20, by key and counter.
THREEFRY = {
    (0x0000000000000000, 0x0000000000000000): 0x6B20015999BA4EFE,
    (0xFFFFFFFFFFFFFFFF, 0xFFFFFFFFFFFFFFFF): 0x1CB996FCBB002BE7,
    (0x13198A2E03707344, 0x243F6A8885A308D3): 0xC4923A9C483DF7A0,
}
KEYS, COUNTERS = np.array(list(THREEFRY), np.uint64).view(np.int64).T


def known_bits(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    asked = zip(keys.astype(np.uint64).tolist(), counters.astype(np.uint64).tolist(), strict=True)
    return np.array([THREEFRY[pair] for pair in asked], np.uint64).view(np.int64)


def checked(x: pg.Tensor) -> pg.Tensor:
    raise_if(x > 100, ValueError, "a check that should pass has failed")
    return x


def same(x: np.ndarray) -> np.ndarray:
    return x


ROWS = [
    Row(
        "astype",
        lambda x, dtype: x.astype(dtype),
        [Case(X, dtype="complex128")],
        [Case(x, dtype=dtype) for x, dtype in CASTS],
        call=lambda x, dtype: x.astype(dtype),
        narrow=(),
    ),
    Row(
        "transfer",
        same,
        [Case(X)],
        [Case(1), Case(EMPTY)],
        call=lambda x: x.to("numpy", "cpu").to(x.device),
    ),
    Row("identity", same, [Case(X)]),
    Row("materialize", same, [Case(X)], [Case(1)]),
    Row("stop_gradient", same, [Case(X)], order=0),
    Row(
        "straight_through",
        same,
        [Case(X)],
        call=lambda x: get_op("straight_through")(x, x.detach()),
    ),
    *(
        Row(name, same, [Case(X)], call=lambda x, name=name: get_op(name)(x, x, x, x == 0))
        for name in ("gradient_at_kink", "tangent_at_kink")
    ),
    Row("with_kink", same, [Case(X)], call=lambda x: get_op("with_kink")(x, x, axes=())),
    Row("furthest", same, edges=[Case(7)]),
    Row("check", same, [Case(X)], call=checked),
    Row("random_bits", known_bits, edges=[Case(KEYS, COUNTERS)]),
]
