"""Seeing which Python code runs during a trace, through the profiling hook of its thread."""

from __future__ import annotations

import functools
import gc
import random
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np

from plugrad.engine import context
from plugrad.engine.graph.trace import Borrowed
from plugrad.engine.host import upload
from plugrad.engine.spec import Device
from plugrad.engine.value import Value
from plugrad.transforms.jit.guards.reach import Reach, Spot
from plugrad.transforms.jit.guards.sites import sites_of
from plugrad.transforms.jit.guards.snapshot import MISSING, Snapshot, attribute, is_library

_Role = Literal["watched", "ignored", "random"]

SMALL_ARRAY = 2**20  # bytes: a larger one is not copied on the chance that it will be read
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

    >>> settings = {"gain": 2}
    >>> hidden = iter(lambda: settings, None).__next__
    >>> scaled = pg.jit(lambda x: pg.extend.guard(found := hidden()) or x * found["gain"])
    >>> first, settings["gain"] = scaled(1.0).item(), 5
    >>> first, scaled(1.0).item()
    (2.0, 5.0)
    """
    trace = context.current().trace
    if trace is not None and trace.observer is not None:
        trace.observer.guard(obj)


@functools.cache
def _role_of(module: str | None) -> _Role | None:
    """What a call into this module means to the observer, if anything."""
    if not is_library(module):
        return "watched"
    if str(module).startswith(("importlib._bootstrap", "plugrad.backends")):
        return "ignored"  # a compiler's temporary file is no draw of the user's
    return "random" if module == "random" else None


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _spot(frame: types.FrameType) -> Spot:
    return frame.f_code, sites_of(frame.f_code).spans[frame.f_lasti // 2]


class Observer:
    """Watches a `with` block in which `function` is called with `arguments`.

    `suspects` are the ids of large arrays that an earlier trace found the function to read.
    """

    def __init__(self, function: Any, arguments: Iterable[Any], suspects: Collection[int]) -> None:
        self.reach = Reach(lambda x: id(x) in suspects or _size_of(x) <= SMALL_ARRAY)
        self.borrowed: dict[int, tuple[np.ndarray, np.ndarray, Borrowed]] = {}
        self.saw_entropy = False
        self.was_displaced = False
        self._entered: set[tuple[Any, ...]] = set()
        self._made_here: set[types.CodeType] = set()
        self._ignored: types.FrameType | None = None
        for obj in (function, *arguments):
            self.reach.use(obj, None)

    def __enter__(self) -> None:
        self._top, self._previous = sys._getframe(1), sys.getprofile()
        sys.setprofile(self._notice)

    def __exit__(self, *exception: object) -> None:
        self.was_displaced = sys.getprofile() != self._notice
        if callable(self._previous) or self._previous is None:
            sys.setprofile(self._previous)
        else:  # cProfile, before Python 3.12
            self._previous.enable()
        del self._top

    def _notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        """This runs twice for every call that a trace makes, most of them plugrad's own."""
        if self._ignored is not None:
            if frame is self._ignored and event == "return":
                self._ignored = None
        elif event == "call":
            if role := _role_of(frame.f_globals.get("__name__")):
                self._notice_call(frame, role)
        elif event == "c_call" and not is_library(frame.f_globals.get("__name__")):
            self.reach.opaque.add(_spot(frame))
            self.saw_entropy |= argument.__name__ == "urandom"

    def _notice_call(self, frame: types.FrameType, role: _Role) -> None:
        if role == "watched":
            self._enter(frame)
        elif role == "random":
            self.saw_entropy |= _draws_entropy(frame)
        else:
            self._ignored = frame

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
        if caller is self._top or (caller and not is_library(_module_of(caller))):
            spot = None if caller is self._top else _spot(caller)
            self.reach.hand_on(spot, objects)

    def _enter(self, frame: types.FrameType) -> None:
        code, variables, known = frame.f_code, frame.f_locals, self.reach.snapshot.objects
        is_plumbing = frame.f_back is not None and _module_of(frame.f_back).startswith(_PLUMBING)
        if is_plumbing or any(getattr(f, "__code__", None) is code for f in gc.callbacks):
            self._ignored = frame
            return
        self.reach.calls[code] += 1
        old = {name: value for name, value in variables.items() if id(value) in known}
        self._hand_on(frame.f_back, [old[name] for name in old if name not in code.co_freevars])
        function = self._function_of(code, frame.f_globals, variables)
        visit = (code, id(frame.f_globals), id(function), *old, *map(id, old.values()))
        if visit not in self._entered:
            self._entered.add(visit)
            self._made_here.update(c for c in code.co_consts if isinstance(c, types.CodeType))
            self.reach.enter(code, frame.f_globals, variables, function)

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


def _size_of(buffer: Any) -> int:
    return buffer.nbytes if isinstance(buffer, np.ndarray) else len(buffer)


def _draws_entropy(frame: types.FrameType) -> bool:
    """Whether this call into `random` takes its numbers, or a seed, from the operating system."""
    variables = frame.f_locals
    is_unseeded = frame.f_code.co_name == "seed" and variables.get("a") is None
    return is_unseeded or isinstance(variables.get("self"), random.SystemRandom)
