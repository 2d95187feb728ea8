"""Exponentials, logarithms and the circular and hyperbolic functions."""

import numpy as np
import scipy.special

from plugrad.backends.conformance.table import EMPTY, SPECIAL, Case, Draw, Row

draw = Draw()
NEAR_ZERO = draw.uniform(-0.9, 0.9, 2, 3)
ABOVE_ONE = draw.uniform(1.2, 3, 2, 3)
# Both signs of both parts, since that is where branch cuts differ.
COMPLEX = np.array([[0.4 + 0.7j, -0.6 + 0.3j, 1.5 - 0.8j], [-0.2 - 0.5j, -1.4 + 0.6j, 0.3 - 1.2j]])
TINY = np.array([1e-20, -3e-13, 2e-9, -1e-10, 1e-15, 4e-12, 1e-100, -1e-30])
HUGE = np.array([-1000, -700, -30, -10, 10, 30, 700, 1000.0])
EDGES = [Case(SPECIAL), Case(TINY), Case(HUGE), Case(0.5), Case(EMPTY)]

DOMAINS = {
    "exp expm1 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh": NEAR_ZERO,
    "log log2 log10 acosh": ABOVE_ONE,
}

ROWS = [
    *(
        Row(op, getattr(np, op), [Case(x), Case(COMPLEX)], EDGES, signed_zeros=True)
        for ops, x in DOMAINS.items()
        for op in ops.split()
    ),
    Row("sigmoid", scipy.special.expit, [Case(NEAR_ZERO)], EDGES),
    Row("sigmoid_slope", lambda x: (2 * np.cosh(x / 2)) ** -2, [Case(NEAR_ZERO)], EDGES),
    Row("tanh_slope", lambda x: np.cosh(x) ** -2, [Case(NEAR_ZERO), Case(COMPLEX)], EDGES),
    Row(
        "atan2",
        np.atan2,
        [Case(NEAR_ZERO, draw.normal(3))],
        [Case(SPECIAL[:, None], SPECIAL), Case(1, -2)],
        signed_zeros=True,
    ),
]
