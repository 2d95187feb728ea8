"""Telling from reference counts that nobody else can see an object. No other file reads them.

Each count is compared with that of a probe that is known to be alone, so none is assumed.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from plugrad.engine.value import Value


def _counts(objects: Iterable[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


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
(_ONLY_IN_LIST,) = _counts([object()])
_SOLE_HOLDER = _holders(_Probe)


def first_unshared(objects: list[Any]) -> int | None:
    """The position of the first object that nothing but this list holds."""
    counts = _counts(objects)
    return counts.index(_ONLY_IN_LIST) if _ONLY_IN_LIST in counts else None


def shared(objects: list[Any]) -> list[Any]:
    """The objects that something besides this list holds."""
    counts = _counts(objects)
    return [obj for obj, count in zip(objects, counts, strict=True) if count > _ONLY_IN_LIST]


def is_sole_holder(cell: Any) -> bool:
    """Whether nothing but `cell` holds its value, and nothing but that value its array."""
    return _holders(cell) == _SOLE_HOLDER
