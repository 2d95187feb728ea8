"""What a function did while it was traced, besides its ops, and whether a replay can do it too."""

from __future__ import annotations

import collections
import io
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from typing import Any, TypeVar

import numpy as np

from plugrad.engine.cell import Cell
from plugrad.engine.context import current
from plugrad.engine.errors import TraceError
from plugrad.engine.sizes.asking import is_free, same
from plugrad.transforms.jit.guards.observer import Observer
from plugrad.transforms.jit.guards.slots import (
    MISSING,
    Location,
    Slot,
    element,
    entry,
    is_same,
    items,
    length,
)
from plugrad.transforms.trees import tree_leaves

Result = TypeVar("Result")


def has_bytes(array: Any, expected: bytes) -> bool:
    if isinstance(array, np.ndarray):
        array = np.asarray(array).ravel().view(np.uint8)  # no copy, if it is contiguous
    # `startswith` is the one comparison that takes any buffer at the speed of memcmp.
    return memoryview(array).nbytes == len(expected) and expected.startswith(array)


class Effects:
    """Those that `observer` saw. Slots in the holders whose ids are `private` do not count.

    Attributes:
        impurity: What it does that the guards cannot follow, if anything.
        drew: Whether that is a draw from one of Python's or NumPy's generators.
        changed: Each slot that holds something else now. The next three have some of them.
        tallies: What it adds to each int that it does not otherwise use.
        appended: The lengths of the lists that it only appends to.
        stores: The slots that it assigns to.
        unrepeatable: A change that is none of those, if there is one.
        guarded: The slots that must hold what they did at first, for a replay.
        arrays: Those that it read, each with the bytes that it had.
        suspects: The ids of the arrays that it read, for the next trace to copy beforehand.
        is_provisional: Whether the trace came upon something too late to see it unchanged.
        told_apart: The tensors that it would know from their twins.
    """

    def __init__(self, observer: Observer, private: Collection[int] = ()) -> None:
        self._observer, reach = observer, observer.reach
        found = reach.findings()
        self._readable, self.told_apart = found.readable - observer.carried, found.told_apart
        slots = [slot for slot in found.slots if id(slot.location.holder) not in private]
        slots = [slot for slot in slots if slot in self._readable or slot not in observer.excused]
        slots = [each for slot in slots for each in self._by_entry(slot)]
        self.changed = [slot for slot in slots if not slot.holds()]
        self.unrepeatable: str | None = None
        self._sort_changes(slots)

        read = {id(array): array for array in found.arrays}
        for owner, _, value in observer.borrowed.values():
            read.update({id(owner): owner} if value.was_downloaded else {})
        copies = reach.snapshot.bytes
        self.arrays = [(array, copies[key]) for key, array in read.items() if key in copies]
        self.suspects = set(read)
        self.is_provisional = len(self.arrays) < len(read) or any(
            module in sys.modules for module in reach.awaited_modules
        )
        for array, expected in self.arrays:
            if not has_bytes(array, expected):
                self.unrepeatable = f"it changes a NumPy array{self._where(array)}"

        drawn = [x for x, now, was in reach.snapshot.generators if now() != was]
        self.drew, self.impurity = bool(drawn) or observer.saw_entropy, observer.impurity
        if drawn:
            self.impurity = f"it draws from `random` or NumPy{self._where(drawn[0])}"
        for obj in found.unguardable[:1]:
            self.impurity = self.impurity or f"it {_misuse(obj)}{self._where(obj)}"

    def _by_entry(self, slot: Slot) -> list[Slot]:
        """For the keys of a dict that was only filled: slots for the entries that are new."""
        (get, holder, _), reach = slot.location, self._observer.reach
        is_filled = get is items and slot in reach.stored and slot not in self._readable
        if (
            not is_filled
            or slot.holds()
            or not is_same(tuple(holder)[: len(slot.value)], slot.value)
        ):
            return [slot]
        new = [Slot(Location(entry, holder, key), str(key)) for key in [*holder][len(slot.value) :]]
        for each in new:
            each.value = MISSING
        reach.stored.update(new)
        return new

    def _sort_changes(self, slots: list[Slot]) -> None:
        reach, changed = self._observer.reach, set(self.changed)
        self.tallies: dict[Slot, int] = {}
        self.appended: list[Slot] = []
        self.stores: list[Slot] = []
        free: set[Slot] = set(self._observer.carried)
        for slot in slots:
            is_counted = slot in reach.counted and slot not in reach.stored
            now = slot.location.read() if is_counted else None
            is_tally = (type(now) is int or is_free(now)) and slot not in self._readable
            appends = self._observer.appends[id(slot.location.holder)]
            if is_tally and slot.location.get is length and now == slot.value + appends:
                self.appended += [slot] if appends else []
            elif is_tally and slot.location.is_writable:
                self.tallies |= {} if same(now, slot.value) else {slot: now - slot.value}
            elif slot not in changed:
                continue
            elif slot.location.is_writable and not _may_have_moved(slot):
                self.stores.append(slot)
                if self.is_read(slot):
                    continue
            else:
                self.unrepeatable = self.unrepeatable or self.describe(slot)
                continue
            free.add(slot)
        logs = {id(slot.location.holder) for slot in free if slot.location.get is length}
        self.guarded = [
            slot
            for slot in slots
            if slot not in free and (slot in self._readable or id(slot.location.holder) not in logs)
        ]

    @property
    def assignments(self) -> set[tuple[str, str]]:
        """The tallies and stores that could be another thread's, in a form to compare traces by."""
        stores = [slot for slot in self.stores if not _is_traced_here(slot.location.read())]
        steps = dict.fromkeys(stores) | self.tallies
        return {
            (slot.name, step.spelled() if is_free(step) else repr(step))
            for slot, step in steps.items()
        }

    def is_read(self, slot: Slot) -> bool:
        """Whether what the function stores in `slot` may depend on what was there."""
        reach = self._observer.reach
        return slot in self._readable or slot in reach.counted or slot not in reach.stored

    def describe(self, slot: Slot) -> str:
        return f"it changes {slot.name}{self._where(slot)}"

    def _where(self, found: Any) -> str:
        line = self._observer.reach.lines.get(id(found))
        return f" at {line}" if line else ""

    def undo(self) -> None:
        """Put back what the slots held. A bare `object()` marks a revision, which stays."""
        stored = self._observer.reach.stored
        for slot in self.changed:
            get, holder, _ = slot.location
            if get is length and type(holder) is list:
                holder[slot.value :] = []
                holder += [None] * (slot.value - len(holder))  # its elements have slots as well
            elif get is items and type(holder) is dict:
                for key in holder.keys() - set(slot.value):
                    del holder[key]
            elif get is items and isinstance(holder, list | set | collections.deque):
                holder.clear()
                (holder.update if isinstance(holder, set) else holder.extend)(slot.value)
        for slot in self.changed:
            get, holder, key = location = slot.location
            if location.is_writable and not (get is element and slot.value is MISSING):
                is_revision = type(location.read()) is object and slot not in stored
                if not (slot.holds() or (is_revision and location.read() is not MISSING)):
                    location.write(slot.value)


def attempt(function: Callable[[], Result], reached: Iterable[Any]) -> Result:
    """`function()`. If that raises TraceError, what it did to Python's objects is taken back."""
    observer = Observer(function, reached)
    try:
        with observer:
            return function()
    except TraceError:
        Effects(observer).undo()
        raise


def _is_traced_here(tree: Any) -> bool:
    trace = current().trace
    return any(isinstance(x, Cell) and x._scope.trace is trace for x in tree_leaves(tree))


def _may_have_moved(slot: Slot) -> bool:
    """Whether it is a place in a list that appending changes too."""
    return slot.location.get is element and (slot.location.key < 0 or slot.value is MISSING)


def _misuse(obj: Any) -> str:
    kind = type(obj).__name__
    if isinstance(obj, types.BuiltinFunctionType):
        return f"calls {obj.__qualname__}"
    if isinstance(obj, Iterator) and not isinstance(obj, io.IOBase):
        return f"advances an iterator ({kind})"
    size = (
        f" of {len(obj):,} items"
        if type(obj).__module__ == "builtins" and isinstance(obj, Sized)
        else ""
    )
    return f"uses a {kind}{size}, whose state cannot be guarded,"
