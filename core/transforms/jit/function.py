"""The jitted function: the choice between replaying a trace, making one, and a plain call."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from plugrad.engine import context
from plugrad.engine.caller import users_line
from plugrad.engine.errors import CrossesTrace, TraceError
from plugrad.engine.exclusive import Postponement
from plugrad.engine.graph.ir import Graph
from plugrad.engine.turns import in_turn
from plugrad.transforms.jit import report
from plugrad.transforms.jit.arguments import Arguments, Static, static_arguments
from plugrad.transforms.jit.cache import PATIENCE, WARN_AFTER, Cache, Entry
from plugrad.transforms.jit.capture import is_carriable
from plugrad.transforms.jit.guards import can_observe
from plugrad.transforms.jit.obstacles import Obstacle
from plugrad.transforms.jit.plain import run_as_given, run_uncompiled
from plugrad.transforms.jit.shortcut import MISSED, Shortcut, no_shortcut, shortcut
from plugrad.transforms.jit.tracer import Request, Tracer
from plugrad.transforms.leaf_names import of_arguments

Parameters = ParamSpec("Parameters")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")

_SHORTCUT_AFTER = 4  # calls in a row that one trace serves
_ADVICE = (
    "Pass what changes as an argument or keep it in a tensor, draw from pg.random, and leave out "
    "what need not be repeated with pg.while_tracing"
)


class _Miss(str):
    """Why an entry does not serve a call."""

    __slots__ = ()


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
        self._cache, self._tracer = Cache(), Tracer(fun)
        self._has_warned = False
        self._shortcut: Shortcut = no_shortcut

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
        result: Any = MISSED if kwargs else self._shortcut(args)
        if result is MISSED:
            now, call = context.current(), self._sort_arguments(args, kwargs)
            is_inside = now.trace is not None or now.watcher is not None
            result = run_uncompiled(self._function, call) if is_inside else self._call(call)
        typed: Result = result
        return typed

    def _call(self, call: Arguments, has_turn: bool = False) -> Any:
        cache = self._cache
        reason, traces = "the shapes, dtypes or Python values of its arguments", cache.traces
        if cache.carried and not has_turn and (carried := cache.carried.get(call.owners)):
            holders = [self._tracer, *(location.holder for location in carried)]
            return in_turn(holders, (), lambda: self._call(self._carrying(call), has_turn=True))
        for entry in cache.candidates(call):
            writes, reads = entry.claims(call)
            result = in_turn(writes, reads, self._replay, entry, call)
            if type(result) is not _Miss:
                break
            reason = result
        else:
            result = Obstacle.INHERENT
            if not cache.has_given_up(call) and can_observe():
                # A call on another thread would seem to be a change that the function makes.
                result = in_turn((self._tracer,), (), self._trace_and_run, call, traces, reason)
            if type(result) is _Miss:
                return self._call(call)
        if type(result) is not Obstacle:
            return result
        if result.value:
            self._warn(f"runs uncompiled, because {result.value}, as called at {users_line()}")
        return (run_as_given if result is Obstacle.OBJECTS else run_uncompiled)(
            self._function, call
        )

    def _replay(self, entry: Entry, call: Arguments) -> Any:
        tensors = call.by_value(entry.device)
        if (mismatch := entry.mismatch(call, tensors)) is not None:
            return _Miss(mismatch)
        if self._cache.misses:
            self._cache.note_hit(call)
        if self._check and entry.capture.is_repeatable:
            self._verify(call, entry)
        result = entry.obstacle(call, tensors) or entry.runner.run(call, tensors)
        if self._cache.repeats(entry) == _SHORTCUT_AFTER and not (self._check or self._static):
            self._shortcut = shortcut(entry, call)
        return result

    def _trace_and_run(self, call: Arguments, traces: int, reason: str) -> Any:
        cache, self._shortcut = self._cache, no_shortcut  # its entry may be dropped
        if cache.traces != traces:
            return _Miss("another thread has traced it meanwhile")
        with Postponement() as signals:  # a handler would find itself inside the trace
            signals.begin(spares_interrupt=True)
            try:
                has_company = threading.active_count() > 1
                request = Request(cache.changing_axes(call), has_company=has_company)
                entry = self._tracer.trace(call, request)
            except CrossesTrace as error:
                self._warn(f"runs uncompiled: {error}")
                cache.give_up(call.key)
                return Obstacle.INHERENT
            capture, run = entry.capture, functools.partial(in_turn, *entry.claims(call))
            misses = cache.remember(call, entry)
            if not capture.is_repeatable:
                result = run(entry.run_first, call, False)
        if capture.is_repeatable:  # what is set up once leaves kernels that the next trace needs
            result = run(entry.run_first, call, misses <= 1)
        # A cache that fills once may read a file, and what is set up once changes what it reads.
        if capture.impurity and (misses > 1 or not capture.unsettled):
            self._warn(f"runs uncompiled, because {capture.impurity}. {_ADVICE}")
        elif misses >= PATIENCE + capture.awaits_confirmation:
            self._warn(f"runs uncompiled, because {capture.unsettled}. {_ADVICE}")
        elif not misses and cache.settled_traces == WARN_AFTER:
            fixing = cache.why_fixed.get(call.form()[0]) or report.what_fixes(capture.axes)
            cause = (
                f"each size needs a trace of its own, because {fixing}"
                if fixing
                else f"last because of a change in {reason}. Tensors, their sizes and float "
                "arguments may vary freely; ints and closed-over Python values may not"
            )
            _warn(f"jit: {self._name} has been traced {WARN_AFTER} times: {cause}")
        return result

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _warn(f"jit: {self._name} {message}")

    def graph(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Graph:
        """The graph that a call with these arguments would run. Nothing is run or changed."""
        return self._inspect(args, kwargs)[1].capture.graph

    def explain(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        """Print how a call with these arguments would run. Nothing is run or changed.

        It lists the native calls with their threads and memory, and each op that falls between
        them, with your line and the reason. If earlier calls had other sizes, it also lists those
        that are free, their conditions, and your line that set each.

        >>> step = pg.jit(lambda x: pg.nextafter(pg.sin(x) * 2, 0))
        >>> step.explain(pg.ones(8))  # doctest: +ELLIPSIS
        1 native call, 1 op outside; ...
          nextafter: it has no generated code...
        """
        call, entry = self._inspect(args, kwargs, frees_axes=True)
        if entry.capture.unsettled and not entry.capture.impurity:  # as by an import, perhaps
            call, entry = self._inspect(args, kwargs, frees_axes=True)
        capture = entry.capture
        if not capture.is_repeatable:
            print(f"This call is not compiled, because {capture.impurity or capture.unsettled}")
            return
        print(report.explanation(capture.graph, entry.values))
        if reason := entry.why_fixed or self._cache.why_fixed.get(call.form()[0]):
            print(f"Each size is traced by itself, because {reason}")
        elif capture.axes is not None:
            print(report.free_sizes(capture.axes, self._input_names(call), call.dynamic))

    def profile(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        """Time a call with these arguments, and print each kernel's share by your line.

        The call's writes are not committed.
        """
        call, entry = self._inspect(args, kwargs, frees_axes=True)
        arrays = entry.capture.input_arrays(call.by_value(entry.device))
        print(report.timings(entry.capture.graph, entry.values, arrays, entry.runner.compiled()))

    def _inspect(
        self, args: Sequence[Any], kwargs: dict[str, Any], frees_axes: bool = False
    ) -> tuple[Arguments, Entry]:
        call = self._carrying(self._sort_arguments(args, kwargs))
        request = Request(self._cache.changing_axes(call) if frees_axes else ())
        entry = in_turn((self._tracer,), (), self._tracer.trace, call, request)
        entry.capture.undo()
        return call, entry

    def _input_names(self, call: Arguments) -> list[str]:
        names = of_arguments(self._function, *call.tree[:2])
        return [names[i] if i < len(names) else "state" for i in call.positions]

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", type(self._function).__name__)

    def _sort_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        if static := self._static:
            args = tuple([Static(arg) if i in static else arg for i, arg in enumerate(args)])
            kwargs = {key: Static(arg) if key in static else arg for key, arg in kwargs.items()}
        return Arguments(args, kwargs)

    def _carrying(self, call: Arguments) -> Arguments:
        locations = self._cache.carried.get(call.owners, ())
        return Arguments(
            call.tree[0], call.tree[1], [x for x in locations if is_carriable(x.read())]
        )

    def _verify(self, call: Arguments, entry: Entry) -> None:
        axes = entry.capture.axes
        capture = self._tracer.trace(
            call, Request(axes.classes if axes else (), entry.pinned)
        ).capture
        capture.undo()
        if not capture.same_program(entry.capture, entry.values):
            raise TraceError(
                f"jit: tracing {self._name} again gave a different program, so it depends on "
                "state that jit does not guard. Pass that state as an argument"
            )


def _warn(message: str) -> None:
    warnings.warn_explicit(message, UserWarning, *users_line())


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
    """Compile `fun`. A call has the results and the effects of the plain call.

    Tensors, arrays and Python floats are run-time inputs. Any other argument is part of the cache
    key. An axis that changes from call to call is left free, so that one trace serves its other
    lengths too. The function is traced again when Python state that it read has changed. If it does
    what cannot be replayed, such as reading a clock, it runs uncompiled, with a warning.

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
