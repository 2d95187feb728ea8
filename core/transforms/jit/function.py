"""The jitted function: its cache of traces, and the choice between them."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

from plugrad.engine import context
from plugrad.engine.autodiff.backprop import CrossesTrace
from plugrad.engine.autodiff.node import history, leaf_of
from plugrad.engine.cell import wrap
from plugrad.engine.errors import TraceError
from plugrad.engine.graph.ir import Graph
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.spec import Device
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit import report
from plugrad.transforms.jit.arguments import Arguments, Static, static_arguments
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.endings import Endings
from plugrad.transforms.jit.guards import Observer, tensors_near
from plugrad.transforms.jit.in_place import compile_whole

Parameters = ParamSpec("Parameters")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")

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


class Jitted(Generic[Parameters, Result]):
    """What `jit` returns. Any attribute that it lacks is the function's, or the module's."""

    def __init__(
        self,
        fun: Callable[Parameters, Result],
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
        self._endings = Endings()
        self._runs_eagerly: set[Hashable] = set()
        self._suspects: set[int] = set()
        self._traces = 0
        self._has_warned_of_draws = False
        self._lock = threading.RLock()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: Jitted[Concatenate[Any, Rest], Result], instance: object, owner: type | None = None
    ) -> Callable[Rest, Result]: ...

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a jitted function has no attribute {name!r}")
        found = getattr(self._function, name)
        if not inspect.ismethod(found):
            return found

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is self._function else result  # so `.eval()` stays compiled

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        is_its_own = not name.startswith("_") and hasattr(self._function, name)
        setattr(self._function, name, value) if is_its_own else super().__setattr__(name, value)

    def __reduce__(self) -> str | tuple[Any, ...]:
        path = getattr(self, "__qualname__", "")
        found = sys.modules.get(self.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        if found is self:  # as a decorator, it has taken its function's name
            return path
        numbers = [item for item in self._static if isinstance(item, int)]
        names = [item for item in self._static if isinstance(item, str)]
        return Jitted, (self._function, numbers, names, self._check)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        now, call = context.current(), self._sort_arguments(args, kwargs)
        if now.trace is not None or now.watcher is not None:
            return self._run_uncompiled(call)

        reason = "the shapes, dtypes or Python values of its arguments"
        is_reusable = True
        for entry in self._cache.get(call.key, ()):
            tensors = call.tensors(entry.device)
            mismatch = _aliasing_mismatch(entry, tensors) or entry.capture.mismatch(tensors)
            if mismatch is None:
                if self._check:
                    self._verify(call, entry)
                break
            reason = mismatch
        else:
            if (traced := self._try_to_trace(call)) is None:
                return self._run_uncompiled(call)
            entry, tensors = traced, call.tensors(traced.device)
            is_reusable = self._remember(call.key, entry, reason)

        capture = entry.capture
        if call.views and (
            any(view._grad is not None for view, _, _ in call.views)
            or (capture.writes and call.has_tangled_views(capture.cells))
        ):
            return self._run_uncompiled(call)
        if is_reusable and (  # what a graph cannot hold
            (capture.has_hooks and (capture.is_taped or now.scope is not context.ROOT))
            or (capture.draws and now.vmaps)
            or (capture.may_alias_grads and capture.reaches_a_grad_twice(tensors))
        ):
            return self._run_uncompiled(call, entry.device)
        result: Result = capture.run(tensors, compile=is_reusable)
        if call.views:
            call.write_back()
        return result

    def graph(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Graph:
        """The graph that a call with these arguments would run. Nothing is run or changed."""
        return self._trace(self._sort_arguments(args, kwargs)).capture.graph

    def explain(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        """Print how a call with these arguments would run. Nothing is run or changed.

        It lists the native calls with their threads and memory, and each op that falls between
        them, with your line and the reason.

        >>> pg.jit(lambda x: pg.fft.rfft(pg.sin(x) * 2)).explain(pg.ones(8))  # doctest: +ELLIPSIS
        1 native call, 1 op outside; ...
          rfft: it has no generated code for complex numbers...
        """
        capture = self._trace(self._sort_arguments(args, kwargs)).capture
        if capture.impurity:
            print(f"It is traced on every call and not compiled, because {capture.impurity}")
        else:
            print(report.explanation(capture.graph))

    def profile(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        """Time a call with these arguments, and print each kernel's share by your line.

        The call's writes are not committed.
        """
        call = self._sort_arguments(args, kwargs)
        capture, _, device = self._trace(call)
        print(report.timings(capture.graph, capture.input_arrays(call.tensors(device))))

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", type(self._function).__name__)

    def _run_uncompiled(self, call: Arguments, device: Device | None = None) -> Result:
        tensors = call.as_given(device or _input_device(call.dynamic))
        result: Result = call.invoke(self._function, tensors)
        return result

    def _try_to_trace(self, call: Arguments) -> _Entry | None:
        if call.key in self._runs_eagerly:
            return None
        try:
            return self._trace(call)
        except CrossesTrace as error:
            warnings.warn(f"jit: {self._name} runs uncompiled: {error}", stacklevel=3)
            if len(self._runs_eagerly) >= MAX_TRACES:
                self._runs_eagerly.clear()
            self._runs_eagerly.add(call.key)
            return None

    def _sort_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        if static := self._static:
            args = [Static(arg) if i in static else arg for i, arg in enumerate(args)]
            kwargs = {key: Static(arg) if key in static else arg for key, arg in kwargs.items()}
        return Arguments(args, kwargs)

    def _trace(self, call: Arguments, pinned: dict[int, Tensor] | None = None) -> _Entry:
        statics = [leaf.value for leaf in call.key if type(leaf) is Static]
        is_all_plain = all(isinstance(x, Tensor) and not x.requires_grad for x in call.dynamic)
        near = [] if is_all_plain else tensors_near(self._function, statics)
        device = _input_device([*call.dynamic, *near])
        tensors = call.tensors(device)
        if pinned is None:
            reached = set(map(id, near))
            pinned = {i: x for i, x in enumerate(tensors) if id(x) in reached and x.requires_grad}
        twins = {id(x): x if i in pinned else _stand_in(x) for i, x in enumerate(tensors)}
        shapes_change = len(self._cache) > (call.key in self._cache)
        capture = Capture(
            lambda *arguments: call.invoke(self._function, arguments),
            [twins[id(tensor)] for tensor in tensors],
            Observer(self._function, statics, self._suspects),
            self._endings.compile if shapes_change else compile_whole,
        )
        self._suspects = capture.guards.suspects
        entry = _Entry(capture, pinned, device)
        if _aliasing_mismatch(entry, tensors):
            shared = {i: x for i, x in enumerate(tensors) if id(x) in capture.cell_ids}
            return self._trace(call, pinned | shared)
        return entry

    def _remember(self, key: Hashable, entry: _Entry, reason: str) -> bool:
        """Cache a trace, unless replaying it would skip something that Python code did."""
        capture = entry.capture
        if capture.guards.draws and not self._has_warned_of_draws:
            warnings.warn(
                f"jit: {self._name} draws from `random` or NumPy, so it is traced on every call "
                "and not compiled. Draw from pg.random, or pass the numbers as an argument",
                stacklevel=3,
            )
            self._has_warned_of_draws = True
        reason = capture.impurity or f"of a change in {reason}"
        is_reusable = capture.impurity is None and not capture.guards.is_provisional
        with self._lock:
            self._traces += 1
            if is_reusable:
                if self._traces > WARN_AFTER and not self._check:  # shapes keep changing
                    for others in self._cache.values():
                        others[:] = [e._replace(capture=e.capture.lightened()) for e in others]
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


def _input_device(operands: Sequence[Any]) -> Device:
    """Plain arrays are adopted by the tensors that they will meet."""
    devices = [x._value.spec.device for x in operands if isinstance(x, Tensor)]
    default = default_device()
    return default if not devices or any(d is default for d in devices) else devices[0]


def _aliasing_mismatch(entry: _Entry, tensors: Sequence[Tensor]) -> str | None:
    capture = entry.capture
    moved = entry.pinned and any(tensors[i] is not tensor for i, tensor in entry.pinned.items())
    if moved or (capture.minds_aliasing and not capture.cell_ids.isdisjoint(map(id, tensors))):
        return "which arguments it also closes over"
    return None


@overload
def jit(
    fun: Callable[Parameters, Result],
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    check: bool | None = None,
) -> Jitted[Parameters, Result]: ...


@overload
def jit(
    fun: None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    check: bool | None = None,
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    check: bool | None = None,
) -> Any:
    """Compile `fun`, along with every change that it makes to tensors, gradients and generators.

    Tensors, arrays and Python floats are run-time inputs. Any other argument is part of the cache
    key. The function is traced again when Python state that it read has changed.

    Args:
        fun: A function or a module. Without it, `jit` gives a decorator.
        static_argnums: The positions of arguments, floats included, to make part of the key.
        static_argnames: The same, by name.
        check: Trace on every call, and raise if the function has come to depend on state that
            the guards miss. By default, whether `PLUGRAD_JIT_CHECK` is 1.

    >>> total = pg.zeros(())
    >>> @pg.jit
    ... def add_squares(x):
    ...     total.add_((x * x).sum())
    >>> add_squares(pg.ones(3)), add_squares(pg.ones(3) * 2), total.item()
    (None, None, 15.0)
    """
    if check is None:
        check = os.environ.get("PLUGRAD_JIT_CHECK", "0") != "0"
    if fun is None:
        return lambda fun: Jitted(fun, static_argnums, static_argnames, check)
    return Jitted(fun, static_argnums, static_argnames, check)
