"""The guards of a finished trace, laid out to be checked quickly."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from plugrad.engine.graph.codegen import Source
from plugrad.transforms.jit.guards.observer import Observer
from plugrad.transforms.jit.guards.snapshot import (
    MISSING,
    Slot,
    attribute,
    element,
    entry,
    is_same,
    items,
    length,
)


def _quick_test(slot: Slot, source: Source) -> str:
    """An expression that is true only if the slot holds. It may also raise, or be false, if so."""
    holder, key, value = map(source.name, (slot.holder, slot.key, slot.value))
    if slot.get is length:
        return f"len({holder}) == {value}"
    if slot.get in (entry, element) and type(slot.holder) in (dict, list):
        return (
            f"{holder}[{key}] is {value}"
            if slot.value is not MISSING or slot.get is element
            else f"{key} not in {holder}"
        )
    if (
        slot.get is attribute
        and slot.value is not MISSING
        and not isinstance(slot.holder, np.ndarray)
    ):
        return f"getattr({holder}, {key}) is {value}"
    found = f"{source.name(slot.get)}({holder}, {key})"
    is_made_anew = slot.get is items or isinstance(slot.holder, np.ndarray)
    return f"{source.name(is_same)}({found}, {value})" if is_made_anew else f"{found} is {value}"


def _has_bytes(array: Any, expected: bytes) -> bool:
    if isinstance(array, np.ndarray):
        array = array.ravel().view(np.uint8)  # no copy, if it is contiguous
    # `startswith` is the one comparison that takes any buffer at the speed of memcmp.
    return memoryview(array).nbytes == len(expected) and expected.startswith(array)


def _can_compare(array: Any) -> bool:
    is_opaque = isinstance(array, np.ndarray) and array.dtype.hasobject
    return not is_opaque and not isinstance(array, np.memmap)


class Guards:
    """What must stay as it was for a trace to be replayed.

    Attributes:
        impurity: Why a replay would skip something that the function does, if it would.
        draws: Whether that is a draw from one of Python's or NumPy's generators.
        is_provisional: Whether the trace came upon something too late to see it unchanged.
        suspects: The ids of the arrays that it reads, for the next trace to copy beforehand.
        logs: The lists that it only appends to.
        borrowed: The values whose data are a caller's own arrays, read in place at each call.
    """

    def __init__(self, observer: Observer) -> None:
        reach = observer.reach
        snapshot, found = reach.snapshot, reach.findings()
        changed = [slot for slot in found.slots if not slot.holds()]
        self._slots = [slot for slot in found.slots if slot.holds()] if changed else found.slots
        self.logs = [slot.holder for slot in changed if slot.get is length]

        arrays = {id(array): array for array in found.arrays}
        for owner, _, value in observer.borrowed.values():
            arrays.update({id(owner): owner} if value.was_downloaded else {})
        compared = list(filter(_can_compare, arrays.values()))
        self._arrays = [(x, snapshot.bytes[id(x)]) for x in compared if id(x) in snapshot.bytes]
        self.suspects = set(map(id, compared))
        self.is_provisional = len(self._arrays) < len(compared) or any(
            module in sys.modules for module in reach.awaited_modules
        )

        mutated = [slot.name for slot in changed if slot not in found.tallies]
        mutated += ["a NumPy array" for pair in self._arrays if not _has_bytes(*pair)]
        self.draws = observer.saw_entropy or any(now() != was for now, was in snapshot.generators)
        self.impurity = None
        if self.draws:
            self.impurity = "it draws from `random` or NumPy"
        elif mutated:
            self.impurity = f"it changes {mutated[0]} itself; keep such state in a tensor"
        elif found.advances_iterator:
            self.impurity = "it advances an iterator; pass the item as an argument"
        elif observer.was_displaced:
            self.impurity = "a profiler was started inside it"

        self.borrowed = []
        for owner, array, value in observer.borrowed.values():
            if id(owner) not in self.suspects and self.impurity is None:
                value.data = array
                self.borrowed.append(value)

        source = Source()
        tests = [_quick_test(slot, source) for slot in self._slots]
        source.lines.append(f"return {' and '.join(['True', *tests])}")
        self._are_identical = source.function()

    def variables(self) -> list[tuple[str, Any]]:
        """The name and the value of each variable, attribute and dict entry that is guarded."""
        return [(slot.name, slot.value) for slot in self._slots if slot.get in (attribute, entry)]

    def failure(self) -> str | None:
        """The name of something that has changed, or None."""
        for array, expected in self._arrays:
            if not _has_bytes(array, expected):
                return "a NumPy array"
        try:
            if self._are_identical():
                return None
        except (LookupError, AttributeError, ValueError):
            pass
        return next((slot.name for slot in self._slots if not slot.holds()), None)
