"""Telling from reference counts that nobody else can see an object. No other file reads them.

Each count is compared with that of a probe that is known to be alone, so none is assumed.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from plugrad.engine.value import Value


def _count_at(objects: Sequence[Any], index: int) -> int:
    return sys.getrefcount(objects[index])


def _holders(cell: Any) -> tuple[int, int]:
    return sys.getrefcount(cell._value), sys.getrefcount(cell._value.data)


def is_unnamed(obj: object) -> bool:
    """Whether `obj`, on which the calling special method was invoked, is a mere temporary."""
    if sys.getrefcount(obj) > _Probe.unnamed:
        return False
    # Newer Pythons lend a local variable to an operator without counting it.
    user: FrameType = sys._getframe(2)
    return id(obj) not in map(id, user.f_locals.values())


class _Probe:
    _value = Value([], None)  # type: ignore[arg-type]
    unnamed: int

    def __setitem__(self, key: Any, value: Any) -> None:
        _Probe.unnamed = (lambda obj: sys.getrefcount(obj))(self)


_Probe()[0] = 0
_ONLY_AT = _count_at([object()], 0)
_SOLE_HOLDER = _holders(_Probe)


def is_unshared(objects: Sequence[Any], index: int) -> bool:
    """Whether nothing but the sequence holds the object at `index`."""
    return _count_at(objects, index) == _ONLY_AT


def is_sole_holder(cell: Any) -> bool:
    """Whether nothing but `cell` holds its value, and nothing but that value its array."""
    return _holders(cell) == _SOLE_HOLDER
