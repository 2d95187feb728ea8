"""Softmax and its relatives."""

import numpy as np
import scipy.special

from plugrad.backends.conformance.table import LARGE, Case, Draw, Row

draw = Draw()
EXTREME = np.array([[1000.0, -1000.0, 999.0], [0.0, -np.inf, 0.0]])
MANY = Draw(1).normal(*LARGE)

ROWS = [
    Row(
        "softmax",
        lambda x, axes: scipy.special.softmax(x, axes),
        cases=[Case(draw.normal(2, 3), axes=(1,))],
        edges=[Case(EXTREME, axes=(1,)), Case(draw.normal(2, 3, 2), axes=(0, 2))],
        large=[Case(MANY, axes=(1,))],
    ),
    Row(
        "log_softmax",
        lambda x, axes: scipy.special.log_softmax(x, axes),
        cases=[Case(draw.normal(2, 3), axes=(0,))],
        edges=[Case(EXTREME, axes=(1,))],
        large=[Case(MANY, axes=(1,))],
    ),
    Row(
        "logsumexp",
        lambda x, axes, keepdims: scipy.special.logsumexp(x, axes, keepdims=keepdims),
        cases=[Case(draw.normal(2, 3), axes=(1,), keepdims=False)],
        edges=[
            Case(EXTREME, axes=(1,), keepdims=True),
            Case([[-np.inf, -np.inf], [np.inf, 0.0], [np.nan, 0.0]], axes=(1,), keepdims=False),
            Case(np.zeros((2, 0)), axes=(1,), keepdims=False),
        ],
        large=[Case(MANY, axes=(1,), keepdims=False)],
    ),
]
