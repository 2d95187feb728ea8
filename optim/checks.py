"""Refusing bad hyperparameters."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from plugrad import Tensor


def _check(description: str, holds: Callable[[Any], bool]) -> Callable[..., Any]:
    def check(name: str, value: Any) -> Any:
        if isinstance(value, Tensor) and value.ndim == 0:
            return value  # it may be traced or differentiated, so its value is not looked at
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if not holds(value):
            raise ValueError(f"{name} must be {description}, not {value}")
        return float(value)

    return check


non_negative = _check("finite and at least 0", lambda x: 0 <= x < math.inf)
positive = _check("greater than 0", lambda x: x > 0)
non_positive = _check("at most 0", lambda x: x <= 0)
at_least_one = _check("at least 1", lambda x: x >= 1)
decay = _check("at least 0 and less than 1", lambda x: 0 <= x < 1)
fraction = _check("between 0 and 1", lambda x: 0 <= x <= 1)


def count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def pair(name: str, values: Any, check: Callable[[str, Any], Any]) -> tuple[Any, Any]:
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise TypeError(f"{name} must be a pair of numbers, not {values!r}")
    return check(f"{name}[0]", values[0]), check(f"{name}[1]", values[1])
