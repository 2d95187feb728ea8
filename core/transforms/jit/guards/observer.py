"""Seeing which Python code runs during a trace, through the profiling hook of its thread."""

from __future__ import annotations

import collections
import functools
import gc
import os
import random
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, ParamSpec, TypeGuard, TypeVar

import numpy as np

from plugrad.engine import context, profiling
from plugrad.engine.caller import Line
from plugrad.engine.graph.trace import Borrowed
from plugrad.engine.host import upload
from plugrad.engine.sizes.size import Free
from plugrad.engine.spec import Device
from plugrad.engine.value import Value
from plugrad.transforms.jit.guards.purity import (
    SMALL_ARRAY,
    is_installed,
    is_library,
    is_printing,
    is_pure,
    is_standard_stream,
)
from plugrad.transforms.jit.guards.reach import Reach, Spot
from plugrad.transforms.jit.guards.sites import sites_of
from plugrad.transforms.jit.guards.slots import MISSING, Location, Slot, answer, attribute
from plugrad.transforms.jit.guards.snapshot import Snapshot
from plugrad.transforms.jit.guards.type_tests import type_test_in

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_Role = Literal["ours", "library", "watched", "ignored"]

# Importing, compiling and logging happen once, and are no part of what the function computes.
_IGNORED = (
    *("importlib._bootstrap", "importlib.metadata", "_frozen_importlib", "logging", "warnings"),
    *("_py_warnings", "linecache", "plugrad.backends", "plugrad.engine.plugins.registry"),
    *("plugrad.transforms.jit.guards", "torch._library.simple_registry"),
    *("torch._dynamo.mutation_guard", "torch._dynamo.utils"),  # its table of all new modules
)
_SETTINGS = frozenset(["isEnabledFor", "getEffectiveLevel", "get_printoptions", "geterr"])
_NATIVE_ENDS = ("c_return", "c_exception")
_RELEASES = frozenset(["__exit__", "close", "release"])
_WAITS = frozenset(["__enter__", "acquire", "wait"])
_READING_ANY_ATTRIBUTE = ("dataclasses", "copy", "copyreg", "pprint", "string", "inspect")
# What these call is an import, an op's rule or a backend, and no part of the user's function.
_PLUMBING = (
    "importlib",
    "_frozen_importlib",
    "plugrad.backends",
    *(f"plugrad.engine.{name}" for name in ("dispatch", "graph", "host", "kinds", "op", "plan")),
    *(f"plugrad.engine.{name}" for name in ("plugins", "spec")),
)


def guard(obj: object) -> None:
    """Have the running `jit` trace, if any, guard all of `obj`, however it was reached.

    Args:
        obj: Whose attributes and items, and theirs in turn, must stay as they are.
    """
    trace = context.current().trace
    if trace is not None and trace.observer is not None:
        trace.observer.guard(obj)


def while_tracing(
    function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """`function(*args, **kwargs)`, which the compiled calls of `jit` leave out.

    What it reads is not guarded, what it does to Python's objects is not repeated, and its result
    is a constant. Outside a trace, it is simply called.

    >>> shapes = []
    >>> @pg.jit
    ... def double(x):
    ...     pg.while_tracing(shapes.append, x.shape)
    ...     return x * 2
    >>> [double(pg.ones(size)).sum().item() for size in (1, 1, 3)], shapes
    ([2.0, 2.0, 6.0], [(1,), (3,)])
    """
    observer = getattr(sys.getprofile(), "__self__", None)
    if not isinstance(observer, Observer):
        return function(*args, **kwargs)
    free: list[Free] = []
    plain: Any = _examples(args, free), {name: _examples(x, free) for name, x in kwargs.items()}
    result = observer.excuse(functools.partial(function, *plain[0], **plain[1]))
    for number in free if result is not None else ():  # the result may follow from them
        number.fix()
    return result


def _examples(item: Any, found: list[Free]) -> Any:
    """A size or a shape in plain numbers. What was free is added to `found`."""
    if isinstance(item, Free):
        found.append(item)
        return item.example
    return tuple([_examples(x, found) for x in item]) if type(item) is tuple else item


def can_observe() -> bool:
    """Whether a profiling hook would be called. At a debugger's prompt, none is."""
    events: list[Any] = []
    previous = sys.getprofile()
    profiling.set_hook(lambda *event: events.append(event))
    _restore(previous)
    return bool(events)


def _restore(hook: Any) -> None:
    if callable(hook) or hook is None:
        profiling.set_hook(hook)
    else:  # cProfile, before Python 3.12
        hook.enable()


class _Roles(dict[Any, _Role]):
    """What a call into each module means to the observer."""

    def __missing__(self, module: Any) -> _Role:
        name = str(module)
        if not is_library(module):
            self[module] = "watched"
        elif name.startswith(_IGNORED):
            self[module] = "ignored"
        else:
            self[module] = "ours" if name.partition(".")[0] == "plugrad" else "library"
        return self[module]


_roles = _Roles()


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_users(frame: types.FrameType | None) -> TypeGuard[types.FrameType]:
    return frame is not None and not is_library(_module_of(frame))


def _spot(frame: types.FrameType) -> Spot:
    return frame.f_code, sites_of(frame.f_code).spans[frame.f_lasti // 2]


def _users_line(frame: types.FrameType | None, top: types.FrameType) -> Line | None:
    """The innermost line that is neither a library's nor, if that can be had, a package's."""
    found = None
    while frame is not None and frame is not top:
        if _is_users(frame):
            line = Line(frame.f_code.co_filename, frame.f_lineno)
            if not is_installed(line.file):
                return line
            found = found or line
        frame = frame.f_back
    return found


class Observer:
    """Watches a `with` block in which `function` is called with `arguments`.

    `suspects` are the ids of large arrays that an earlier trace found the function to read, or
    None to copy no array. What the `carried` locations hold is among the call's inputs.
    """

    def __init__(
        self,
        function: Any,
        arguments: Iterable[Any] = (),
        suspects: Collection[int] | None = None,
        carried: Iterable[Location] = (),
    ) -> None:
        self.reach = Reach(
            lambda x: suspects is not None and (id(x) in suspects or _size_of(x) <= SMALL_ARRAY)
        )
        self.borrowed: dict[int, tuple[np.ndarray, np.ndarray, Borrowed]] = {}
        self.carried = set(map(self.reach.slot_at, carried))
        self.excused: set[Slot] = set()
        self.impurity: str | None = None
        self.before_impurity: Callable[[str], None] = lambda impurity: None  # it may raise
        self.saw_entropy = False
        self.type_test: Line | None = None
        self.appends: collections.Counter[int] = collections.Counter()  # by the id of the list
        self._entered: set[tuple[Any, ...]] = set()
        self._made_here: set[types.CodeType] = set()
        self._ignored: tuple[types.FrameType, Collection[str]] | None = None  # until these events
        self._due: str | None = None  # a deed to blame it for then
        self._outer: Observer | None = None
        self._previous: Any = None
        self._is_for_body = suspects is None
        for obj in (function, *arguments):
            self.reach.use(obj, None)

    def __enter__(self) -> None:
        self._top, self._previous = sys._getframe(1), sys.getprofile()
        outer = getattr(self._previous, "__self__", None)
        # The observer of a loop's body runs inside that of `jit`.
        self._outer = outer if isinstance(outer, Observer) and self._is_for_body else None
        self._was_running, profiling.hook.is_running = profiling.hook.is_running, True
        profiling.set_hook(self._notice_too if self._outer else self._notice)

    def __exit__(self, *exception: object) -> None:
        hook = sys.getprofile()
        _restore(self._previous)
        profiling.hook.is_running = self._was_running
        if getattr(hook, "__self__", None) is not self:
            self.impurity = "a profiler was started inside it"
        self._ignored = self._previous = None  # it holds this frame
        del self._top

    def _notice_too(self, frame: types.FrameType, event: str, argument: Any) -> None:
        self._previous(frame, event, argument)
        self._notice(frame, event, argument)

    def _notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        """This runs twice for every call that a trace makes, most of them plugrad's own."""
        if self._ignored is not None:
            if frame is self._ignored[0] and event in self._ignored[1]:
                self._ignored, deed, self._due = None, self._due, None
                if deed is not None:
                    self._blame(frame, deed)
        elif event == "call":
            if (role := _roles[frame.f_globals.get("__name__")]) != "ours":
                self._notice_call(frame, role)
        elif event == "c_call":
            role = _roles[frame.f_globals.get("__name__")]
            if role != "ours" or argument is os.urandom:
                self._notice_native_call(frame, role, argument)

    def _notice_call(self, frame: types.FrameType, role: _Role) -> None:
        if role != "watched" and frame.f_code.co_name in _SETTINGS:
            self._notice_setting(frame)
        if role == "ignored":
            self._ignored = frame, ["return"]
        elif role == "watched":
            self._enter(frame)
        elif (module := _module_of(frame)) == "queue":
            self._blame(frame, "uses a queue")
        elif module == "threading" and frame.f_code.co_name in _WAITS and _is_users(frame.f_back):
            self._blame(frame, "waits for other threads")
        elif module in _READING_ANY_ATTRIBUTE:
            self.reach.reads_by_name = True
        elif module == "random" and _draws_entropy(frame):
            self.saw_entropy = True
            self._blame(frame, "draws from `random` or NumPy")
        elif frame.f_code.co_name == "import_module" and module == "importlib":
            self.reach.use_module(frame.f_locals["name"], frame.f_locals["package"])

    def _notice_setting(self, frame: types.FrameType) -> None:
        name, arguments = frame.f_code.co_name, dict(frame.f_locals)
        owner = arguments.pop("self", None)
        getter = frame.f_globals[name] if owner is None else getattr(owner, name)
        self.reach.read(Location(answer, getter, tuple(arguments.values())), f"{name}()")

    def _notice_native_call(self, frame: types.FrameType, role: _Role, function: Any) -> None:
        if role == "watched":
            self.reach.native_calls.add(_spot(frame))
            self.reach.reads_by_name |= function.__name__ in ("format", "format_map", "dumps")
        if function.__name__ == "append":
            self.appends[id(function.__self__)] += 1
        if is_printing(function):
            self._ignored = frame, _NATIVE_ENDS
        elif not is_pure(function, role == "watched"):
            self.saw_entropy |= function is os.urandom
            if function.__name__ in _RELEASES:  # blame may end the trace, so first let go
                self._ignored, self._due = (frame, _NATIVE_ENDS), f"calls {function.__qualname__}"
            else:
                self._blame(frame, f"calls {function.__qualname__}")

    def _blame(self, frame: types.FrameType, deed: str) -> None:
        if self.impurity is None:
            line = _users_line(frame, self._top)
            impurity = f"it {deed} at {line}" if line else f"it {deed}"
            self.before_impurity(impurity)
            self.impurity = impurity

    def excuse(self, call: Callable[[], Result]) -> Result:
        """`call()`, unwatched. The slots that it changes start afresh."""
        hook, observers = sys.getprofile(), [self]
        profiling.set_hook(None)
        while observers[-1]._outer is not None:
            observers.append(observers[-1]._outer)
        steady = [(o, s) for o in observers for s in o.reach.snapshot.slots.values() if s.holds()]
        try:
            return call()
        finally:
            for observer, slot in steady:
                if not slot.holds():
                    slot.value = slot.location.read()
                    observer.reach.snapshot.take_whole(slot.value)
                    observer.excused.add(slot)
            profiling.set_hook(hook)

    def _caller(self, frame: types.FrameType | None) -> types.FrameType | None:
        """The frame that passed its arguments down to here untouched: past plugrad's own."""
        while (
            frame is not None
            and frame is not self._top
            and _module_of(frame).startswith("plugrad.")
        ):
            frame = frame.f_back
        return frame

    def _hand_on(self, frame: types.FrameType | None, objects: Iterable[Any]) -> None:
        caller = self._caller(frame)
        if caller is self._top or _is_users(caller):
            spot = None if caller is self._top else _spot(caller)
            self.reach.hand_on(spot, objects)

    def _enter(self, frame: types.FrameType) -> None:
        code, variables, known = frame.f_code, frame.f_locals, self.reach.snapshot.objects
        is_plumbing = frame.f_back is not None and _module_of(frame.f_back).startswith(_PLUMBING)
        is_callback = any(getattr(f, "__code__", None) is code for f in gc.callbacks)
        if is_plumbing or is_callback or is_standard_stream(variables.get("self")):
            self._ignored = frame, ["return"]
            return
        self.reach.calls[code] += 1
        self.type_test = self.type_test or type_test_in(frame)
        old = {name: value for name, value in variables.items() if id(value) in known}
        self._hand_on(frame.f_back, [old[name] for name in old if name not in code.co_freevars])
        function = self._function_of(code, frame.f_globals, variables)
        visit = (code, id(frame.f_globals), id(function), *old, *map(id, old.values()))
        if visit not in self._entered:
            self._entered.add(visit)
            self._made_here.update(c for c in code.co_consts if isinstance(c, types.CodeType))
            called_at = _users_line(frame, self._top) if is_installed(code.co_filename) else None
            self.reach.enter(code, frame.f_globals, variables, function, called_at)

    def _function_of(
        self, code: types.CodeType, namespace: dict[str, Any], variables: Any
    ) -> types.FunctionType | None:
        """A frame does not say which function it runs, but its closure tells them apart."""

        def matches(function: Any) -> bool:
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            return function.__globals__ is namespace and all(
                attribute(cell, "cell_contents") is variables.get(name, MISSING)
                for name, cell in cells
            )

        snapshot = self.reach.snapshot
        candidates = list(filter(matches, snapshot.functions.get(code, ())))
        if not candidates and code.co_freevars and code not in self._made_here:
            # It was reached through something opaque, as a tensor's hook is.
            referrers = (f for f in gc.get_referrers(code) if type(f) is types.FunctionType)
            candidates = list(filter(matches, referrers))
        for candidate in candidates:
            snapshot.meet(candidate)
        for twin in candidates[1:]:  # they look alike now, but may come to differ
            self.reach.enter(code, namespace, variables, twin)
        return candidates[0] if candidates else None

    def guard(self, obj: Any) -> None:
        if id(obj) not in self.reach.snapshot.objects:
            trial = Snapshot(lambda array: False)
            trial.take_whole(obj)
            is_traced = any(tensor._scope.trace is not None for tensor in trial.tensors)
            if is_traced or not self._made_here.isdisjoint(trial.functions):
                return  # this trace made it, and the next will make another
        self.reach.use(obj)

    def borrow(self, array: np.ndarray, device: Device, transposed: bool) -> Value | None:
        """The value for an op's operand, if it is an outside array that calls can read in place."""
        known = self.reach.snapshot.objects
        owner = array if id(array) in known else array.base
        if id(owner) not in known or device.backend.name != "numpy":
            return None
        array = array.T if transposed else array
        value = upload(array, device)
        if value.spec.dtype != array.dtype or not array.flags.aligned:
            return None
        assert owner is not None
        self._hand_on(sys._getframe(1), [owner])
        borrowed = Borrowed(value.data, value.spec)
        self.borrowed[id(borrowed)] = owner, array.view(np.ndarray), borrowed
        return borrowed

    def lend(self, compared: Collection[int]) -> list[Value]:
        """Point the borrowed values at the user's own arrays, except those that are compared."""
        lent = [
            (array, x) for owner, array, x in self.borrowed.values() if id(owner) not in compared
        ]
        for array, value in lent:
            value.data = array
        return [value for _, value in lent]


def _size_of(buffer: Any) -> int:
    return buffer.nbytes if isinstance(buffer, np.ndarray) else len(buffer)


def _draws_entropy(frame: types.FrameType) -> bool:
    """Whether this call into `random` takes its numbers, or a seed, from the operating system."""
    variables = frame.f_locals
    is_unseeded = frame.f_code.co_name == "seed" and variables.get("a") is None
    return is_unseeded or isinstance(variables.get("self"), random.SystemRandom)
