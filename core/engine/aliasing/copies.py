"""Scalars, and the other copies that pass some writes on to the tensor they came from.

NumPy copies a single element and `flatten()`, where PyTorch gives views. Such a copy becomes a view
at its first write of PyTorch's kind, such as `zero_()`, since that shows which one is meant.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from plugrad.engine.aliasing.cuts import Cut
from plugrad.engine.aliasing.views import (
    View,
    attach,
    own_elements,
    path_of,
    root_of,
    settle,
    view_of,
)
from plugrad.engine.cell import Cell, Place, read, wrap
from plugrad.engine.context import current
from plugrad.engine.history import detached
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.graph.substitution import Substitution

Marked = TypeVar("Marked", bound=Cell)


class Link(NamedTuple):
    """What a copy was cut from. It keeps no tensor alive.

    A view, or another such copy, may be a mere temporary. `beyond` leads past it.
    """

    source: weakref.ref[Cell]
    cut: Cut
    is_detached: bool
    beyond: Link | None

    def is_live(self) -> bool:
        return self.source() is not None or (self.beyond is not None and self.beyond.is_live())

    def substituted(self, substitute: Substitution) -> Link:
        beyond = self.beyond and self.beyond.substituted(substitute)
        return self._replace(cut=self.cut.substituted(substitute), beyond=beyond)


class Snapshot:
    """The origin of a tensor in a `state_dict`: writes go on, unless the source has changed."""

    def __init__(self, source: Cell) -> None:
        self.source, self.seen = weakref.ref(source), read(root_of(source))
        self._is_traced = current().trace is not None

    def is_live(self) -> bool:
        if (source := self.source()) is None:
            return False
        root = root_of(source)
        present = read(root) if self._is_traced and current().trace else root._value
        return present is self.seen or present.data is self.seen.data


def origin_of(cell: Cell) -> Link | Snapshot | None:
    return None if cell._place is None else cell._place.origin


def is_scalar(cell: Cell) -> bool:
    """Whether this is what NumPy would return as a scalar: a value, which `+=` replaces."""
    if cell._value.spec.ndim:
        return False
    is_array = cell._place is not None and cell._place.is_array
    # Many functions end by reshaping a result of their own.
    answer = not is_array and (type(cell._scope) is not View or settle(cell))
    if (trace := current().trace) is not None and cell._scope.trace is None:
        trace.kinds[id(cell)] = answer
    return answer


def as_array(cell: Marked) -> Marked:
    """Have `+=` write to `cell` even if it has no axes."""
    if not cell._value.spec.ndim:
        cell._place = cell._place or Place()
        cell._place.is_array = True
    return cell


def of_same_kind(result: Marked, x: Cell) -> Marked:
    """`result`, which `+=` writes to if it does to `x`."""
    return result if x._value.spec.ndim or is_scalar(x) else as_array(result)


def as_scalar(x: Tensor) -> Tensor:
    """`x` as a value, if it has no axes."""
    return x if x.ndim else wrap(read(x))


def part_of(x: Cell, cut: Cut) -> Tensor:
    """`cut` of `x`, as NumPy gives it: a view, unless `x` is a scalar."""
    if cut.whole.ndim == 0 and is_scalar(x):
        return linked_copy(x, cut)
    return view_of(x, cut)


def linked_copy(x: Cell, cut: Cut, is_detached: bool = False, value: Value | None = None) -> Tensor:
    """`cut` of `x` as a copy. `value` is its elements, if the caller has them already."""
    if value is None:
        source = read(x) if cut.is_part else own_elements(x)
        value = detached(source) if is_detached else cut.copying.take(source)
    copy, beyond = wrap(value), None
    if type(view := x._scope) is View:
        root, path = path_of(x)
        beyond = Link(weakref.ref(root), path.then(cut), is_detached or _is_cut_off(view), None)
    elif x._place is not None and type(earlier := x._place.origin) is Link:
        first, path, was_detached, _ = earlier.beyond or earlier
        beyond = Link(first, path.then(cut), is_detached or was_detached, None)
    copy._place = Place()
    copy._place.origin = tuple.__new__(Link, (weakref.ref(x), cut, is_detached, beyond))
    return copy


def _is_cut_off(view: View) -> bool:
    outer = view.base._scope
    return view.is_detached or (type(outer) is View and _is_cut_off(outer))


def snapshot_of(x: Cell) -> Tensor:
    """The present elements of `x` without their history, for a `state_dict`."""
    copy = wrap(detached(read(x)))
    copy._place = Place()
    copy._place.is_array, copy._place.origin = True, Snapshot(x)
    return copy


def as_in_pytorch(x: Cell) -> None:
    """Call it before a write of PyTorch's kind."""
    root = root_of(x)
    if root._place is None or type(link := root._place.origin) is not Link:
        return
    if link.source() is None and link.beyond is not None:
        link = link.beyond
    if (source := link.source()) is not None and source._value.spec.like() is link.cut.whole.like():
        as_in_pytorch(source)
        attach(root, source, link.cut, link.is_detached)
        root._place.is_array = True
    root._place.origin = None
