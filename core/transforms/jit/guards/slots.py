"""The places that hold Python objects: how to read one, write it, and compare what it holds."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plugrad.engine.host import to_host_array

MISSING = object()
PLAIN = (bool, int, float, complex, str, bytes, type(None), range, np.generic, np.dtype)

Getter: TypeAlias = Callable[[Any, Any], Any]
"""A way to look into a holder. It takes the holder and a key."""


def entry(holder: Any, key: Any) -> Any:
    return dict.get(holder, key, MISSING) if isinstance(holder, dict) else holder.get(key, MISSING)


def element(holder: list[Any], key: int) -> Any:
    return list.__getitem__(holder, key) if -len(holder) <= key < len(holder) else MISSING


def attribute(holder: Any, key: str) -> Any:
    try:
        return getattr(holder, key)
    except (AttributeError, ValueError):  # the latter for an empty closure cell
        return MISSING


def class_of(holder: Any, key: None) -> type:
    return type(holder)


def length(holder: Any, key: None) -> int:
    return len(holder)


def items(holder: Any, key: None) -> tuple[Any, ...]:
    return tuple(holder)


def values(holder: Any, key: None) -> tuple[Any, ...]:
    return tuple(holder.values())


def elements(holder: Any, key: None) -> tuple[Any, ...]:
    array = to_host_array(holder)
    return array.shape, array.dtype, array.tobytes()


def answer(holder: Any, key: tuple[Any, ...]) -> str:
    return repr(holder(*key))


def referent(holder: Any, key: None) -> Any:
    return holder() if isinstance(holder, weakref.ref) else holder.get(MISSING)


def cached(holder: Any, key: None) -> tuple[Any, ...]:
    """What a cache from `functools` holds, in pairs, in an order that a hit does not change."""
    held = gc.get_referents(holder)
    tables = [x for x in held if type(x) is dict and x is not vars(holder)]
    others = sorted((x for x in held if all(x is not table for table in tables)), key=id)
    return *(pair for table in tables for pair in table.items()), *((x, x) for x in others)


def has_only_grown(slot: Slot) -> bool:
    """For one that is `cached`. What a trace did not find there, it has not read."""
    now = {(id(key), id(value)) for key, value in slot.location.read()}
    return all((id(key), id(value)) in now for key, value in slot.value)


COLLECTED = (items, values, cached, elements)
"""These make a new tuple each time."""


def is_same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if type(new) is tuple:
        return len(new) == len(old) and all(map(is_same, new, old))
    if isinstance(new, np.generic):
        return new.tobytes() == old.tobytes()
    if isinstance(new, bytes | str):
        return bool(new == old)
    return isinstance(new, PLAIN) and repr(new) == repr(old)  # repr tells 0.0 from -0.0


class Location(NamedTuple):
    """Where `get(holder, key)` looks."""

    get: Getter
    holder: Any
    key: Any

    @property
    def identity(self) -> tuple[Any, int, Any]:
        return self.get, id(self.holder), self.key

    @property
    def is_writable(self) -> bool:
        """Whether it holds one object, which `write` can replace without running any code."""
        if self.get is attribute:
            return not isinstance(self.holder, np.ndarray)
        setter = getattr(type(self.holder), "__setitem__", None)
        return self.get in (entry, element) and setter in (dict.__setitem__, list.__setitem__)

    def read(self) -> Any:
        return self.get(self.holder, self.key)

    def write(self, value: Any) -> None:
        if self.get is not attribute:
            self.holder.pop(self.key) if value is MISSING else self.holder.__setitem__(
                self.key, value
            )
        elif value is MISSING:
            delattr(self.holder, self.key)
        else:
            setattr(self.holder, self.key, value)


class Slot:
    """A location, and the `value` that it had when the trace first came upon it."""

    __slots__ = ("location", "name", "value")

    def __init__(self, location: Location, name: str) -> None:
        self.location, self.name, self.value = location, name, location.read()

    def holds(self) -> bool:
        return is_same(self.location.read(), self.value)
