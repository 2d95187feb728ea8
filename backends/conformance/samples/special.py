"""The special functions."""

import numpy as np
import scipy.special

import plugrad.special  # noqa: F401 (declares the ops)
from plugrad.backends.conformance.table import Case, Draw, Row

draw = Draw()
LINE = np.array([-np.inf, -30.0, 0.0, 30.0, np.inf, np.nan])
UNIT = np.array([-2.0, -1.0, 0.0, 0.5, 1.0, 2.0, np.nan])
POLES = np.array([-2.5, -1.0, 0.0, 100.0, np.inf, np.nan])


def _power_of_zero(x: np.ndarray, y: np.ndarray, logs: int) -> np.ndarray:
    x = np.where(x == 0, x, 1)
    return np.where((x == 0) & (y > 0), 0, x**y * np.log(x) ** logs)


ROWS = [
    *(
        Row(
            name,
            getattr(scipy.special, name),
            cases=[Case(draw.uniform(low, high, 2, 3))],
            edges=[Case(edges), Case(np.zeros((0, 2)))],
        )
        for name, low, high, edges in [
            ("erf", -2, 2, LINE),
            ("erfc", -2, 2, LINE),
            ("ndtr", -2, 2, LINE),
            ("log_ndtr", -3, 2, LINE),
            ("erfinv", -0.8, 0.8, UNIT),
            ("ndtri", 0.1, 0.9, UNIT),
            ("logit", 0.1, 0.9, UNIT),
            ("gammaln", 2.5, 6, POLES),
            ("digamma", 2, 6, POLES),
        ]
    ),
    Row(
        "polygamma",
        lambda x, order: scipy.special.polygamma(order, x).astype(x.dtype),
        cases=[Case(draw.uniform(1, 4, 2, 3), order=1)],
        edges=[Case([-1.5, 0.2, 100.0], order=2)],
    ),
    *(
        Row(
            name,
            getattr(scipy.special, name),
            cases=[Case(draw.normal(2, 3), draw.uniform(0.5, 3, 3))],
            edges=[Case([[0.0], [2.0]], [-1.0, 0.0, np.inf, np.nan])],
        )
        for name in ("xlogy", "xlog1py")
    ),
    Row(
        "masked_divide",
        np.divide,
        cases=[Case(draw.normal(2, 3), draw.uniform(0.5, 3, 3))],
        edges=[Case([[0.0], [2.0]], [-1.0, 0.0, np.inf, np.nan])],
    ),
    Row(
        "power_of_zero",
        _power_of_zero,
        cases=[Case(draw.uniform(0.5, 3, 2, 3), draw.normal(3), logs=0)],
        edges=[Case([[0.0], [2.0]], [-1.0, 0.0, 0.5, 2.0], logs=logs) for logs in range(3)],
    ),
]
