"""What Python objects held before a trace could change them."""

from __future__ import annotations

import argparse
import array
import collections
import contextvars
import functools
import inspect
import os
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from plugrad.engine.cell import Cell

MAX_ITEMS = 1024  # of a longer container that is used as a whole, only the length is guarded
MAX_DEPTH = 12  # steps through plain objects; each Guarded object starts afresh
MISSING = object()

PLAIN = (bool, int, float, complex, str, bytes, type(None), range, np.generic, np.dtype)
BUFFERS = (np.ndarray, bytearray, array.array)
_OUR_OWN = frozenset(["plugrad", "numpy", "optree", "ml_dtypes", "opt_einsum", "pluggy"])
_RECORDS = (Collection, types.SimpleNamespace, argparse.Namespace, threading.local)


class Guarded:
    """Base class of objects, such as modules, all of whose attributes `jit` guards.

    >>> class Gain(pg.extend.Guarded):
    ...     factor = 2
    >>> gain = Gain()
    >>> scaled = pg.jit(lambda x: x * gain.factor)
    >>> first, gain.factor = scaled(1.0).item(), 5
    >>> first, scaled(1.0).item()
    (2.0, 5.0)
    """

    __slots__ = ()


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether this is the standard library, plugrad or what it builds on. Those are not watched."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _OUR_OWN
    # A user's own `types.py` or `test.py` lies elsewhere.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith((os.path.dirname(os.__file__), sys.base_exec_prefix))


def is_watched(function: Any) -> bool:
    """Whether the observer will see this function's code run, and so knows what it reads."""
    return type(function) is types.FunctionType and not is_library(
        function.__globals__.get("__name__")
    )


# The ways to look into a holder. Each takes the holder and a key.


def entry(holder: Any, key: Any) -> Any:
    return dict.get(holder, key, MISSING) if isinstance(holder, dict) else holder.get(key, MISSING)


def element(holder: list[Any], key: int) -> Any:
    return list.__getitem__(holder, key) if -len(holder) <= key < len(holder) else MISSING


def attribute(holder: Any, key: str) -> Any:
    try:
        return getattr(holder, key)
    except (AttributeError, ValueError):  # the latter for an empty closure cell
        return MISSING


def length(holder: Any, key: None) -> int:
    return len(holder)


def items(holder: Any, key: None) -> tuple[Any, ...]:
    return tuple(holder)


def referent(holder: Any, key: None) -> Any:
    return holder() if isinstance(holder, weakref.ref) else holder.get(MISSING)


def is_same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if type(new) is tuple:
        return len(new) == len(old) and all(map(is_same, new, old))
    if isinstance(new, np.generic):
        return new.tobytes() == old.tobytes()
    return isinstance(new, PLAIN) and repr(new) == repr(old)  # repr tells 0.0 from -0.0


class Slot:
    """`get(holder, key)` gave `value`."""

    __slots__ = ("get", "holder", "key", "name", "value")

    def __init__(self, get: Callable[[Any, Any], Any], holder: Any, key: Any, name: str) -> None:
        self.get, self.holder, self.key, self.name = get, holder, key, name
        self.value = get(holder, key)

    def holds(self) -> bool:
        return is_same(self.get(self.holder, self.key), self.value)


class Contents(NamedTuple):
    """All that one object holds: in slots, and where it cannot change."""

    slots: list[Slot]
    fixed: Collection[Any] = ()


def generator_state(obj: Any) -> Callable[[], Any] | None:
    """If `obj` is one of Python's or NumPy's random generators: what gives its present state."""
    if isinstance(obj, random.Random) and not isinstance(obj, random.SystemRandom):
        return obj.getstate
    if not str(type(obj).__module__).startswith("numpy.random") or callable(obj):
        return None
    return lambda: pickle.dumps(obj)  # with a normal that is held back, and a count of spawns


class Snapshot:
    """The first sight of each slot. Every object that it meets existed before the trace."""

    def __init__(self, wants_copy: Callable[[Any], bool]) -> None:
        self.objects: dict[int, Any] = {}
        self.contents: dict[int, Contents] = {}
        self.classes: dict[type, list[Slot]] = {}
        self.functions: dict[types.CodeType, list[types.FunctionType]] = {}
        self.tensors: list[Cell] = []
        self.bytes: dict[int, bytes] = {}  # of the arrays that `wants_copy` chose
        self.generators: list[tuple[Callable[[], Any], Any]] = []
        self._slots: dict[tuple[Any, int, Any], Slot] = {}
        self._members: dict[type, Any] = {}
        self._wants_copy = wants_copy

    def meet(self, obj: Any) -> None:
        if isinstance(obj, PLAIN) or obj is MISSING or id(obj) in self.objects:
            return
        self.objects[id(obj)] = obj
        if isinstance(obj, Cell):
            self.tensors.append(obj)
        elif isinstance(obj, BUFFERS):
            if self._wants_copy(obj):
                self.bytes[id(obj)] = obj.tobytes() if hasattr(obj, "tobytes") else bytes(obj)
        elif type(obj) is types.FunctionType:
            self.functions.setdefault(obj.__code__, []).append(obj)
        elif isinstance(obj, staticmethod | classmethod):
            self.meet(obj.__func__)
        elif isinstance(obj, property):
            self.meet(obj.fget)
        elif (state := generator_state(obj)) is not None:
            self.generators.append((state, state()))
        self._meet_class(obj if isinstance(obj, type) else type(obj))

    def _meet_class(self, cls: type) -> None:
        """A user's class is guarded whole. Of a library's, only `forward` is ever replaced."""
        if cls in self.classes:
            return
        slots = self.classes[cls] = []
        for base in cls.__mro__:
            members = self._members.setdefault(base, vars(base))  # or each would be a new proxy
            if not is_library(base.__module__):
                slots.append(self.slot(length, members, None, f"the attributes of {base.__name__}"))
                names = [name for name in members if name not in _BOOKKEEPING]
            else:
                names = ["forward"] if "forward" in members else []
            slots += [self.slot(entry, members, name) for name in names]

    def slot(self, get: Callable[[Any, Any], Any], holder: Any, key: Any, name: Any = None) -> Slot:
        identity = get, id(holder), key
        if identity not in self._slots:
            slot = self._slots[identity] = Slot(get, holder, key, str(name or key))
            if get is not items:
                self.meet(slot.value)
        return self._slots[identity]

    def take_whole(self, root: Any) -> None:
        """Note the contents of `root`, and theirs in turn."""
        queue = collections.deque([(root, 0)])
        while queue:
            obj, depth = queue.popleft()
            if isinstance(obj, PLAIN) or id(obj) in self.contents or depth > MAX_DEPTH:
                continue
            self.meet(obj)
            self.objects[id(obj)] = obj
            slots, fixed = self.contents[id(obj)] = self._look_into(obj)
            depth = 0 if isinstance(obj, Guarded) else depth + 1
            queue += [(inner, depth) for inner in (*(slot.value for slot in slots), *fixed)]

    def _look_into(self, obj: Any) -> Contents:
        if isinstance(obj, types.FunctionType):
            return Contents([] if is_watched(obj) else self.closure(obj))
        if isinstance(obj, types.ModuleType):
            return Contents([] if is_library(obj.__name__) else list(self._settings(obj)))
        if isinstance(obj, type):
            return Contents([], [slot.value for slot in self.classes[obj] if _is_data(slot.value)])
        if isinstance(obj, weakref.ref | contextvars.ContextVar):
            return Contents([self.slot(referent, obj, None, type(obj).__name__)])
        if isinstance(obj, functools.partial):
            return self._call_of(obj.func, [*obj.args, *obj.keywords.values()])
        if callable(obj) and (owner := _static(obj, "__self__")) is not None:
            return self._call_of(_static(obj, "__func__"), [owner])
        slots = [*self._items(obj), *self._attributes(obj)]
        fixed = [*obj[:MAX_ITEMS]] if isinstance(obj, tuple) else []
        if callable(obj) and not slots:
            fixed.append(getattr(obj, "__dict__", {}).get("__wrapped__"))
        return Contents(slots, [*fixed, type(obj)])

    def _call_of(self, function: Any, arguments: list[Any]) -> Contents:
        """A watched function reads of its arguments only what its own sites say."""
        for argument in arguments:
            self.meet(argument)
        is_seen = is_watched(inspect.unwrap(function))
        return Contents([], [function] if is_seen else [function, *arguments])

    def closure(self, function: types.FunctionType) -> list[Slot]:
        pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        return [
            self.slot(attribute, cell, "cell_contents", name)
            for name, cell in pairs
            if name != "__class__"
        ]

    def _settings(self, module: types.ModuleType) -> Iterator[Slot]:
        for name, value in list(vars(module).items()):
            if not name.startswith("__") and _is_data(value):
                yield self.slot(entry, vars(module), name)

    def _items(self, obj: Any) -> Iterator[Slot]:
        if not isinstance(obj, dict | types.MappingProxyType | list | set | collections.deque):
            return
        what = f"the items of a {type(obj).__name__}"
        if isinstance(obj, list) or len(obj) > MAX_ITEMS:
            yield self.slot(length, obj, None, what)
            if len(obj) <= MAX_ITEMS:
                yield from (self.slot(element, obj, index, what) for index in range(len(obj)))
        else:
            yield (keys := self.slot(items, obj, None, what))
            if not isinstance(obj, set | collections.deque):
                yield from (self.slot(entry, obj, key) for key in keys.value)

    def _attributes(self, obj: Any) -> Iterator[Slot]:
        cls = type(obj)
        records = () if str(cls.__module__).startswith("plugrad.") else _RECORDS
        if is_library(cls.__module__) and not isinstance(obj, (Guarded, Cell, *records)):
            return  # a logger, a file, a lock; or an optimizer, which guards itself
        attributes = _static(obj, "__dict__")
        if isinstance(attributes, dict):
            # A new attribute may hide one of the class's, or satisfy a hasattr.
            yield self.slot(length, attributes, None, f"the attributes of a {cls.__name__}")
            yield from filter(None, (self.attribute_slot(obj, name) for name in list(attributes)))
        for slot in self.classes[cls]:
            if type(slot.value) is types.MemberDescriptorType:
                yield self.slot(attribute, obj, slot.key)

    def attribute_slot(self, obj: Any, name: str) -> Slot | None:
        """The slot of an instance's own attribute, set or not. None if it can have none."""
        if isinstance(obj, threading.local):
            return self.slot(attribute, obj, name)
        attributes = _static(obj, "__dict__")
        return self.slot(entry, attributes, name) if isinstance(attributes, dict) else None


_BOOKKEEPING = frozenset(
    "__annotations__ __dataclass_fields__ __dataclass_params__ __dict__ __doc__ __firstlineno__ "  # noqa: SIM905
    "__match_args__ __module__ __slots__ __static_attributes__ __weakref__ _abc_impl".split()
)


def _static(obj: Any, name: str) -> Any:
    """An attribute, without asking a user's `__getattr__`."""
    getter = getattr if is_library(type(obj).__module__) else object.__getattribute__
    try:
        return getter(obj, name)
    except AttributeError:
        return None


def _is_data(value: Any) -> bool:
    is_code = isinstance(value, types.ModuleType | type) or hasattr(type(value), "__get__")
    return not is_code
