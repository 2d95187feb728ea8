"""A function's value and first two derivatives from mpmath, and how far a float may be off."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

Formula = Callable[[Any], Any]

_STEP = 2.0**-64
_SIGNIFICANT_BITS = 64
_PRECISIONS = (400, 1300, 4800)  # the last resolves any float64 derivative that is not 0


def _differences(formula: Formula, x: float) -> tuple[list[Any], Any]:
    """The value and three differences near `x`, with as many bits as they need, and the step."""
    for precision in _PRECISIONS:
        with mpmath.workprec(precision + max(math.frexp(x)[1], 0)):
            step = mpmath.mpf(min(abs(x), 1) or 1) * _STEP
            before, at, after, beyond = (formula(x + n * step) for n in (-1, 0, 1, 2))
            first, second = (after - before) / 2, after - 2 * at + before
            third = beyond - 3 * after + 3 * at - before
            noise = mpmath.ldexp(abs(at), _SIGNIFICANT_BITS - precision)
            if min(abs(first), abs(second)) >= noise or noise / step**2 < math.ulp(0):
                break
    return [at, first, second, third if abs(third) > noise else 0], step


@functools.cache
def derivatives(formula: Formula, x: float) -> np.ndarray:
    """For orders 0 to 2: the derivative, and |x| times the size of the next.

    The second is how much a derivative moves when x does by a relative amount. No method that
    rounds can be expected to do better than that, as near a root.
    """
    differences, step = _differences(formula, x)
    slopes = [difference / step**order for order, difference in enumerate(differences)]
    return np.array([[float(slopes[n]), float(abs(x * slopes[n + 1]))] for n in range(3)])
