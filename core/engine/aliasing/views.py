"""Views: tensors that hold a base and a cut, and no elements of their own.

A read applies the cut to the base's present value, and a write rebinds the base.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.aliasing.cuts import MATERIALIZE, Cut, all_of
from plugrad.engine.autodiff.node import Node
from plugrad.engine.cell import Cell, Detour, Place, owner, read, read_own
from plugrad.engine.context import current
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.history import detached, is_tracked, keep_history
from plugrad.engine.references import holds_alone
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor

LARGE = 2**14  # bytes: a smaller array is as quick to copy as to keep track of who reads it
_MAX_CACHES = 64

_new = object.__new__
_NOTHING = (None, None)


class View(Detour):
    """The scope of a view.

    The cell's own value is blank unless the view `has_history` apart from its base's, as a
    detached one that is then written to has, or one that is told to require a gradient. Even then
    only that history counts.
    """

    cut: Cut
    is_detached = False
    has_history = False
    stopped = -1  # as in the context that it was made in
    _base: Cell
    _place: Place
    _cached: tuple[Any, Any] = _NOTHING  # a value of the base, and the view of that
    _traced: tuple[Any, Any] = _NOTHING  # the same, for a trace that closes over it

    @property
    def base(self) -> Cell:
        while (heir := self._place.heir) is not None:
            self._base, self._place = heir, place_of(heir)
        return self._base

    @property
    def is_simple(self) -> bool:
        """Whether its history is just that of its base."""
        return not (self.is_detached or self.has_history)

    def read(self, cell: Cell) -> Value:
        trace = current().trace
        if trace is self.trace:
            source, value = self._cached
            if self._base._value is not source or value.node is not None:
                _, value = self._cached = self._refreshed(self._cached)
        elif trace is None or not settle(cell):
            value = self._read_from_outside(cell)
        else:
            return read(cell)
        return keep_history(read_own(cell), value) if self.has_history else value

    def _read_from_outside(self, cell: Cell) -> Value:
        """A trace that closes over a view takes it again, past the node that its hooks are on."""
        trace, base = owner(cell, current().trace), self.base
        assert trace is not None
        if self._has_hooks():
            raise CrossesTrace(
                "a traced function closes over a view that has hooks or retains its gradient; "
                "pass that view as an argument, or make it with .clone()"
            )
        if self.trace is None and self._traced[0] is not read(base):
            had_history = self.has_history

            def a_view_that_it_uses() -> bool:
                is_same = cell._scope is self and self.base is base
                return is_same and self.has_history is had_history and not self._has_hooks()

            trace.probes[a_view_that_it_uses] = True
        _, value = self._traced = self._refreshed(self._traced)
        return value

    def _refreshed(self, cached: tuple[Any, Any]) -> tuple[Value, Value]:
        source = read(self.base)
        if cached[0] is source and not _is_spent(cached[1]):
            return cached
        if source.spec.nbytes >= LARGE and current().trace is None:
            self._enlist()
        if self.stopped == current().stopped or not (is_tracked(source) or current().trace):
            return source, self.of(source)
        with context.changed(stopped=self.stopped):
            return source, self.of(source)

    def of(self, source: Value) -> Value:
        """The view of a value of the base."""
        if not self.is_detached:
            return self.cut.take(source)
        return self.cut.take(detached(source)) if self.cut.steps else detached(source)

    def _enlist(self) -> None:
        """Have the cache dropped when it is all that keeps the base from changing in place."""
        place = place_of(path_of(self.base)[0])
        if len(place.caches) >= _MAX_CACHES:
            place.drop_caches()
        place.caches = (*place.caches, weakref.ref(self))

    def forget(self) -> None:
        self._cached = self._traced = _NOTHING

    def drop_cache(self) -> None:
        if not self._has_hooks():
            self._cached = _NOTHING

    def _has_hooks(self) -> bool:
        """Whether a backward pass has something to do at the view itself."""
        source, value = self._cached
        if value is None or not isinstance(value.node, Node) or value.node is source.node:
            return False
        return not value.node.freed and bool(value.node.hooks or value.node.keeper)


def _is_spent(value: Value) -> bool:
    return isinstance(value.node, Node) and value.node.freed


def place_of(cell: Cell) -> Place:
    """The cell's place. A trace keeps its own for the cells from outside it."""
    trace = current().trace
    if trace is not None and cell._scope.trace is not trace:
        return trace.places.setdefault(id(cell), Place())
    if cell._place is None:
        cell._place = Place()
    return cell._place


def has_views(cell: Cell) -> bool:
    return cell._place is not None and not holds_alone(cell, "_place")


def view_of(x: Cell, cut: Cut, value: Value | None = None) -> Tensor:
    """A new view of `x`. `value` is `cut.take(read(x))`, if the caller has that already."""
    now, view, tensor = current(), _new(View), _new(pg.Tensor)
    source = x._value if x._scope is now.scope else read(x)
    if value is None:
        value = cut.take(source)
    if not now.grad_enabled and (now.trace is not None or is_tracked(source)):
        view.stopped = now.stopped
    outer = x._scope
    if type(outer) is View and outer.is_simple:
        x, cut, view.stopped = outer.base, outer.cut.then(cut), max(view.stopped, outer.stopped)
        source = read(x)
    view.made_in = now.scope
    view.order = now.scope.order
    view.trace = now.trace
    view.cut = cut
    view._base = x
    view._place = (now.trace is None and x._place) or place_of(x)
    view._cached = source, value
    tensor._scope = view
    tensor._value = cut.blank
    tensor._grad = tensor._place = None
    if now.trace is not None:
        now.trace.born.append(weakref.ref(tensor))
    elif source.spec.nbytes >= LARGE:
        view._enlist()
    return tensor


def attach(cell: Cell, base: Cell, cut: Cut, is_detached: bool) -> None:
    """Turn a cell with elements of its own into a view. If detached, it keeps its history."""
    require_inside(cell, "makes a tensor from outside it share its elements with another")
    own, view = read(cell), View(cell._scope)
    view.cut, view._base, view._place = cut, base, place_of(base)
    view.is_detached, view.has_history = is_detached, is_detached and is_tracked(own)
    # By a new value, the views of this cell know that their caches are out of date.
    own = Value(own.data, own.spec, own.node, own.level) if view.has_history else cut.blank
    cell._scope, cell._value = view, own


def require_inside(cell: Cell, deed: str) -> None:
    """A graph holds elements, and not which tensors share them."""
    if owner(cell, current().trace) is not None:
        raise CrossesTrace(f"a traced function {deed}")


def path_of(cell: Cell) -> tuple[Cell, Cut]:
    """The tensor that has the elements, and the way from there."""
    view = cell._scope
    if type(view) is not View:
        return cell, all_of(cell._value.spec if current().trace is None else read(cell).spec)
    root, path = view.base, view.cut
    while type(view := root._scope) is View:
        root, path = view.base, view.cut.then(path)
    return root, path


def strided_path(cell: Cell) -> Cut | None:
    """The way from the array that NumPy would keep the elements in, if that is another's."""
    if type(cell._scope) is not View:
        return None if cell._place is None else cell._place.outer
    root, path = path_of(cell)
    outer = None if root._place is None else root._place.outer
    return path if outer is None else outer.then(path)


def strides_of(cell: Cell) -> Any:
    """What decides whether a reshape is a view. None if every one is."""
    path = strided_path(cell)
    return None if path is None or path.is_contiguous else path.layout and path.layout.strides


def root_of(cell: Cell) -> Cell:
    while type(view := cell._scope) is View:
        cell = view.base
    return cell


def own_elements(cell: Cell) -> Value:
    """The value of `cell`, in an array that keeps no larger one alive."""
    is_part = type(cell._scope) is View and path_of(cell)[1].is_part
    return MATERIALIZE(read(cell)) if is_part else read(cell)


def separate(cell: Cell) -> None:
    """Let a view keep its present elements as its own."""
    if type(view := cell._scope) is View:
        require_inside(cell, "parts a view from outside it from its base")
        value = read(cell)
        if path_of(cell)[1].is_part and not is_tracked(value):
            value = MATERIALIZE(value)
        cell._scope, cell._value = view.made_in, value


def settle(cell: Cell) -> bool:
    """`separate` a view of a base that nothing else can reach, and say whether it was one."""
    view = cell._scope
    if type(view) is not View or _passes_writes_on(view.base) or not holds_alone(view, "_base"):
        return False
    if isinstance(view._base._scope, Detour) and not settle(view._base):
        return False
    if view.trace not in (None, current().trace):
        return False
    with contextlib.nullcontext() if view.trace is current().trace else context.eagerly():
        outer = None if strides_of(cell) is None else strided_path(cell)
        separate(cell)
        if outer is not None:  # it still decides which reshapes are views
            place_of(cell).outer = outer
    return True


def _passes_writes_on(cell: Cell) -> bool:
    origin = None if cell._place is None else cell._place.origin
    return origin is not None and origin.is_live()
