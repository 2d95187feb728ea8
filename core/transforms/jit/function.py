"""The jitted function: its cache of traces, and the choice between them."""

from __future__ import annotations

import functools
import os
import threading
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from plugrad.engine import context
from plugrad.engine.autodiff.backprop import CrossesTrace
from plugrad.engine.autodiff.node import history, leaf_of
from plugrad.engine.cell import wrap
from plugrad.engine.errors import TraceError
from plugrad.engine.graph.ir import Graph
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.spec import Device
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments, Static, static_arguments
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.guards import Walk, guard

MAX_TRACES = 64  # per function; the oldest goes first
WARN_AFTER = 10


class _Entry(NamedTuple):
    capture: Capture
    pinned: dict[int, Tensor]  # arguments that the function also reaches by itself, by position
    device: Device  # where plain arrays and floats go


def _stand_in(tensor: Tensor) -> Tensor:
    """A twin to trace with, so that the trace can tell an argument from a closed-over tensor."""
    twin = wrap(tensor._value)
    twin._grad = tensor._grad
    if history(tensor._value, tensor) == "leaf":
        twin._value = tensor._value.with_node(leaf_of(twin))
        twin._value.node.hooks = tensor._value.node.hooks
    return twin


class Jitted:
    """What `jit` returns."""

    def __init__(
        self,
        fun: Callable[..., Any],
        static_argnums: int | Sequence[int],
        static_argnames: str | Sequence[str],
        check: bool,
    ) -> None:
        if not callable(fun):
            raise TypeError(f"jit: expected a function, got {type(fun).__name__}")
        functools.update_wrapper(self, fun, updated=())
        self._function, self._check = fun, check
        self._static = static_arguments(fun, static_argnums, static_argnames)
        self._cache: dict[Hashable, list[_Entry]] = {}
        self._runs_eagerly: set[Hashable] = set()
        self._traces = 0
        self._lock = threading.RLock()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        numbers = [item for item in self._static if isinstance(item, int)]
        names = [item for item in self._static if isinstance(item, str)]
        return Jitted, (self._function, numbers, names, self._check)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now = context.current()
        if now.trace is not None or now.watcher is not None:
            guard(self._function)
            call = self._sort_arguments(args, kwargs)
            return call.invoke(self._function, call.tensors(self._input_device(call, None)))

        call = self._sort_arguments(args, kwargs)
        reason = "the shapes, dtypes or Python values of its arguments"
        for entry in self._cache.get(call.key, ()):
            tensors = call.tensors(entry.device)
            mismatch = _aliasing_mismatch(entry, tensors) or entry.capture.mismatch(tensors)
            if mismatch is None:
                if self._check:
                    self._verify(call, entry)
                break
            reason = mismatch
        else:
            if call.key in self._runs_eagerly:
                return call.invoke(self._function, call.tensors(self._input_device(call, None)))
            try:
                entry = self._trace(call)
            except CrossesTrace as error:
                warnings.warn(f"jit: {self._name} runs uncompiled: {error}", stacklevel=2)
                if len(self._runs_eagerly) >= MAX_TRACES:
                    self._runs_eagerly.clear()
                self._runs_eagerly.add(call.key)
                return self(*args, **kwargs)
            tensors = call.tensors(entry.device)
            if not self._remember(call.key, entry, reason):
                return entry.capture.run(tensors, compile=False)

        capture = entry.capture
        transformed = now.scope is not context.ROOT
        if (  # what a graph cannot hold
            (capture.has_hooks and (capture.is_taped or transformed))
            or (capture.draws and now.vmaps)
            or (capture.may_alias_grads and capture.reaches_a_grad_twice(tensors))
        ):
            return call.invoke(self._function, tensors)
        return capture.run(tensors)

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph that a call with these arguments would run. Nothing is run or changed."""
        return self._trace(self._sort_arguments(args, kwargs)).capture.graph

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", type(self._function).__name__)

    def _sort_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        if static := self._static:
            args = [Static(arg) if i in static else arg for i, arg in enumerate(args)]
            kwargs = {key: Static(arg) if key in static else arg for key, arg in kwargs.items()}
        return Arguments(args, kwargs)

    def _input_device(self, call: Arguments, walk: Walk | None) -> Device:
        """Plain arrays are adopted by the tensors that they will meet."""
        tensors = [*call.dynamic, *(walk.tensors if walk else ())]
        devices = [x._value.spec.device for x in tensors if isinstance(x, Tensor)]
        default = default_device()
        return default if not devices or any(d is default for d in devices) else devices[0]

    def _trace(self, call: Arguments, pinned: dict[int, Tensor] | None = None) -> _Entry:
        walk = Walk(self._function)
        for leaf in call.key:
            if type(leaf) is Static:
                walk.visit(leaf.value)
        device = self._input_device(call, walk)
        tensors = call.tensors(device)
        if pinned is None:
            reached = set(map(id, walk.tensors))
            pinned = {i: x for i, x in enumerate(tensors) if id(x) in reached and x.requires_grad}
        twins = {id(x): x if i in pinned else _stand_in(x) for i, x in enumerate(tensors)}
        capture = Capture(
            lambda *arguments: call.invoke(self._function, arguments),
            [twins[id(tensor)] for tensor in tensors],
            walk,
        )
        entry = _Entry(capture, pinned, device)
        if _aliasing_mismatch(entry, tensors):
            shared = {i: x for i, x in enumerate(tensors) if id(x) in capture.cell_ids}
            return self._trace(call, pinned | shared)
        return entry

    def _remember(self, key: Hashable, entry: _Entry, reason: str) -> bool:
        """Cache a trace, unless replaying it would skip something that Python code did."""
        capture = entry.capture
        if capture.guards.mutated is not None:
            reason = f"it changes {capture.guards.mutated} itself; keep such state in a tensor"
        elif capture.escaped:
            reason = "it stores a new tensor outside itself; return it, or write x[...] = v"
        else:
            reason = f"of a change in {reason}"
        is_reusable = capture.guards.mutated is None and not capture.escaped
        with self._lock:
            self._traces += 1
            if is_reusable:
                self._cache[key] = [entry, *self._cache.pop(key, ())]
                if sum(map(len, self._cache.values())) > MAX_TRACES:
                    oldest = next(iter(self._cache))
                    self._cache[oldest] = self._cache[oldest][:-1]
                    if not self._cache[oldest]:
                        del self._cache[oldest]
        if self._traces == WARN_AFTER:
            warnings.warn(
                f"jit: {self._name} has been traced {WARN_AFTER} times, last because {reason}. "
                "Tensors and float arguments may vary freely; ints, shapes and closed-over "
                "Python values may not",
                stacklevel=3,
            )
        return is_reusable

    def _verify(self, call: Arguments, entry: _Entry) -> None:
        if not self._trace(call, entry.pinned).capture.same_program(entry.capture):
            raise TraceError(
                f"jit: tracing {self._name} again gave a different program, so it depends on "
                "state that jit does not guard. Pass that state as an argument"
            )


def _aliasing_mismatch(entry: _Entry, tensors: Sequence[Tensor]) -> str | None:
    capture = entry.capture
    moved = entry.pinned and any(tensors[i] is not tensor for i, tensor in entry.pinned.items())
    if moved or (capture.minds_aliasing and not capture.cell_ids.isdisjoint(map(id, tensors))):
        return "which arguments it also closes over"
    return None


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    check: bool | None = None,
) -> Any:
    """Compile `fun`, along with every change that it makes to tensors, gradients and generators.

    Tensors, arrays and Python floats are run-time inputs. Any other argument is part of the
    cache key, and so are the floats named by `static_argnums` or `static_argnames`.

    With `check` (or `PLUGRAD_JIT_CHECK=1`) every call traces again, and raises if the function
    has come to depend on state that the guards miss.
    """
    if check is None:
        check = os.environ.get("PLUGRAD_JIT_CHECK", "0") != "0"
    if fun is None:
        return lambda fun: Jitted(fun, static_argnums, static_argnames, check)
    return Jitted(fun, static_argnums, static_argnames, check)
