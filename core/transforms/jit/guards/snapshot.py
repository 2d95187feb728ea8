"""What Python objects held before a trace could change them."""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import inspect
import logging
import pickle
import queue
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.engine.cell import Cell, Wrapper
from plugrad.engine.host import is_torch_tensor
from plugrad.transforms.jit.guards.purity import (
    is_library,
    is_opaque,
    is_package,
    is_standard_stream,
)
from plugrad.transforms.jit.guards.slots import (
    COLLECTED,
    MISSING,
    PLAIN,
    Getter,
    Location,
    Slot,
    attribute,
    cached,
    class_of,
    element,
    elements,
    entry,
    items,
    length,
    referent,
    values,
)

MAX_ITEMS = 1024  # a longer container is guarded in one piece, if it holds nothing to look into
MAX_FLAT_ITEMS = 2**16  # comparing more on each call would cost more than most steps
MAX_DEPTH = 12  # steps through plain objects; each module or other Guarded starts afresh

BUFFERS = (np.ndarray, bytearray, array.array)
_IMMUTABLE_TYPE = 1 << 8  # of `type.__flags__`
_CACHE = type(functools.cache(len))
_CONTAINERS = (dict, types.MappingProxyType, list, set, collections.deque)


class Guarded:
    """Base class of objects, such as modules, all of whose attributes `jit` guards."""

    __slots__ = ()


def is_watched(function: Any) -> bool:
    """Whether the observer will see this function's code run, and so knows what it reads."""
    return type(function) is types.FunctionType and not is_library(
        function.__globals__.get("__name__")
    )


class Contents(NamedTuple):
    """All that one object holds: in slots, and where it cannot change.

    `bulk` has the slots of a long container, and is None if that is too much to guard.
    """

    slots: list[Slot]
    fixed: Collection[Any] = ()
    bulk: Collection[Slot] | None = ()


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
        self.generators: list[tuple[Any, Callable[[], Any], Any]] = []  # with their first states
        self.slots: dict[tuple[Any, int, Any], Slot] = {}
        self.frames: dict[int, list[Slot]] = {}  # what ties each `__dict__`, by id, to its object
        self._depths: dict[int, int] = {}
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
                self.bytes[id(obj)] = np.asarray(obj).tobytes()
        elif type(obj) is types.FunctionType:
            self.functions.setdefault(obj.__code__, []).append(obj)
        elif isinstance(obj, staticmethod | classmethod):
            self.meet(obj.__func__)
        elif isinstance(obj, property):
            self.meet(obj.fget)
        elif type(obj) not in (list, dict, tuple) and (state := generator_state(obj)) is not None:
            self.generators.append((obj, state, state()))
        self._meet_class(obj if isinstance(obj, type) else type(obj))

    def _meet_class(self, cls: type) -> None:
        """A user's class is guarded whole. Of a library's, only `forward` is ever replaced."""
        if cls in self.classes:
            return
        slots = self.classes[cls] = []
        for base in _guarded_bases(cls) if is_library(cls.__module__) else cls.__mro__:
            if base.__flags__ & _IMMUTABLE_TYPE:
                continue
            members = self._members.setdefault(base, vars(base))  # or each would be a new proxy
            if not is_library(base.__module__):
                slots.append(self.slot(length, members, None, f"the attributes of {base.__name__}"))
                names = [name for name in members if name not in _BOOKKEEPING]
            else:
                names = ["forward"] if "forward" in members else []
            for name in names:
                is_data = not hasattr(type(members[name]), "__get__")
                slots.append(
                    self.slot(attribute, base, name) if is_data else self.slot(entry, members, name)
                )

    def slot(self, get: Getter, holder: Any, key: Any, name: Any = None) -> Slot:
        identity = get, id(holder), key
        if identity not in self.slots:
            slot = self.slots[identity] = Slot(Location(get, holder, key), str(name or key))
            if get not in COLLECTED:
                self.meet(slot.value)
        return self.slots[identity]

    def take_whole(self, root: Any) -> None:
        """Note the contents of `root`, and theirs in turn."""
        pending = collections.deque([(root, 0)])
        afresh = Guarded, getattr(sys.modules.get("torch.nn"), "Module", Guarded)
        while pending:
            obj, depth = pending.popleft()
            is_plain = isinstance(obj, PLAIN) or obj is MISSING
            if is_plain or depth >= self._depths.get(id(obj), MAX_DEPTH + 1):
                continue
            depth = self._depths[id(obj)] = 0 if isinstance(obj, afresh) else depth
            if obj is not root and is_package(obj):  # its settings and their items, not all of it
                depth = max(depth, MAX_DEPTH - 1)
            if id(obj) not in self.contents:
                self.meet(obj)
                self.objects[id(obj)] = obj
                self.contents[id(obj)] = self._look_into(obj)
            slots, fixed, _ = self.contents[id(obj)]
            pending += [(inner, depth + 1) for inner in (*(slot.value for slot in slots), *fixed)]

    def with_contents(self, slots: list[Slot]) -> list[Slot]:
        """These, and the slots that have been noted inside what they hold."""
        found, pending, visited = list(slots), [slot.value for slot in slots], set()
        while pending:
            key = id(pending.pop())
            if key in self.contents and key not in visited:
                visited.add(key)
                inner, fixed, _ = self.contents[key]
                found += inner
                pending += [*(slot.value for slot in inner), *fixed]
        return found

    def _look_into(self, obj: Any) -> Contents:
        if type(obj) is pg.Tensor or obj is sys.modules:
            return Contents([])
        if isinstance(obj, Wrapper):
            return Contents([], [obj.inner])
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
        if isinstance(obj, types.BuiltinFunctionType) and obj.__module__ is not None:
            return Contents([])  # a call of it is judged when it is made
        if is_torch_tensor(obj) and not is_opaque(obj):
            return Contents([self.slot(elements, obj, None, "a PyTorch tensor")])
        if type(obj) is _CACHE and is_watched(obj.__wrapped__):
            return Contents(
                [self.slot(cached, obj, None, f"the cache of {obj.__wrapped__.__name__}")]
            )
        if callable(obj) and (owner := _static(obj, "__self__")) is not None:
            return self._call_of(_static(obj, "__func__"), [owner])
        slots = list(self._attributes(obj))
        fixed: list[Any] = [type(obj)]
        if isinstance(obj, (*_CONTAINERS, tuple)) and len(obj) > MAX_ITEMS:
            return Contents(slots, fixed, self._bulk(obj))
        slots += self.items_of(obj)
        if isinstance(obj, tuple | frozenset):
            fixed += obj
        if callable(obj) and not slots:
            fixed.append(getattr(obj, "__dict__", {}).get("__wrapped__"))
        return Contents(slots, fixed)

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

    def items_of(self, obj: Any) -> Iterator[Slot]:
        if not isinstance(obj, _CONTAINERS):
            return
        what = f"the items of a {type(obj).__name__}"
        if isinstance(obj, list):
            yield self.slot(length, obj, None, what)
            yield from (self.slot(element, obj, index, what) for index in range(len(obj)))
        else:
            yield (keys := self.slot(items, obj, None, what))
            if not isinstance(obj, set | collections.deque):
                yield from (self.slot(entry, obj, key) for key in keys.value)

    def _bulk(self, obj: Any) -> list[Slot] | None:
        ways: list[Getter] = (
            [items, values] if isinstance(obj, dict | types.MappingProxyType) else [items]
        )
        if len(obj) > MAX_FLAT_ITEMS or not all(_is_flat(get(obj, None)) for get in ways):
            return None
        what = f"the items of a {type(obj).__name__}"
        return [] if isinstance(obj, tuple) else [self.slot(get, obj, None, what) for get in ways]

    def _attributes(self, obj: Any) -> Iterator[Slot]:
        cls = type(obj)
        is_ours = str(cls.__module__).startswith("plugrad") and not isinstance(obj, Guarded | Cell)
        if cls.__module__ == "torch._ops":  # an op, or a namespace that keeps those it has found
            return
        if is_ours or isinstance(obj, logging.Filterer | queue.Queue) or is_standard_stream(obj):
            return  # an optimizer and the like guard themselves
        attributes = _static(obj, "__dict__")
        if isinstance(attributes, dict) and (attributes or cls is not collections.OrderedDict):
            # A new attribute may hide one of the class's, or satisfy a hasattr.
            get = items if _lists_members(obj, attributes) else length
            yield self.slot(get, attributes, None, f"the attributes of a {cls.__name__}")
            names = [name for name in attributes if name not in _UNUSED_BY_TORCH_CALLS]
            yield from filter(None, (self.attribute_slot(obj, name) for name in names))
        for slot in self.classes[cls]:
            if type(slot.value) is types.MemberDescriptorType:
                yield self.slot(attribute, obj, slot.location.key)

    def attribute_slot(self, obj: Any, name: str) -> Slot | None:
        """The slot of an instance's own attribute, set or not. None if it can have none."""
        if isinstance(obj, threading.local):
            return self.slot(attribute, obj, name)
        attributes = _static(obj, "__dict__")
        if not isinstance(attributes, dict):
            return None
        if id(attributes) not in self.frames:
            what = f"the class or the __dict__ of a {type(obj).__name__}"
            ways: list[tuple[Getter, Any]] = [(class_of, None), (attribute, "__dict__")]
            self.frames[id(attributes)] = [Slot(Location(get, obj, key), what) for get, key in ways]
        return self.slot(entry, attributes, name)


def _lists_members(obj: Any, attributes: dict[str, Any]) -> bool:
    """Whether the order of its attributes counts, as for a module's children or a container's."""
    return isinstance(obj, Guarded) and (
        hasattr(type(obj), "__iter__") or any(isinstance(x, Guarded) for x in attributes.values())
    )


@functools.lru_cache(maxsize=512)
def _guarded_bases(cls: type) -> list[type]:
    return [
        base for base in cls.__mro__ if "forward" in vars(base) or not is_library(base.__module__)
    ]


def _is_flat(held: tuple[Any, ...]) -> bool:
    kinds = set(map(type, held))
    if tuple in kinds and not _is_flat(tuple(x for y in held if type(y) is tuple for x in y)):
        return False
    return all(kind is tuple or issubclass(kind, (*PLAIN, Cell)) for kind in kinds)


_BOOKKEEPING = frozenset(
    "__annotations__ __dataclass_fields__ __dataclass_params__ __dict__ __doc__ __firstlineno__ "  # noqa: SIM905
    "__match_args__ __module__ __slots__ __static_attributes__ __weakref__ _abc_impl".split()
)


# Each of PyTorch's modules has these, and they would be most of a model's guards.
_UNUSED_BY_TORCH_CALLS = frozenset(
    "_forward_hooks_always_called _forward_hooks_with_kwargs _forward_pre_hooks_with_kwargs "  # noqa: SIM905
    "_is_full_backward_hook _load_state_dict_post_hooks _load_state_dict_pre_hooks "
    "_non_persistent_buffers_set _state_dict_hooks _state_dict_pre_hooks _backward_hooks "
    "_backward_pre_hooks".split()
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
