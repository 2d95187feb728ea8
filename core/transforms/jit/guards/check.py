"""The guards of a finished trace, laid out to be checked quickly."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plugrad.engine.graph.codegen import Source
from plugrad.transforms.jit.guards import versions
from plugrad.transforms.jit.guards.effects import Effects, has_bytes
from plugrad.transforms.jit.guards.slots import (
    COLLECTED,
    MISSING,
    Slot,
    answer,
    attribute,
    cached,
    class_of,
    element,
    elements,
    entry,
    has_only_grown,
    is_same,
    items,
    length,
)

_MANY = 1000  # more slots take longer to spell out than many calls save by it


def _are_identical(new: tuple[Any, ...], old: tuple[Any, ...]) -> bool:
    return len(new) == len(old) and all(map(operator.is_, new, old))


def _quick_test(slot: Slot, source: Source) -> str:
    """An expression that is true only if the slot holds. It may also raise, or be false, if so."""
    get, container, name = slot.location
    holder, key, value = map(source.name, (container, name, slot.value))
    if get is cached:
        return f"{source.name(has_only_grown)}({source.name(slot)})"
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


def _bulk_test(slots: list[Slot]) -> tuple[Callable[[], bool], list[Slot]]:
    """The same for all of the commonest kinds at once, in loops of C. The other slots are left."""
    entries, attributes, classes, keys, sized, rest = (list[Slot]() for _ in range(6))
    for slot in slots:
        get, holder, _ = slot.location
        if get in (entry, element) and type(holder) in (dict, list) and slot.value is not MISSING:
            entries.append(slot)
        elif get is attribute and slot.value is not MISSING and not isinstance(holder, np.ndarray):
            attributes.append(slot)
        else:
            {class_of: classes, items: keys, length: sized}.get(get, rest).append(slot)

    def holders(group: list[Slot]) -> list[Any]:
        return [slot.location.holder for slot in group]

    def with_keys(group: list[Slot]) -> tuple[list[Any], list[Any]]:
        return holders(group), [slot.location.key for slot in group]

    counted, counts = holders(sized + keys), [x.value for x in sized] + [len(x.value) for x in keys]
    readers: list[Callable[[], Iterable[Any]]] = [
        functools.partial(map, operator.getitem, *with_keys(entries)),
        functools.partial(map, getattr, *with_keys(attributes)),
        functools.partial(map, type, holders(classes)),
        functools.partial(itertools.chain, *holders([slot for slot in keys if slot.value])),
    ]
    expected = [slot.value for slot in (*entries, *attributes, *classes)]
    expected += [key for slot in keys for key in slot.value]

    def test() -> bool:
        found = itertools.chain.from_iterable(read() for read in readers)
        return list(map(len, counted)) == counts and all(map(operator.is_, found, expected))

    return test, rest


def _version_test(slots: list[Slot]) -> tuple[Callable[[], bool], list[Slot]]:
    """The same for the slots of plain dicts. It looks only into those that have changed."""
    by_dict: dict[int, list[Slot]] = collections.defaultdict(list)
    rest: list[Slot] = []
    for slot in slots:
        get, holder, _ = slot.location
        # An OrderedDict can change its order and keep its version.
        is_ordered = type(holder) is collections.OrderedDict
        is_plain = type(holder) is dict or (is_ordered and (get is not items or not slot.value))
        (by_dict[id(holder)] if is_plain and get in (entry, items, length) else rest).append(slot)
    groups = list(by_dict.values())
    if not groups:
        return _bulk_test(rest)
    read = versions.reader([group[0].location.holder for group in groups])
    checked = np.zeros(len(groups), np.uint64)  # the versions at which the slots held

    def test() -> bool:
        present = read()
        for number in (present != checked).nonzero()[0].tolist():
            if not all(slot.holds() for slot in groups[number]):
                return False
            checked[number] = present[number]
        return others_hold()

    others_hold, rest = _bulk_test(rest)
    return test, rest


class Guards:
    """What must stay as it was for a trace to be replayed."""

    def __init__(self, effects: Effects) -> None:
        self._slots, self._arrays = effects.guarded, effects.arrays
        self.holder_ids = {id(slot.location.holder) for slot in self._slots}
        source, spelled, first = Source(), self._slots, "True"
        if len(spelled) > _MANY:
            test, spelled = (_version_test if versions.are_kept() else _bulk_test)(spelled)
            first = f"{source.name(test)}()"
        tests = [_quick_test(slot, source) for slot in spelled]
        source.lines.append(f"return {' and '.join([first, *tests])}")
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
        changed = (slot for slot in self._slots if not slot.holds())
        return next(
            (x.name for x in changed if x.location.get is not cached or not has_only_grown(x)), None
        )
