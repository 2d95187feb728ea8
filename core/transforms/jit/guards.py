"""Guards on the plain Python state that a traced function can see.

A walk starts at the function and follows what its code names: closure variables, globals,
attributes, and the items of containers. Each place it finds is a `Slot`. A cached graph holds
for as long as every slot holds what it did.
"""

from __future__ import annotations

import collections
import dis
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plugrad.engine import context
from plugrad.engine.cell import Cell
from plugrad.engine.graph.codegen import Source
from plugrad.transforms.jit.tallies import is_only_updated

MAX_ITEMS = 1024  # a longer list or dict is guarded by identity and length only
MAX_DEPTH = 12  # steps through plain objects; each Guarded object starts afresh

_PLAIN = (bool, int, float, complex, str, bytes, type(None), range, np.generic, np.dtype)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    import sysconfig  # slow to import

    return *{sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")}, "<frozen"


class Guarded:
    """Base class of objects, such as modules, all of whose attributes `jit` guards."""

    __slots__ = ()


def guard(obj: object) -> None:
    """Have the running `jit` trace, if any, guard `obj` even if its function does not name it."""
    trace = context.current().trace
    while trace is not None and trace.parent is not None:
        trace = trace.parent
    if trace is None or trace.walk is None or trace.walk.has_seen(obj):
        return
    # One that holds traced tensors was made in this trace. Guards would keep those alive.
    if all(tensor._scope.trace is None for tensor in Walk(obj).tensors):
        trace.walk.visit(obj)


class Slot(NamedTuple):
    """`get(holder, key)` gave `value`."""

    get: Callable[[Any, Any], Any]
    holder: Any
    key: Any
    value: Any
    name: str


def _length(holder: Any, key: None) -> int:
    return len(holder)


def _items(holder: Any, key: None) -> tuple[Any, ...]:
    return tuple(holder)


def _same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if type(new) is tuple:
        return len(new) == len(old) and all(map(_same, new, old))
    return isinstance(new, _PLAIN) and repr(new) == repr(old)  # repr tells 0.0 from -0.0


def _is_decorator(obj: Any) -> bool:
    is_descriptor = hasattr(type(obj), "__get__") and not isinstance(obj, Guarded)
    return is_descriptor and hasattr(obj, "__wrapped__")


def _holds(slot: Slot) -> bool:
    try:
        return _same(slot.get(slot.holder, slot.key), slot.value)
    except (LookupError, AttributeError, ValueError):
        return False


class Walk:
    """Finds the slots that a function can reach, and the tensors and arrays in them."""

    def __init__(self, function: object) -> None:
        self.slots: list[Slot] = []
        self.tensors: list[Cell] = []
        self.arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._seen: dict[int, Any] = {}
        self._codes: list[types.CodeType] = []
        self._names = {"__call__"}
        self._waiting: dict[str, list[tuple[Any, Any, int]]] = collections.defaultdict(list)
        self._queue: collections.deque[tuple[Any, int]] = collections.deque()
        self.visit(function)

    def has_seen(self, obj: object) -> bool:
        return id(obj) in self._seen

    def visit(self, root: Any) -> None:
        self._queue.append((root, 0))
        while self._queue:
            obj, depth = self._queue.popleft()
            if not isinstance(obj, _PLAIN) and id(obj) not in self._seen and depth <= MAX_DEPTH:
                self._seen[id(obj)] = obj
                self._expand(obj, 0 if isinstance(obj, Guarded) else depth + 1)

    def _follow(self, get: Any, holder: Any, key: Any, depth: int, name: Any = None) -> None:
        try:
            value = get(holder, key)
        except (LookupError, AttributeError, ValueError):
            return  # unset, so the function cannot have read it
        self.slots.append(Slot(get, holder, key, value, str(name or key)))
        self._queue.append((value, depth))

    def _expand(self, obj: Any, depth: int) -> None:
        if isinstance(obj, Cell):
            self.tensors.append(obj)
        elif isinstance(obj, np.ndarray):
            if not obj.dtype.hasobject and not isinstance(obj, np.memmap):
                self.arrays.append((obj, obj.copy()))
        elif isinstance(obj, types.FunctionType):
            self._expand_function(obj, depth)
        elif isinstance(obj, types.MethodType):
            self._queue += [(obj.__func__, depth), (obj.__self__, depth)]
        elif isinstance(obj, functools.partial):
            self._queue += [(obj.func, depth), (obj.args, depth), (obj.keywords, depth)]
        elif isinstance(obj, property):
            self._queue.append((obj.fget, depth))
        elif isinstance(obj, dict | list | tuple):
            self._expand_container(obj, depth)
        elif isinstance(obj, set | collections.deque):
            self._follow(_length, obj, None, depth, f"the size of a {type(obj).__name__}")
            if len(obj) <= MAX_ITEMS:
                self._follow(_items, obj, None, depth, f"an item of a {type(obj).__name__}")
        elif _is_decorator(obj):
            self._queue.append((obj.__wrapped__, depth))
        else:
            self._expand_object(obj, depth)

    def _expand_container(self, obj: Any, depth: int) -> None:
        if isinstance(obj, tuple):
            self._queue += [(item, depth) for item in obj[:MAX_ITEMS]]
            return
        kind = dict if isinstance(obj, dict) else list
        self._follow(_length, obj, None, depth, f"the length of a {kind.__name__}")
        if len(obj) <= MAX_ITEMS:
            for key in list(obj) if kind is dict else range(len(obj)):
                self._follow(kind.__getitem__, obj, key, depth)

    def _expand_function(self, function: types.FunctionType, depth: int) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                self._follow(getattr, cell, "cell_contents", depth, name)
        if self._is_library(function.__module__, code.co_filename):
            return
        self._queue += [(function.__defaults__, depth), (function.__kwdefaults__, depth)]
        for inner in _nested_code(code):
            self._codes.append(inner)
            for instruction in dis.get_instructions(inner):
                if instruction.opname == "LOAD_GLOBAL":
                    self._follow_global(function.__globals__, instruction.argval, depth)
            # A string may be an attribute's name, on its way to getattr.
            names = {*inner.co_names, *(c for c in inner.co_consts if isinstance(c, str))}
            for name in names - self._names:
                self._names.add(name)
                for get, holder, waiting_depth in self._waiting.pop(name, ()):
                    self._follow(get, holder, name, waiting_depth)

    def _follow_global(self, namespace: dict[str, Any], name: str, depth: int) -> None:
        key = hash((id(namespace), name))
        if key not in self._seen:
            self._seen[key] = namespace
            self._follow(dict.__getitem__, namespace, name, depth)

    def _expand_object(self, obj: Any, depth: int) -> None:
        if isinstance(obj, types.ModuleType | type):
            module = obj.__name__ if isinstance(obj, types.ModuleType) else obj.__module__
            if not self._is_library(module):
                self._await(operator.getitem, vars(obj), list(vars(obj)), depth)
            if isinstance(obj, type):
                self._queue += [(base, depth) for base in obj.__bases__]
            return
        self._queue.append((type(obj), depth))
        attributes = getattr(obj, "__dict__", None)
        if isinstance(obj, Guarded):
            self._expand_container(attributes or {}, depth)
            self._queue.append((getattr(type(obj), "forward", None), depth))
            return
        if isinstance(attributes, dict):
            # A new attribute may hide one of the class's, or satisfy a hasattr.
            self._follow(
                _length, attributes, None, depth, f"the attributes of a {type(obj).__name__}"
            )
            self._await(dict.__getitem__, attributes, list(attributes), depth)
        for cls in type(obj).__mro__:
            slots = vars(cls).get("__slots__", ())
            self._await(getattr, obj, [slots] if isinstance(slots, str) else slots, depth)

    def _await(self, get: Any, holder: Any, names: Iterable[str], depth: int) -> None:
        """Follow each attribute as soon as some function that was reached names it."""
        for name in names:
            if name in self._names:
                self._follow(get, holder, name, depth)
            else:
                self._waiting[name].append((get, holder, depth))

    def _is_library(self, module: str | None, file: str | None = None) -> bool:
        package = (module or "").partition(".")[0]
        if package == "plugrad":
            return True
        if package in (self._package, "__main__"):
            return False
        file = file or getattr(sys.modules.get(package), "__file__", None)
        return (
            package in sys.stdlib_module_names
            if file is None
            else file.startswith(_library_folders())
        )

    def is_tally(self, slot: Slot) -> bool:
        """Whether a slot that the function itself changed is a count or log that it never uses."""
        if slot.get is not _length and type(slot.value) is not int:
            return False
        if isinstance(slot.holder, list):  # code knows it by the names of its holder
            names = {other.name for other in self.slots if other.value is slot.holder}
        else:
            names = {slot.name}
        return is_only_updated(names, self._codes)


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_code(constant)


def _identity_test(slot: Slot, source: Source) -> str:
    holder, key, value = map(source.name, (slot.holder, slot.key, slot.value))
    if slot.get is _length:
        return f"len({holder}) == {value}"
    if slot.get is not getattr and type(slot.holder) in (dict, list):
        return f"{holder}[{key}] is {value}"
    return f"{source.name(slot.get)}({holder}, {key}) is {value}"


class Guards:
    """The slots of a finished trace, laid out to be checked quickly."""

    def __init__(self, walk: Walk) -> None:
        changed = [slot for slot in walk.slots if not _holds(slot)]
        self.mutated = next((slot.name for slot in changed if not walk.is_tally(slot)), None)
        """Python state that the function itself changes, and that a replay would not."""
        self._slots = [slot for slot in walk.slots if _holds(slot)] if changed else walk.slots
        self._arrays = walk.arrays
        self._copied = [slot for slot in self._slots if slot.get is _items and slot.value]
        source = Source()
        tests = [_identity_test(slot, source) for slot in self._slots if slot.get is not _items]
        source.lines.append(f"return {' and '.join(['True', *tests])}")
        self._are_identical = source.function()

    def failure(self) -> str | None:
        """The name of something that has changed, or None."""
        for array, snapshot in self._arrays:
            if array.shape != snapshot.shape or array.tobytes() != snapshot.tobytes():
                return "a NumPy array"
        for slot in self._copied:
            if not _holds(slot):
                return slot.name
        try:
            if self._are_identical():
                return None
        except (LookupError, AttributeError, ValueError):
            pass
        return next((slot.name for slot in self._slots if not _holds(slot)), None)
