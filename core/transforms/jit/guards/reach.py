"""Following the chains of the code that runs through the objects that they lead to.

A chain reads the slots along it and nothing else. Where its value is used, say by `vars`, a loop
or an operator, anything in it may be read, so it is guarded whole. The exception is a value that
is only handed on: to watched code, whose own chains then count, or to an op as its operand.
"""

from __future__ import annotations

import collections
import importlib.util
import inspect
import itertools
import operator
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plugrad.engine.caller import Line
from plugrad.engine.cell import Cell
from plugrad.transforms.jit.guards.purity import (
    is_library,
    is_numerical,
    is_opaque,
    is_package,
    is_pure,
    is_standard_stream,
)
from plugrad.transforms.jit.guards.sites import Key, Site, Span, sites_of
from plugrad.transforms.jit.guards.slots import (
    MISSING,
    PLAIN,
    Location,
    Slot,
    attribute,
    element,
    entry,
    items,
    length,
)
from plugrad.transforms.jit.guards.snapshot import BUFFERS, MAX_ITEMS, Guarded, Snapshot, is_watched

Spot: TypeAlias = tuple[types.CodeType, Span] | None
"""An expression in some code. None is the call of the jitted function itself."""

_NOWHERE: Any = object()  # the spot of a use that is never a handing on
_ARRAY_FACTS = frozenset(["shape", "ndim", "size", "dtype"])
_BY_NAME = frozenset(["getattr", "vars", "__dict__", "attrgetter", "__getattribute__"])
_MAX_GUESSES = 32
_CONSTANT = frozenset(["plugrad", "numpy", "math", "cmath"])  # packages with no settings


class Findings(NamedTuple):
    """What a finished trace may have read."""

    slots: list[Slot]
    readable: set[Slot]  # the others it only writes to, or holds in a module
    arrays: list[Any]  # those whose elements it read, other than as an op's operand
    unguardable: list[Any]
    told_apart: list[Cell]  # the tensors that it may compare an argument with, or look one up among


class Reach:
    """Gathers what one trace can read, each piece before the code that could change it runs."""

    def __init__(self, wants_copy: Callable[[Any], bool]) -> None:
        self.snapshot = Snapshot(wants_copy)
        self.calls: collections.Counter[types.CodeType] = collections.Counter()
        self.native_calls: set[Spot] = set()
        self.codes: set[types.CodeType] = set()
        self.awaited_modules: list[str] = []
        self.stored: set[Slot] = set()  # those that the code assigns to
        self.counted: set[Slot] = set()  # those that it adds or appends to
        self.lines: dict[int, Line] = {}  # by the id of a slot or an object: what led to it
        self.reads_by_name = False  # whether a library ran that may read any attribute
        self.catches = False  # whether the user's code has an `except` clause
        self._tells_apart = False
        self._callbacks: list[Any] = []  # impure ones
        self._line: Line | None = None
        self._handed: set[tuple[Spot, int]] = set()
        self._calls_that_handed: dict[Spot, set[int]] = collections.defaultdict(set)
        self._used: dict[tuple[Spot, int], Any] = {}
        self._trusted: set[int] = set()  # objects that need no guard, such as SciPy's globals
        self._read: dict[Slot, None] = {}
        self._kept: dict[Slot, None] = {}  # guarded, though no code is known to read them
        self._loose: set[str] = set()

    def use(self, obj: Any, spot: Spot = _NOWHERE) -> None:
        """Note that `obj` is used as a whole, unless it turns out to be handed on at `spot`."""
        obj = os.environ if obj is os.getenv else obj
        if not isinstance(obj, PLAIN) and obj is not MISSING:
            self._used[spot, id(obj)] = obj
            self._blame(obj)
            self.snapshot.take_whole(obj)

    def _blame(self, found: Any) -> None:
        if self._line is not None:
            self.lines.setdefault(id(found), self._line)

    def read(self, location: Location, name: str) -> None:
        self._read[self.snapshot.slot(*location, name)] = None

    def slot_at(self, location: Location) -> Slot:
        """A slot that the function is taken to assign to."""
        self._store(slot := self.snapshot.slot(*location))
        return slot

    def hand_on(self, spot: Spot, objects: Iterable[Any]) -> None:
        self._handed.update((spot, id(obj)) for obj in objects)
        if spot is not None:
            self._calls_that_handed[spot].add(self.calls[spot[0]])

    def _is_only_handed_on(self, spot: Spot, obj: Any) -> bool:
        if (spot, id(obj)) not in self._handed or spot in self.native_calls:
            return False
        if spot is None or not isinstance(obj, np.ndarray):
            return True
        # NumPy's operators run unseen, so each run of the expression must be accounted for.
        code, span = spot
        is_each_call = len(self._calls_that_handed[spot]) == self.calls[code]
        return is_each_call and span not in sites_of(code).repeated

    def enter(
        self,
        code: types.CodeType,
        namespace: dict[str, Any],
        variables: Mapping[str, Any],
        function: types.FunctionType | None,
        called_at: Line | None = None,
    ) -> None:
        """Follow the chains of `code`. `function` is None if the trace itself made it.

        For the code of an installed package, `called_at` is the user's line that led to it.
        """
        snapshot, sites = self.snapshot, sites_of(code)
        self.codes.add(code)
        self._loose |= sites.loose | (_BY_NAME & set(code.co_names))
        if called_at is None:
            self.catches |= sites.catches
            self._tells_apart |= sites.tells_apart
        closure = {}
        if function is not None:
            closure = {slot.name: slot for slot in snapshot.closure(function)}
            self._kept.update(dict.fromkeys(closure.values()))
            self._enter_defaults(function)
        if "globals" in code.co_names:
            self.use(sys.modules.get(namespace.get("__name__", "")))
        for site in sites.sites:
            origin, name, keys = site.chain
            self._line = called_at or Line(code.co_filename, site.line)
            start: Any = closure.get(name) if origin == "local" else None
            if origin == "global":
                start = snapshot.slot(entry, namespace, name)
            elif origin == "module":
                start = self._module(name, namespace.get("__package__"))
            elif start is None and id(variables.get(name)) in snapshot.objects:
                start = variables[name]
            if start is None:
                self._loose.update(key.name for key in keys)
                continue
            end = self._follow(start, site, _NOWHERE if site.span is None else (code, site.span))
            # Packages look in `sys.modules` to see what is installed.
            is_lookup = called_at is not None and end is sys.modules
            if is_lookup or (origin == "global" and is_numerical(namespace.get("__name__"))):
                self._trusted.add(id(end))
        self._line = None

    def _enter_defaults(self, function: types.FunctionType) -> None:
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                what = f"the definition of {function.__name__}"
                self._read[self.snapshot.slot(attribute, function, name, what)] = None
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.snapshot.meet(default)

    def use_module(self, name: str, package: str | None) -> None:
        self.use(self._value_of(self._module(name, package)))

    def _module(self, name: str, package: str | None) -> Slot | None:
        try:
            name = importlib.util.resolve_name(name, package)
        except ImportError:
            return None
        if name not in sys.modules:
            self.awaited_modules.append(name)
            return None
        return self.snapshot.slot(entry, sys.modules, name)

    def _follow(self, found: Any, site: Site, spot: Spot) -> Any:
        """Note what the site does at the end of its chain. Returns what it uses there."""
        keys = site.chain.keys
        for position, key in enumerate(keys):
            holder = self._value_of(found)
            if site.use == "value" and type(holder) is list and keys[position:] == (Key("append"),):
                return self._count(self.snapshot.slot(length, holder, None, "the items of a list"))
            if isinstance(holder, np.ndarray) and keys[position:] == (Key("T"),):
                return self.use(holder, spot)
            found = self._step(holder, key)
            if found is MISSING:
                self._loose.update(later.name for later in keys[position + 1 :])
                return holder
        is_slot = isinstance(found, Slot)
        if is_slot and site.use == "count" and type(found.value) is int:
            return self._count(found)
        if is_slot and site.use in ("store", "count"):
            self._store(found)
        if site.use == "callback":
            self._call_back(self._value_of(found))
        elif site.use != "store":
            found = self._value_of(found)
            if site.use != "identity" and not (site.use == "fill" and self._fill(found)):
                self.use(found, spot)
        return found

    def _call_back(self, function: Any) -> None:
        if isinstance(function, types.BuiltinFunctionType) and not is_pure(function):
            self._callbacks.append(function)
            self._blame(function)

    def _fill(self, holder: Any) -> bool:
        """Note that any item of a list or a dict may be assigned to, if it is a short one."""
        if type(holder) not in (list, dict) or len(holder) > MAX_ITEMS:
            return False
        for slot in self.snapshot.items_of(holder):
            self._store(slot)
        return True

    def _value_of(self, found: Any) -> Any:
        if not isinstance(found, Slot):
            return found
        self._read[found] = None
        return found.value

    def _count(self, slot: Slot) -> None:
        self._kept[slot] = None
        self.counted.add(slot)
        self._blame(slot)

    def _store(self, slot: Slot) -> None:
        self._kept[slot] = None
        self.stored.add(slot)
        self._blame(slot)

    def _step(self, holder: Any, key: Key) -> Any:
        """The slot or the fixed value at `key`, or MISSING if the chain cannot be followed."""
        if isinstance(holder, PLAIN) or holder is MISSING:
            return MISSING
        self.snapshot.meet(holder)
        found = (
            self._attribute(holder, key.name) if key.is_attribute else self._item(holder, key.name)
        )
        if found is None:
            self.use(holder)
            return MISSING
        return found

    def _item(self, holder: Any, key: Any) -> Any:
        getter = getattr(type(holder), "__getitem__", None)
        if getter is dict.__getitem__ and (key in holder or not hasattr(holder, "__missing__")):
            return self.snapshot.slot(entry, holder, key)
        if getter is list.__getitem__ and isinstance(key, int):
            return self.snapshot.slot(element, holder, key, "an item of a list")
        return None

    def _attribute(self, holder: Any, name: str) -> Any:
        """As `_step`, or None if code that is not watched will have the whole holder."""
        if name == "__dict__":
            return None
        if isinstance(holder, np.ndarray):
            return self.snapshot.slot(attribute, holder, name) if name in _ARRAY_FACTS else None
        if holder is np and name == "random":  # NumPy imports it on first use
            self.use(np.random.mtrand._rand)
        if isinstance(holder, types.ModuleType):
            value = vars(holder).get(name, MISSING)
            if not is_library(holder.__name__):
                return self.snapshot.slot(entry, vars(holder), name)
            return (
                value if callable(value) or inspect.ismodule(value) else self._setting(holder, name)
            )
        cls = holder if isinstance(holder, type) else type(holder)
        home = next((base for base in cls.__mro__ if name in vars(base)), object)
        member = vars(home).get(name, MISSING)
        if type(member) is types.MemberDescriptorType and cls is not holder:
            return (
                MISSING if isinstance(holder, Cell) else self.snapshot.slot(attribute, holder, name)
            )
        own = None if cls is holder else self.snapshot.attribute_slot(holder, name)
        if own is not None:
            if own.value is not MISSING and not isinstance(member, property):
                return own
            self._kept[own] = None  # it must stay unset
        if not hasattr(type(member), "__get__"):
            if member is MISSING:
                return own if own is not None and not hasattr(cls, "__getattr__") else None
            if is_library(home.__module__):
                return member
            slot = self.snapshot.slot(attribute, home, name)
            return slot if home is holder else self._value_of(slot)  # a store would not go there
        code: Any = getattr(member, "fget", None) or getattr(member, "__func__", member)
        self.use(member)
        return MISSING if is_watched(inspect.unwrap(code)) else None

    def _setting(self, module: types.ModuleType, name: str) -> Any:
        """Data of a library, such as `os.environ`. Its constants and streams need no guard."""
        value = vars(module).get(name)
        if is_standard_stream(value) or module.__name__.partition(".")[0] in _CONSTANT:
            return value if isinstance(value, Mapping | list) else MISSING
        return self.snapshot.slot(entry, vars(module), name)

    def findings(self) -> Findings:
        snapshot = self.snapshot
        self.reads_by_name |= operator.attrgetter in snapshot.classes
        used = [x for (spot, _), x in self._used.items() if not self._is_only_handed_on(spot, x)]
        slots, readable, arrays = self._read | self._kept, set(self._read), {}
        unguardable = list(self._callbacks)
        for found, may_be_read in self._within(used):
            if isinstance(found, Slot):
                slots[found] = None
                readable.update([found] if may_be_read else [])
            elif may_be_read and self._is_unguardable(found):
                unguardable.append(found)
            elif may_be_read and isinstance(found, BUFFERS):
                arrays[id(found)] = found
        for slot in itertools.chain.from_iterable(snapshot.classes.values()):
            if type(slot.value) is not types.FunctionType or self._may_have_run(slot):
                slots[slot] = None
                readable.update([slot] if self._is_named(slot) else [])
        for holder in {id(slot.location.holder) for slot in slots}:
            slots.update(dict.fromkeys(snapshot.frames.get(holder, ())))
        told_apart = self._told_apart(readable)
        return Findings(list(slots), readable, list(arrays.values()), unguardable, told_apart)

    def _told_apart(self, readable: Iterable[Slot]) -> list[Cell]:
        found: list[Any] = []
        for slot in readable:
            if slot.location.get is items or self._tells_apart:
                found += slot.value if type(slot.value) is tuple else [slot.value]
        return [x for x in found if isinstance(x, Cell)]

    def _is_named(self, slot: Slot) -> bool:
        """Whether code may read this attribute of an object that no chain leads to."""
        is_computed = self.reads_by_name or not _BY_NAME.isdisjoint(self._loose)
        return slot.location.key in self._loose or is_computed

    def _is_unguardable(self, obj: Any) -> bool:
        contents = self.snapshot.contents.get(id(obj))
        return contents is None or contents.bulk is None or is_opaque(obj)

    def _may_have_run(self, method: Slot) -> bool:
        return method.value.__code__ in self.codes or not is_watched(method.value)

    def _within(self, used: list[Any]) -> Iterator[tuple[Any, bool]]:
        """The slots and objects in what was used, and whether code could get at each.

        An object of the user's is guarded whole. But to read one of its arrays or counters takes
        the attribute's name in the user's code, even if it is a module that plugrad calls.
        """
        lines, roots = self.lines, set(map(id, used))
        stack, visited = [(obj, True, lines.get(id(obj))) for obj in used], set()
        while stack:
            obj, may_be_read, line = stack.pop()
            if isinstance(obj, PLAIN) or obj is MISSING or (id(obj), may_be_read) in visited:
                continue
            visited.add((id(obj), may_be_read))
            slots, fixed, bulk = self.snapshot.contents.get(id(obj), ([], (), ()))
            if line is not None:
                for found in (obj, *slots, *(bulk or ())):
                    lines.setdefault(id(found), line)
            if id(obj) not in self._trusted:
                yield obj, may_be_read
            if is_package(obj):
                is_root = id(obj) in roots
                settings = [x for x in slots if is_root or x.location.key in self._loose]
                yield from ((slot, False) for slot in self.snapshot.with_contents(settings))
                continue
            needs_name = isinstance(obj, types.ModuleType) or _hides_attributes(type(obj))
            for slot in slots:
                is_open = self._is_named(slot) if needs_name else may_be_read
                yield slot, is_open
                stack.append((slot.value, is_open, line))
            yield from ((slot, True) for slot in bulk or () if may_be_read)
            stack += [(inner, may_be_read, line) for inner in fixed]


def _hides_attributes(cls: type) -> bool:
    """Whether only watched code looks inside its instances, and not NumPy or a container."""
    is_container = hasattr(cls, "__array__") or hasattr(cls, "__getitem__") or issubclass(cls, set)
    return not is_library(cls.__module__) and (issubclass(cls, Guarded) or not is_container)


def tensors_near(function: Any, others: Iterable[Any]) -> list[Cell]:
    """A guess, before `function` has run, at the tensors that it will reach by itself."""
    reach = Reach(lambda array: False)
    for obj in (function, getattr(function, "__self__", None), *others):
        reach.use(obj)
    for _ in range(_MAX_GUESSES):
        known = reach.snapshot.functions
        waiting = (f for code in known if code not in reach.codes for f in known[code])
        if (callee := next(filter(is_watched, waiting), None)) is None:
            break
        reach.enter(callee.__code__, callee.__globals__, {}, callee)
    return reach.snapshot.tensors
