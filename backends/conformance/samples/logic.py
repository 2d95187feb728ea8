"""Comparisons, bit operations and selection."""

import numpy as np

from plugrad.backends.conformance.samples.arithmetic import (
    FLAGS,
    SIGNED,
    UNSIGNED,
    WIDE,
    W,
    X,
    Y,
    pairs,
)
from plugrad.backends.conformance.table import EMPTY, SPECIAL, Case, Row

COMPARED = [pairs(SPECIAL), pairs(FLAGS), Case(WIDE, WIDE - [1, 0, -1]), Case(EMPTY, 1.0)]
BITS = [pairs(SIGNED), pairs(UNSIGNED), pairs(FLAGS)]
SHIFTS = [
    Case(WIDE[:, None], [0, 63, 64, 70]),
    Case(SIGNED[:, None], np.array([0, 3, 7, 8], np.int8)),
    Case(UNSIGNED[:, None], np.array([0, 3, 7, 8], np.uint8)),
]

ROWS = [
    *(
        Row(op, getattr(np, op), [Case(X, Y)], [*COMPARED, Case(W, [W[0], W[1].conj(), 0])])
        for op in ("equal", "not_equal")
    ),
    *(Row(op, getattr(np, op), [Case(X, Y)], COMPARED) for op in ("less", "less_equal")),
    *(
        Row(op, getattr(np, op), [pairs(WIDE)], BITS)
        for op in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ),
    Row("bitwise_invert", np.invert, [Case(WIDE)], [Case(UNSIGNED), Case(FLAGS), Case(True)]),
    *(
        Row(op, getattr(np, op), [Case(WIDE, [1, 5, 33])], SHIFTS)
        for op in ("bitwise_left_shift", "bitwise_right_shift")
    ),
    Row(
        "where",
        np.where,
        [Case(X > 0, X, Y)],
        [Case(FLAGS[:, None], SPECIAL, 1.0), Case(True, 1, 2), Case(FLAGS, FLAGS, False)],
        signed_zeros=True,
    ),
]
