"""Reading and writing rows chosen by an integer array."""

import numpy as np

from plugrad.backends.conformance.table import LARGE, Case, Draw, Row

draw = Draw()
X, UPDATES = draw.normal(3, 2), draw.normal(4, 2)
REPEATS, NONE = np.array([2, 0, 2, 2]), np.zeros(0, np.int64)
CROWDED = draw.integers(0, 3, 70)
POISONED = np.array([np.inf, 1.0, 1e30, np.nan])  # must not spread to other rows
TABLE, PICKS = Draw(1).normal(*LARGE).T, Draw(1).integers(0, LARGE[1], LARGE[1])


def scatter(x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    result = x.copy()
    for index, update in zip(indices, updates, strict=True):
        result[index] = update
    return result


def scatter_add(indices: np.ndarray, updates: np.ndarray, size: int) -> np.ndarray:
    result = np.zeros((size, *updates.shape[1:]), updates.dtype)
    for index, update in zip(indices, updates, strict=True):
        result[index] += update
    return result


ROWS = [
    Row(
        "wrap_indices",
        lambda indices, size, message: np.clip(indices + size * (indices < 0), 0, size - 1),
        [Case([0, -1, 2, -3], size=3, message="out of range")],
        [Case([5, -9], size=3, message=None), Case(NONE, size=3, message="out of range")],
    ),
    Row(
        "gather",
        lambda x, indices: x[indices],
        [Case(X, REPEATS)],
        [Case(X, 1), Case(X[:, 0], REPEATS.reshape(2, 2)), Case(X, NONE), Case(X > 0, REPEATS)],
        large=[Case(TABLE, PICKS)],
    ),
    Row(
        "scatter",
        scatter,
        [Case(X, REPEATS, UPDATES)],
        [
            Case(X, NONE, UPDATES[:0]),
            Case(np.zeros(4, np.int64), CROWDED, np.arange(70)),
            Case(X > 0, REPEATS, UPDATES > 0),
        ],
        large=[Case(TABLE, PICKS, -TABLE)],
    ),
    Row(
        "scatter_add",
        scatter_add,
        [Case(REPEATS, UPDATES, size=3)],
        [
            Case(NONE, UPDATES[:0], size=3),
            Case(CROWDED, np.arange(70), size=4),
            Case([0, 2, 1, 3], POISONED, size=4),
            Case(REPEATS, draw.complex(4), size=3),
        ],
        large=[Case(PICKS, TABLE, size=len(TABLE))],
    ),
]
