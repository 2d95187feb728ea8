"""The mutable half of a tensor. Every read and write passes here, so `jit` sees them all."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine.context import ROOT, Scope, current
from plugrad.engine.errors import TraceError

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.graph.trace import Trace
    from plugrad.engine.value import Value


_new = object.__new__


class Cell:
    """Points at a value, and remembers the scope in which it was made."""

    __slots__ = ("__weakref__", "_grad", "_place", "_scope", "_value")
    _value: Value
    _grad: Tensor | None
    _scope: Scope
    _place: Place | None


class Wrapper:
    """Another library's array that only stands for a tensor of ours, and is taken for that."""

    __slots__ = ()
    inner: Tensor


class Place:
    """What few cells need. Each view of a cell holds its place, and so can be counted."""

    is_array = False
    """For a 0-d cell: whether `+=` writes to it. Otherwise it is a scalar, which is a value."""
    heir: Any = None
    """Who has the elements that the views show, once the cell has been given other data."""
    origin: Any = None
    """For a copy that passes some writes on: where it came from."""
    outer: Any = None
    """For a cell that was a view, or stands for one in a trace: the cut that led to that view."""
    caches: Any = ()
    """Weak references to the views that hold the array of a large cell."""

    def drop_caches(self) -> None:
        caches, self.caches = self.caches, ()
        for reference in caches:
            if (view := reference()) is not None:
                view.drop_cache()


class Detour(Scope):
    """Stands in for the scope of a cell that has more to it than its value, such as a view.

    A read takes its slow path for any scope but the current one, so other cells pay nothing.
    """

    __slots__ = ("made_in",)

    def __init__(self, made_in: Scope) -> None:
        self.made_in, self.order, self.trace = made_in, made_in.order, made_in.trace

    def read(self, cell: Cell) -> Value:
        raise NotImplementedError


def initialize(cell: Cell, value: Value) -> None:
    context = current()
    cell._scope = context.scope
    cell._grad = cell._place = None
    cell._value = value if context.trace is None else context.trace.enroll(cell, value)


def wrap(value: Value) -> Tensor:
    """A new tensor that points at `value`."""
    tensor, context = _new(pg.Tensor), current()
    # This is `initialize`, written out because it runs once for every op.
    tensor._scope = context.scope
    tensor._grad = tensor._place = None
    tensor._value = value if context.trace is None else context.trace.enroll(tensor, value)
    return tensor


def twin(cell: Cell) -> Tensor:
    """A new tensor that is just like `cell`, for a trace to use in its place."""
    tensor = _new(pg.Tensor)
    tensor._scope, tensor._value, tensor._grad = cell._scope, cell._value, cell._grad
    tensor._place = None
    if cell._place is not None:
        tensor._place = Place()
        tensor._place.is_array, tensor._place.origin = cell._place.is_array, cell._place.origin
    return tensor


def owner(cell: Cell, trace: Trace | None) -> Trace | None:
    """The trace that journals `cell` for code running under `trace`, or None if none does."""
    if cell._scope.trace is trace:
        return None
    if trace is None:
        raise TraceError(
            "this tensor was made while a function was being traced and has no value outside "
            "that trace. Return it from the function, or copy it into a tensor that already exists"
        )
    return trace


def read(cell: Cell) -> Value:
    # No call comes between the look at the scope and that at the value, so no other thread does.
    now, scope = current(), cell._scope
    if scope is now.scope:
        return cell._value
    value = cell._value
    if isinstance(scope, Detour):
        return scope.read(cell)
    return value if scope.trace is now.trace else read_own(cell)


def read_own(cell: Cell) -> Value:
    """`read`, past any detour."""
    journal = owner(cell, current().trace)
    return cell._value if journal is None else journal.read(cell)


def require_writable(cell: Cell, value: Value) -> None:
    """Refuse a write that would carry a box out of its transform."""
    if value.level is not None and value.level.order > cell._scope.order:
        name = value.level.name
        raise TraceError(
            f"cannot write a value computed inside {name} into a tensor made outside it. "
            f"Make that tensor inside the function, or pass it as an argument of {name}"
        )


def write(cell: Cell, value: Value) -> None:
    require_writable(cell, value)
    trace = current().trace
    journal = owner(cell, trace)
    if journal is not None:
        journal.write(cell, value)
    else:
        cell._value = value if trace is None else trace.lift(value)


def read_grad(cell: Cell) -> Tensor | None:
    journal = owner(cell, current().trace)
    return cell._grad if journal is None else journal.read_grad(cell)


def write_grad(cell: Cell, grad: Tensor | None) -> None:
    journal = owner(cell, current().trace)
    if journal is None:
        cell._grad = grad
    else:
        journal.write_grad(cell, grad)


def write_all(cells: Iterable[Cell], values: Iterable[Value]) -> None:
    """Write to every cell, or to none."""
    if current().scope is ROOT:
        commit(cells, itertools.repeat("_value"), values)
        return
    pairs = list(zip(cells, values, strict=True))
    for cell, value in pairs:
        require_writable(cell, value)
    for cell, value in pairs:
        write(cell, value)


def commit(cells: Iterable[Any], slots: Iterable[str], contents: Iterable[Any]) -> None:
    """Set many slots at once. The loop runs in C, so no signal or thread lands in the middle."""
    collections.deque(map(setattr, cells, slots, contents), maxlen=0)
