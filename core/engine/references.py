"""Telling from reference counts that nobody else can see an object. No other file reads them.

Each count is compared with that of a probe that is known to be alone, so none is assumed.
"""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from sys import getrefcount
from typing import Any


def _count_at(objects: Any, index: int) -> int:
    return getrefcount(objects[index])


def _count_in(holder: Any, name: str) -> int:
    return getrefcount(getattr(holder, name))


def _holders(cell: Any) -> int:
    return getrefcount(cell._value) + getrefcount(cell._value.data)


_probe = types.SimpleNamespace(_value=types.SimpleNamespace(data=[]))
_ONLY_AT = _count_at([object()], 0)
_ONLY_IN = _count_in(_probe, "_value")
_SOLE_HOLDER = _holders(_probe)


def is_unshared(objects: Sequence[Any] | Mapping[int, Any], index: int) -> bool:
    """Whether nothing but `objects` holds the object at `index`."""
    return _count_at(objects, index) == _ONLY_AT


def holds_alone(holder: Any, name: str) -> bool:
    """Whether nothing but `holder` holds its attribute `name`."""
    return _count_in(holder, name) == _ONLY_IN


def is_sole_holder(cell: Any) -> bool:
    """Whether nothing but `cell` holds its value, and nothing but that value its array."""
    return _holders(cell) == _SOLE_HOLDER
