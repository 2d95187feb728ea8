"""The guards of a finished trace, laid out to be checked quickly."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from plugrad.engine.graph.codegen import Source
from plugrad.transforms.jit.guards.effects import Effects, has_bytes
from plugrad.transforms.jit.guards.slots import (
    COLLECTED,
    MISSING,
    Slot,
    answer,
    attribute,
    class_of,
    element,
    elements,
    entry,
    is_same,
    items,
    length,
)


def _are_identical(new: tuple[Any, ...], old: tuple[Any, ...]) -> bool:
    return len(new) == len(old) and all(map(operator.is_, new, old))


def _quick_test(slot: Slot, source: Source) -> str:
    """An expression that is true only if the slot holds. It may also raise, or be false, if so."""
    get, container, name = slot.location
    holder, key, value = map(source.name, (container, name, slot.value))
    if get is length:
        return f"len({holder}) == {value}"
    if get is class_of:
        return f"type({holder}) is {value}"
    if get in (entry, element) and type(container) in (dict, list):
        is_absent = slot.value is MISSING and get is entry
        return f"{key} not in {holder}" if is_absent else f"{holder}[{key}] is {value}"
    if get is items and not slot.value:
        return f"len({holder}) == 0"
    found = f"{source.name(get)}({holder}, {key})"
    if get in (elements, answer) or isinstance(container, np.ndarray):
        return f"{source.name(is_same)}({found}, {value})"
    if get in COLLECTED:
        return f"{source.name(_are_identical)}({found}, {value})"
    if get is attribute and slot.value is not MISSING:
        is_known = name in ("__dict__", "__code__", "cell_contents")
        found = f"{holder}.{name}" if is_known else f"getattr({holder}, {key})"
    return f"{found} is {value}"


class Guards:
    """What must stay as it was for a trace to be replayed."""

    def __init__(self, effects: Effects) -> None:
        self._slots, self._arrays = effects.guarded, effects.arrays
        self.holder_ids = {id(slot.location.holder) for slot in self._slots}
        source = Source()
        tests = [_quick_test(slot, source) for slot in self._slots]
        source.lines.append(f"return {' and '.join(['True', *tests])}")
        self._are_identical = source.function()

    def variables(self) -> list[tuple[str, Any]]:
        """The name and the value of each variable, attribute and dict entry that is guarded."""
        named = (slot for slot in self._slots if slot.location.get in (attribute, entry))
        return [(slot.name, slot.value) for slot in named if slot.location.key != "__dict__"]

    def arrays(self) -> list[Any]:
        """Those that are compared."""
        return [array for array, _ in self._arrays]

    def failure(self) -> str | None:
        """The name of something that has changed, or None."""
        for array, expected in self._arrays:
            if not has_bytes(array, expected):
                return "a NumPy array"
        try:
            if self._are_identical():
                return None
        except (LookupError, AttributeError, ValueError):
            pass
        return next((slot.name for slot in self._slots if not slot.holds()), None)
